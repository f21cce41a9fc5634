/* PE 0 puts more bytes than its argument's gibibytes to PE 1, and then gets them back. */
#include <omp.h>
#include <symmap.h>

#include "check.h"

int main(int argc, char **argv) {
  CHECK(argc == 2);
  symmap_init();
  size_t count = ((size_t)atoi(argv[1]) << 27) + 3;
  long *values = omp_target_alloc(count * sizeof *values, 0);
  int is_first = symmap_my_pe() == 0;
  if (is_first) {
    for (size_t i = 0; i < count; i++) values[i] = (long)i + 1;
    symmap_putmem(values, values, count * sizeof *values, 1);
    symmap_quiet();
    memset(values, 0, count * sizeof *values);
    symmap_getmem(values, values, count * sizeof *values, 1);
  }
  symmap_barrier_all();
  CHECK(counts_up(values, count, 1));
  return symmap_finalize();
}
