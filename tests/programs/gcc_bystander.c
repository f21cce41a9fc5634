/* A program that has libgomp only for its threads, and opens clang's kernels after it has started symmap. */
#include <symmap.h>

#include "check.h"

#ifdef KERNELS
int exchange(void) {
  long value = symmap_my_pe(), peer = -1;
#pragma omp target data map(to: value)
  {
    symmap_barrier_all();
    symmap_getmem(&peer, &value, sizeof peer, 1 - symmap_my_pe());
    symmap_barrier_all();
  }
  return peer == 1 - symmap_my_pe();
}
#else
#include <dlfcn.h>

int main(int argc, char **argv) {
  int threads = 0;
#pragma omp parallel num_threads(2) reduction(+: threads)
  threads++;
  CHECK(argc >= 2 && threads == 2);
  symmap_init();
  void *library = dlopen(argv[1], RTLD_NOW);
  CHECK(library && ((int (*)(void))dlsym(library, "exchange"))());
  /* That library needs symmap and has come last, so symmap's destructor runs after those of OpenSHMEM's modules. */
  return argc == 2 ? symmap_finalize() : 0;
}
#endif
