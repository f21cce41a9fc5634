/* Only the first map of a construct looks through the loaded libraries. With a length that varies, GCC builds its list at run time. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <symmap.h>

#include "check.h"

static _Thread_local long looks;

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
  looks++;
  return ((__typeof__(dl_iterate_phdr) *)dlsym(RTLD_NEXT, "dl_iterate_phdr"))(visit, data);
}

__attribute__((noinline)) static long looks_of_a_map(long *u, int length) {
  const long before = looks;
#pragma omp target data map(alloc : u[0 : length])
  u[0]++;
  return looks - before;
}

int main(void) {
  long *u = counting(4, 0);
  symmap_init();
  CHECK(looks_of_a_map(u, 4) > 0);
  for (int length = 1; length <= 4; length++) CHECK(looks_of_a_map(u, length) == 0);
  return symmap_finalize();
}
