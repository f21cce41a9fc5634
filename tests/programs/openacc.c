/* A halo and a sum on arrays that OpenACC has mapped, by their host addresses and by their device addresses. */
#include <openacc.h>

#include "either_team.h"

enum { SIDE = 40, CELLS = SIDE * SIDE };

int main(void) {
  start_team();
  /* A look-up comes before the program has started OpenACC. */
  OK(symmap_team_broadcast(team, &(long){1}, sizeof(long), 0));
  acc_init(acc_device_default);
  symmap_exchange *halo = symmap_halo_create(team, sizeof(long), 2, (size_t[]){SIDE, SIDE}, (size_t[]){1, 0}, (int[]){previous, next, -1, -1}, 0);
  for (int by_device_address = 0; by_device_address < 2; by_device_address++) {
    long *u = counting(CELLS, CELLS * me), *sums = counting(CELLS, me);
#pragma acc data copy(u[0 : CELLS], sums[0 : CELLS])
    {
      CHECK(acc_deviceptr(u) != u);
      memset(u, 0xEE, CELLS * sizeof *u), memset(sums, 0xEE, CELLS * sizeof *sums);
      void *names[] = {by_device_address ? acc_deviceptr(u) : u, by_device_address ? acc_deviceptr(sums) : sums};
      OK(symmap_exchange_start_on(halo, 1, names) || symmap_exchange_wait(halo));
      OK(symmap_team_allreduce(team, names[1], names[1], CELLS, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX));
    }
    for (long row = 0; row < CELLS; row += SIDE)
      CHECK(u[row] == CELLS * previous + row + SIDE - 2 && u[row + SIDE - 1] == CELLS * next + row + 1);
    CHECK(counts_up(sums, CELLS, pes - 1));
    free(u), free(sums);
  }
  OK(symmap_exchange_free(halo));
  end_team();
}
