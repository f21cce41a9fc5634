/* Exchanges and collective calls on data that is written and read, against MPI on the faster of its two routes. With
 * BENCH_OVER_MPI, symmap runs on its MPI transport, and with BENCH_ASYMMETRIC, its buffers are asymmetric.
 *
 * Between nodes symmap's messages are MPI's, so it has the same two routes. There this job runs on ob1, and a second one,
 * which has the name of its pipes as its argument, on UCX. */
#include <mpi.h>
#include <symmap.h>

#include "loopback.h"
#include "used.h"

static const struct pattern {
  const char *name;
  enum work work;
  long bytes, count, count_on_tcp;
  double gain, gain_on_tcp;
} *pattern, patterns[] = {
    {"8 B", EXCHANGE, 8, 20000, 300, 2, 0.9},
    {"4 KiB", EXCHANGE, 4096, 3000, 300, 1.5, 0.9},
    {"256 KiB", EXCHANGE, 256 << 10, 100, 30, 2.3, 0.9},
    {"8 MiB", EXCHANGE, 8 << 20, 5, 2, 1.5, 0.9},
    {"A face of a 128^3 cube", FACE, FACE_CELLS * 8, 20, 20, 1.15, 0.9},
    {"A list of 4,096", LIST, LISTED * 8, 500, 100, 1.5, 0.9},
    {"A sum of one double", SUM, 0, 10000, 300, 2, 0.9},
    {"A barrier", BARRIER, 0, 10000, 300, 1.3, 0.8},
    {"1,024 updates", UPDATES, 0, 300, 100, 1, 0.8},
};

static struct pipes ob1, ucx, ours_on_ucx;
static symmap_exchange *x;
static int me;
static long step, *cube, *cells;
static char *out, *in;
static uint64_t *table;

static void swap(void) { symmap_exchange_start(x), symmap_exchange_wait(x); }

static void work_once(void) {
  double sum = (double)++step;
  switch (pattern->work) {
    case EXCHANGE: write_lines(out, (size_t)pattern->bytes, step), swap(), check_lines(in, (size_t)pattern->bytes, step); break;
    case FACE: write_face(cube, step), swap(), check_face(cube, step); break;
    case LIST: write_list(cells, step), swap(), check_lines((char *)ghosts(cells), (size_t)pattern->bytes, step); break;
    case SUM:
      symmap_allreduce(&sum, &sum, 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
      demand(sum == 2.0 * (double)step, "a sum is wrong");
      break;
    case BARRIER: symmap_barrier_all(); break;
    default: draw_batch(me), symmap_update(table, SYMMAP_TYPE_UINT64, SYMMAP_OP_SUM, owners, indices, values, BATCH);
  }
}

static void by_symmap(long count) {
  for (long i = 0; i < count; i++) work_once();
}

static double by_ob1(long count) { return ask(ob1, pattern->work, pattern->bytes, count); }
static double by_ucx(long count) { return ask(ucx, pattern->work, pattern->bytes, count); }
static double by_symmap_on_ucx(long count) { return ask(ours_on_ucx, 0, pattern - patterns, count); }
static void line_up(void) { symmap_barrier_all(); }

static void build_exchange(void) {
  size_t bytes = (size_t)pattern->bytes, counts[] = {SIDE, SIDE};
  ptrdiff_t strides[] = {SIDE, FACE_CELLS};
  int64_t list[LISTED];
  for (int i = 0; i < LISTED; i++) list[i] = listed[i];
  x = symmap_exchange_create();
  if (pattern->work == FACE) {
    symmap_exchange_add_block(x, SYMMAP_SEND, 1 - me, 0, sent_face(cube), sizeof *cube, 2, counts, strides);
    symmap_exchange_add_block(x, SYMMAP_RECEIVE, 1 - me, 0, received_face(cube), sizeof *cube, 2, counts, strides);
  } else if (pattern->work == LIST) {
    symmap_exchange_add_indexed(x, SYMMAP_SEND, 1 - me, 0, cells, sizeof *cells, list, LISTED);
    symmap_exchange_add(x, SYMMAP_RECEIVE, 1 - me, 0, ghosts(cells), bytes);
  } else {
    symmap_exchange_add(x, SYMMAP_SEND, 1 - me, 0, out, bytes);
    symmap_exchange_add(x, SYMMAP_RECEIVE, 1 - me, 0, in, bytes);
  }
  symmap_exchange_commit(x);
}

static void take_turns(struct pipes pipes) {
  for (struct turn turn; read(pipes.ask, &turn, sizeof turn) == sizeof turn;) {
    if (pattern != patterns + turn.bytes) symmap_exchange_free(x), pattern = patterns + turn.bytes, build_exchange();
    line_up();
    double seconds = time_of(by_symmap, turn.count);
    demand(write(pipes.answer, &seconds, sizeof seconds) == sizeof seconds, "the other job has gone");
  }
}

static void compare(int over_mpi) {
  int on_tcp = !symmap_ptr(symmap_signal_alloc(1), 1 - me);
  ob1 = open_pipes("ob1", me, 1), ucx = open_pipes("ucx", me, 1);
  if (on_tcp) ours_on_ucx = open_pipes("ours", me, 1);
  for (pattern = patterns; pattern < patterns + sizeof patterns / sizeof *patterns; pattern++) {
    struct way ways[] = {{.timed = by_ob1}, {.timed = by_ucx}, {.run = by_symmap}, {.timed = by_symmap_on_ucx}};
    build_exchange();
    if (on_tcp) race_on_tcp(ways, 4, pattern->count_on_tcp, pattern->bytes, line_up);
    else race(ways, 3, pattern->count, line_up);
    symmap_exchange_free(x);
    int theirs = ways[1].seconds < ways[0].seconds, ours = on_tcp && ways[3].seconds < ways[2].seconds;
    char what[96];
    snprintf(what, sizeof what, "%s%s%s: faster than MPI (%s)", pattern->name, symmap_is_symmetric(in) ? "" : ", asymmetric",
             ours ? " on TCP (ucx)" : on_tcp ? " on TCP (ob1)" : over_mpi ? " over MPI" : "", theirs ? "ucx" : "ob1");
    if (me == 0) report_gain(what, ways[2 + ours].seconds, ways[theirs].seconds, on_tcp ? pattern->gain_on_tcp : pattern->gain);
  }
}

int main(int argc, char **argv) {
  int over_mpi = getenv("BENCH_OVER_MPI") != NULL;
  if (over_mpi) MPI_Init(NULL, NULL);
  if (getenv("BENCH_ASYMMETRIC")) symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC);
  symmap_init();
  me = symmap_my_pe();
  out = omp_target_alloc(LARGEST_EXCHANGE, 0), in = omp_target_alloc(LARGEST_EXCHANGE, 0);
  cube = new_cube(), cells = omp_target_alloc(9 * LISTED * sizeof *cells, 0);
  table = memset(omp_target_alloc(TABLE_WORDS * sizeof *table, 0), 0, TABLE_WORDS * sizeof *table);
  draw_list();
  argc > 1 ? take_turns(open_pipes(argv[1], me, 0)) : compare(over_mpi);
  int64_t lost = surplus(table);
  symmap_allreduce(&lost, &lost, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM);
  demand(lost == 0, "updates were lost");
  symmap_finalize();
  if (over_mpi) MPI_Finalize();
}
