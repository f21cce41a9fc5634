/* Heat spreads along a ring of cells, of which each PE has N. Before each step, an exchange fills the two ghost cells. */
#include <omp.h>
#include <stdio.h>
#include <symmap.h>

enum { N = 1000, STEPS = 10 };
static double u[N + 2], next[N + 2];

static void advance(void) {
#pragma omp target teams distribute parallel for
  for (int i = 1; i <= N; i++) next[i] = (u[i - 1] + u[i + 1]) / 2;
#pragma omp target teams distribute parallel for
  for (int i = 1; i <= N; i++) u[i] = next[i];
}

int main(void) {
  symmap_init();
  omp_set_default_device(symmap_node_pe() % omp_get_num_devices());
  int me = symmap_my_pe(), pes = symmap_n_pes(), left = (me + pes - 1) % pes, right = (me + 1) % pes;
  u[1] = 1024;
#pragma omp target data map(u) map(alloc : next)
  {
    symmap_exchange *x = symmap_exchange_create();
    symmap_exchange_add(x, SYMMAP_SEND, left, 0, &u[1], sizeof *u);
    symmap_exchange_add(x, SYMMAP_RECEIVE, right, 0, &u[N + 1], sizeof *u);
    symmap_exchange_add(x, SYMMAP_SEND, right, 1, &u[N], sizeof *u);
    symmap_exchange_add(x, SYMMAP_RECEIVE, left, 1, &u[0], sizeof *u);
    symmap_exchange_commit(x);
    for (int step = 0; step < STEPS; step++) {
      symmap_exchange_start(x);
      symmap_exchange_wait(x);
      advance(); /* The program's own target regions. */
    }
    symmap_exchange_free(x);
  }
  symmap_finalize();

  /* Each spike has spread as a row of Pascal's triangle, half of it into the PE on the left. */
  int is_right = u[N - 1] == 210 && u[1] == 252 && u[3] == 210;
  printf("PE %d has the %s answer\n", me, is_right ? "right" : "WRONG");
  return !is_right;
}
