/* Uses kernels.c, wherever that is. With OPEN_FIRST or OPEN_LATE, it opens the library that argv[1] names. */
#include <dlfcn.h>
#include <symmap.h>

#include "check.h"

#if defined OPEN_FIRST || defined OPEN_LATE
static void (*map_buffer)(long *, size_t), (*unmap_buffer)(long *, size_t);
static int (*add_on_device)(long *, size_t, long);

static void open_kernels(const char *path) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  CHECK(library);
  map_buffer = dlsym(library, "map_buffer");
  unmap_buffer = dlsym(library, "unmap_buffer");
  add_on_device = dlsym(library, "add_on_device");
}
#else
void map_buffer(long *, size_t), unmap_buffer(long *, size_t);
int add_on_device(long *, size_t, long);
#endif

int main(int argc, char **argv) {
  (void)argc, (void)argv;
#ifdef OPEN_FIRST
  open_kernels(argv[1]);
#endif
  symmap_init();
#ifdef OPEN_LATE
  open_kernels(argv[1]);
#endif
  int me = symmap_my_pe(), pes = symmap_n_pes();
  /* Small enough for libomptarget's pool. */
  long *a = counting(4, 10 * me), *b = counting(4, 0);
  map_buffer(a, 4), map_buffer(b, 4);
  CHECK(add_on_device(a, 4, 100));
  symmap_barrier_all();
  symmap_putmem(b, a, 4 * sizeof *a, (me + 1) % pes);
  symmap_barrier_all();
  unmap_buffer(a, 4), unmap_buffer(b, 4);
  CHECK(counts_up(b, 4, 100 + 10 * ((me + pes - 1) % pes)));
  symmap_finalize();
}
