/* Where maps allocate nothing, a kernel and symmap both use the host's bytes. */
#include <omp.h>

#include "either_team.h"

#pragma omp requires unified_shared_memory

enum { SIDE = 40, CELLS = SIDE * SIDE };

int main(void) {
  start_team();
  long *u = counting(CELLS, 0), first = CELLS * me;
  symmap_exchange *halo = symmap_halo_create(team, sizeof(long), 2, (size_t[]){SIDE, SIDE}, (size_t[]){1, 0}, (int[]){previous, next, -1, -1}, 0);
#pragma omp target data map(tofrom : u[0 : CELLS])
  {
    const long *on_host = u;
#pragma omp target data use_device_ptr(u)
    CHECK(u == on_host);
#pragma omp target
    for (long i = 0; i < CELLS; i++) u[i] += first;
    OK(symmap_exchange_start_on(halo, 1, (void *[]){u}) || symmap_exchange_wait(halo));
    OK(symmap_team_allreduce(team, u + 5, u + 5, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX));
  }
  for (long row = 0; row < CELLS; row += SIDE) CHECK(u[row] == CELLS * previous + row + SIDE - 2);
  CHECK(u[5] == CELLS * (pes - 1) + 5);
  OK(symmap_exchange_free(halo));
  end_team();
}
