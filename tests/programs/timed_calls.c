/* A named halo, an unnamed one, and two call sites of one collective, for the statistics and the trace. The last PE is always late. */
#include "arrays.h"
#include "either_team.h"

int main(void) {
  start_team();
  const size_t extent = 512, width = 128;
  struct array u = counted(ASYMMETRIC_MAP, extent, 0), v = counted(PLAIN, extent, 0);
  symmap_exchange *named = symmap_halo_create(team, sizeof(long), 1, &extent, &width, (int[]){previous, next}, 0);
  symmap_exchange *unnamed = symmap_exchange_reverse(named, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM); /* The unnamed one. */
  OK(symmap_exchange_set_name(named, "the \"east\" wind"));
  for (int step = 0; step < 4; step++) {
    if (next == 0) usleep(150000);
    OK(symmap_exchange_start_on(named, 2, (void *[]){u.name, v.name}) || symmap_exchange_wait(named));
    OK(symmap_exchange_start_on(unnamed, 1, (void *[]){u.name}) || symmap_exchange_wait(unnamed));
    OK(symmap_team_allreduce(team, v.name, v.name, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX)); /* The first site. */
  }
  OK(symmap_team_allreduce(team, v.name, v.name, 16, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX)); /* The second site. */
  OK(symmap_exchange_free(named) || symmap_exchange_free(unnamed));
  end_team();
  return getenv("FAILS") && me == 0;
}
