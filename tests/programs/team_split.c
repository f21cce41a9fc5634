/* Teams that are split from the world team, in a program that makes no call of MPI. */
#include "team_contract.h"

static int me, pes;

static void rows_and_columns(void) {
  symmap_team *row = symmap_team_split(symmap_team_world(), me / 2, -me);
  symmap_team *column = symmap_team_split(symmap_team_world(), me % 2, 0);
  CHECK(symmap_team_my_pe(column) == me / 2 && symmap_team_n_pes(column) == (pes - me % 2 + 1) / 2);
  CHECK(symmap_team_my_pe(row) == symmap_team_n_pes(row) - 1 - me % 2);
  symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC);
  keeps_the_contract(row, 1000 * (me / 2));
  keeps_the_contract(column, 1000 * (me % 2));
  symmap_scope_end();
  keeps_the_contract(symmap_team_world(), 7);
  OK(symmap_team_free(row) || symmap_team_free(column) || symmap_team_free(symmap_team_world()) || symmap_team_free(NULL));
}

/* PE 0 takes part in neither the second split nor the calls, and the first team is freed before its child is used. */
static void a_split_of_a_split(void) {
  symmap_team *others = symmap_team_split(symmap_team_world(), me == 0 ? -1 : 5, 0);
  CHECK((others == NULL) == (me == 0));
  if (others) {
    symmap_team *reversed = symmap_team_split(others, 0, -me);
    OK(symmap_team_free(others));
    CHECK(symmap_team_my_pe(reversed) == pes - 1 - me);
    symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
    keeps_the_contract(reversed, 3);
    symmap_scope_end();
    OK(symmap_team_free(reversed));
  }
  OK(symmap_barrier_all());
}

static void a_barrier_completes_puts(void) {
  symmap_team *all = symmap_team_split(symmap_team_world(), 0, 0);
  uint64_t *inbox = symmap_signal_alloc(1);
  for (uint64_t step = 1; step <= 20; step++) {
    OK(symmap_putmem_nbi(inbox, &step, sizeof step, (me + 1) % pes) || symmap_team_barrier(all));
    CHECK(*inbox == step);
    OK(symmap_team_barrier(all));
  }
  OK(symmap_team_free(all));
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes();
  RUN_CASES(argc, argv, CASE(rows_and_columns), CASE(a_split_of_a_split), CASE(a_barrier_completes_puts));
  symmap_team *late = symmap_team_split(symmap_team_world(), 0, 0);
  symmap_finalize();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_team_barrier(late), SYMMAP_ERROR_FINALIZED, "already finalized");
  OK(symmap_team_free(late));
}
