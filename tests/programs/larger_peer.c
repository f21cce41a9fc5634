/* PE 1's inbox is longer than PE 0's, which another mapped array follows. */
#include <symmap.h>

#include "check.h"

int main(int argc, char **argv) {
  CHECK(argc == 2 && symmap_init() == 0 && symmap_n_pes() == 2);
  const int me = symmap_my_pe(), n = me ? 900 : 400;
  double *inbox = calloc(2000, sizeof *inbox), *solution = inbox + n, value = 42;
#pragma omp target data map(inbox[0 : n], solution[0 : 1000])
  {
    symmap_barrier_all();
    if (me == 0 && strcmp(argv[1], "at") == 0) {
      symmap_putmem(symmap_at(inbox, 500 * sizeof *inbox), &value, sizeof value, 1);
      CHECK(symmap_at(inbox + 1, 898 * sizeof *inbox) == symmap_at(inbox, 899 * sizeof *inbox));
      CHECK(!symmap_at(inbox + 1, 899 * sizeof *inbox) && strstr(symmap_last_error(), "No PE's copy is that large"));
      CHECK(!symmap_at(inbox, SIZE_MAX) && !symmap_at(&value, 0) && strstr(symmap_last_error(), "not mapped"));
      symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
      REFUSED(symmap_putmem(symmap_at(inbox, 4000), &value, 8, 0), SYMMAP_ERROR_OUT_OF_BOUNDS, "3200 bytes on PE 0");
      REFUSED(symmap_getmem(symmap_at(inbox, 4000), inbox, 8, 1), SYMMAP_ERROR_OUT_OF_BOUNDS, "3200 bytes on PE 0");
      /* These can only mean `solution`: on PE 0 the inbox is short, and on PE 1 it ends before the last. */
      CHECK(symmap_getmem(&value, solution + 100, 8, 0) == 0 && symmap_getmem(&value, solution + 500, 8, 1) == 0);
    }
    for (int i = 0; i < 3 && me == 0 && strcmp(argv[1], "index") == 0; i++) symmap_putmem(inbox + 500, &value, 8, 1);
    symmap_barrier_all();
  }
  CHECK(me == 0 || (strcmp(argv[1], "at") == 0 ? inbox[500] : solution[100]) == 42);
  symmap_finalize();
}
