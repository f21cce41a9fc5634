/* What a start pays for naming its arrays. A halo of one cell on either side runs on mapped arrays, which take turns in two sets.
 * Beside it, one exchange for each set is tied to the same arrays. With BENCH_NO_HEAP, they are on a team with no symmap_init. */
#include <symmap_mpi.h>

#include "peers/pipes.h"
#include "work.h"

enum { CELLS = 1024, MOST_ARRAYS = 8, STEPS = 5000 };

static symmap_team *team;
static symmap_exchange *halo, *tied[2];
static void *arrays[2][MOST_ARRAYS];
static long *on_device[2][MOST_ARRAYS], step;
static size_t count;

static void run(int names_arrays, long steps) {
  for (long i = 0; i < steps; i++) {
    const int set = ++step % 2;
    symmap_exchange *x = names_arrays ? halo : tied[set];
    for (size_t a = 0; a < count; a++) on_device[set][a][1] = step;
    names_arrays ? symmap_exchange_start_on(x, count, arrays[set]) : symmap_exchange_start(x);
    symmap_exchange_wait(x);
    for (size_t a = 0; a < count; a++) demand(on_device[set][a][CELLS - 1] == step, "a ghost is wrong");
  }
}

static void by_start(long steps) { run(0, steps); }
static void by_start_on(long steps) { run(1, steps); }
static void line_up(void) { symmap_team_barrier(team); }

static symmap_exchange *tied_to(void **set, int peer) {
  symmap_exchange *x = symmap_exchange_create_on(team);
  for (size_t a = 0; a < count; a++) {
    long *u = set[a];
    symmap_exchange_add(x, SYMMAP_SEND, peer, 0, &u[1], sizeof *u), symmap_exchange_add(x, SYMMAP_RECEIVE, peer, 0, &u[CELLS - 1], sizeof *u);
    symmap_exchange_add(x, SYMMAP_SEND, peer, 1, &u[CELLS - 2], sizeof *u), symmap_exchange_add(x, SYMMAP_RECEIVE, peer, 1, &u[0], sizeof *u);
  }
  symmap_exchange_commit(x);
  return x;
}

int main(void) {
  const int has_heap = getenv("BENCH_NO_HEAP") == NULL;
  MPI_Init(NULL, NULL);
  if (has_heap) symmap_init();
  team = symmap_team_from_comm(MPI_COMM_WORLD);
  const int peer = 1 - symmap_team_my_pe(team);
  for (int i = 0; i < 2 * MOST_ARRAYS; i++) {
    long *u = arrays[i % 2][i / 2] = filled(CELLS * sizeof *u);
#pragma omp target enter data map(to : u[0 : CELLS])
    on_device[i % 2][i / 2] = omp_get_mapped_ptr(u, omp_get_default_device());
  }
  halo = symmap_halo_create(team, sizeof(long), 1, (size_t[]){CELLS}, (size_t[]){1}, (int[]){peer, peer}, 0);
  for (count = 1; count <= MOST_ARRAYS; count *= MOST_ARRAYS) {
    struct way ways[] = {{.run = by_start}, {.run = by_start_on}};
    for (int set = 0; set < 2; set++) tied[set] = tied_to(arrays[set], peer);
    race(ways, 2, STEPS, line_up);
    for (int set = 0; set < 2; set++) symmap_exchange_free(tied[set]);
    char what[96];
    snprintf(what, sizeof what, "A start on %zu of %zu arrays%s: ns more for each", count, 2 * count, has_heap ? "" : ", no heap");
    if (peer == 1) report_times(what, (ways[1].seconds - ways[0].seconds) * 1e9 / (double)count, "<=", 100, ways[1].seconds, ways[0].seconds);
  }
  symmap_exchange_free(halo);
  if (has_heap) symmap_finalize();
  MPI_Finalize();
}
