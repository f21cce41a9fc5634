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
    const size_t extents[] = {N + 2}, widths[] = {1};
    symmap_exchange *halo = symmap_halo_create(symmap_team_world(), sizeof *u, 1, extents, widths, (int[]){left, right}, 0);
    for (int step = 0; step < STEPS; step++) {
      symmap_exchange_start_on(halo, 1, (void *[]){u});
      symmap_exchange_wait(halo);
      advance(); /* The program's own target regions. */
    }
    symmap_exchange_free(halo);
  }
  symmap_finalize();

  /* Each spike has spread as a row of Pascal's triangle, half of it into the PE on the left. */
  int is_right = u[N - 1] == 210 && u[1] == 252 && u[3] == 210;
  printf("PE %d has the %s answer\n", me, is_right ? "right" : "WRONG");
  return !is_right;
}
