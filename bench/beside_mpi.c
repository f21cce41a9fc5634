/* Exchanges and collective calls on data that is written and read, against MPI on the faster of its two routes, and on a node against
 * the floor. With BENCH_OVER_MPI, symmap runs on its MPI transport, and with BENCH_ASYMMETRIC, its buffers are asymmetric. With
 * BENCH_NO_HEAP, it runs the exchanges alone, on a team with no symmap_init.
 *
 * Between nodes symmap's messages are MPI's, so it has the same two routes. There this job runs on ob1, and a second one,
 * which has the name of its pipes as its argument, on UCX. */
#include <symmap_mpi.h>

#include "floor.h"
#include "loopback.h"

/* The gains are targets against MPI. Where there is none on a node, the target is the floor. A size with no name has no
 * target, and is only a point of the plot. */
static const struct pattern {
  const char *name;
  enum work work;
  long bytes, count, count_on_tcp;
  double gain, gain_on_tcp;
} *pattern, patterns[] = {
    {"8 B", EXCHANGE, 8, 20000, 300, 2, 0.9},
    {NULL, EXCHANGE, 512, 10000, 300, 0, 0},
    {"4 KiB", EXCHANGE, 4096, 3000, 300, 0, 0.9},
    {NULL, EXCHANGE, 32 << 10, 600, 150, 0, 0},
    {"256 KiB", EXCHANGE, 256 << 10, 100, 30, 0, 0.9},
    {NULL, EXCHANGE, 2 << 20, 15, 5, 0, 0},
    {"8 MiB", EXCHANGE, 8 << 20, 5, 2, 0, 0.9},
    {"A face of a 128^3 cube", FACE, FACE_CELLS * 8, 20, 20, 0, 0.9},
    {"A list of 4,096", LIST, LISTED * 8, 500, 100, 0, 0.9},
    {"A sum on receipt of 64 KiB", SUM_ON_RECEIPT, 64 << 10, 300, 60, 1, 1},
    {"A sum on receipt of 8 MiB", SUM_ON_RECEIPT, 8 << 20, 5, 2, 1, 1},
    {"A sum of one double", SUM, 0, 10000, 300, 2, 0.9},
    {"A barrier", BARRIER, 0, 10000, 300, 1.3, 0.8},
    {"1,024 updates", UPDATES, 0, 300, 100, 1, 0.8},
};

static struct pipes ob1, ucx, ours_on_ucx;
static symmap_team *team;
static symmap_exchange *x;
static int me, has_heap;
/* The name of this variant in the plot, if it is there. */
static const char *series;
static long step;
static struct buffers own;
static uint64_t *table;

static void work_once(void) {
  double sum = (double)++step;
  switch (pattern->work) {
    case SUM:
      symmap_allreduce(&sum, &sum, 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
      demand(sum == 2.0 * (double)step, "a sum is wrong");
      break;
    case BARRIER: symmap_barrier_all(); break;
    case UPDATES: draw_batch(me), symmap_update(table, SYMMAP_TYPE_UINT64, SYMMAP_OP_SUM, owners, indices, values, BATCH); break;
    default:
      write_data(&own, pattern->work, (size_t)pattern->bytes, step);
      symmap_exchange_start(x), symmap_exchange_wait(x);
      check_data(&own, pattern->work, (size_t)pattern->bytes, step);
  }
}

static void by_symmap(long count) {
  for (long i = 0; i < count; i++) work_once();
}

static void by_pull(long count) { run_floor(0, pattern->work, (size_t)pattern->bytes, count); }
static void by_push(long count) { run_floor(1, pattern->work, (size_t)pattern->bytes, count); }
static double by_ob1(long count) { return ask(ob1, pattern->work, pattern->bytes, count); }
static double by_ucx(long count) { return ask(ucx, pattern->work, pattern->bytes, count); }
static double by_symmap_on_ucx(long count) { return ask(ours_on_ucx, 0, pattern - patterns, count); }
static void line_up(void) { symmap_team_barrier(team); }

static void build_exchange(void) {
  size_t bytes = (size_t)pattern->bytes, counts[] = {SIDE, SIDE};
  ptrdiff_t strides[] = {SIDE, FACE_CELLS};
  int64_t list[LISTED];
  for (int i = 0; i < LISTED; i++) list[i] = listed[i];
  x = symmap_exchange_create_on(team);
  if (pattern->work == SUM_ON_RECEIPT) symmap_exchange_set_op(x, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
  if (pattern->work == FACE) {
    symmap_exchange_add_block(x, SYMMAP_SEND, 1 - me, 0, sent_face(own.cube), sizeof(long), 2, counts, strides);
    symmap_exchange_add_block(x, SYMMAP_RECEIVE, 1 - me, 0, received_face(own.cube), sizeof(long), 2, counts, strides);
  } else if (pattern->work == LIST) {
    symmap_exchange_add_indexed(x, SYMMAP_SEND, 1 - me, 0, own.cells, sizeof(long), list, LISTED);
    symmap_exchange_add(x, SYMMAP_RECEIVE, 1 - me, 0, ghosts(own.cells), bytes);
  } else {
    symmap_exchange_add(x, SYMMAP_SEND, 1 - me, 0, own.out, bytes);
    symmap_exchange_add(x, SYMMAP_RECEIVE, 1 - me, 0, own.in, bytes);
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

static void compare_on_tcp(const char *name) {
  struct way ways[] = {{.timed = by_ob1}, {.timed = by_ucx}, {.run = by_symmap}, {.timed = by_symmap_on_ucx}};
  race_on_tcp(ways, 4, pattern->count_on_tcp, pattern->bytes, line_up);
  const int theirs = ways[1].seconds < ways[0].seconds, ours = ways[3].seconds < ways[2].seconds;
  if (me != 0) return;
  if (series && pattern->work == EXCHANGE) report_point("On TCP", series, pattern->bytes, ways[2 + ours].seconds, ways[theirs].seconds);
  if (!pattern->name) return;
  char what[160], choices[32];
  snprintf(what, sizeof what, "%s on TCP: faster than MPI", name);
  snprintf(choices, sizeof choices, "on %s and on %s", ours ? "ucx" : "ob1", theirs ? "ucx" : "ob1");
  report_gain_of_best(what, ways[2 + ours].seconds, ways[theirs].seconds, pattern->gain_on_tcp, choices);
}

static void compare_on_node(const char *name) {
  struct way ways[] = {{.timed = by_ob1}, {.timed = by_ucx}, {.run = by_symmap}, {.run = by_pull}, {.run = by_push}};
  const int floor_is_target = has_heap && pattern->gain == 0, is_plotted = series && pattern->work == EXCHANGE;
  race(ways, floor_is_target || (has_heap && is_plotted) ? 5 : 3, pattern->count, line_up);
  if (me != 0) return;
  const int on_ucx = ways[1].seconds < ways[0].seconds, pushes = ways[4].seconds < ways[3].seconds;
  const double ours = ways[2].seconds, mpi = ways[on_ucx].seconds, bare_copy = ways[3 + pushes].seconds;
  if (is_plotted) report_point("On one node", series, pattern->bytes, ours, mpi);
  if (is_plotted && has_heap) report_point("On one node", "the floor", pattern->bytes, bare_copy, mpi);
  if (!pattern->name) return;
  char what[160];
  snprintf(what, sizeof what, "%s: faster than MPI", name);
  report_gain_of_best(what, ours, mpi, has_heap && !floor_is_target ? pattern->gain : 1, on_ucx ? "MPI on ucx" : "MPI on ob1");
  snprintf(what, sizeof what, "%s: speed over the floor's", name);
  if (floor_is_target) report_gain_of_best(what, ours, bare_copy, 0.9, pushes ? "a push" : "a pull");
}

static void compare(const char *variant) {
  const int on_tcp = getenv("SYMMAP_DISABLE") != NULL;
  ob1 = open_pipes("ob1", me, 1), ucx = open_pipes("ucx", me, 1);
  if (on_tcp) ours_on_ucx = open_pipes("ours", me, 1);
  if (has_heap && !on_tcp) {
    symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
    prepare_floor(symmap_is_symmetric(own.in) ? own : new_buffers(), 1 - me);
    symmap_scope_end();
  }
  for (pattern = patterns; pattern < patterns + sizeof patterns / sizeof *patterns && (has_heap || pattern->bytes > 0); pattern++) {
    if (!pattern->name && !series) continue;
    char name[96];
    snprintf(name, sizeof name, "%s%s", pattern->name ? pattern->name : "", variant);
    build_exchange();
    on_tcp ? compare_on_tcp(name) : compare_on_node(name);
    symmap_exchange_free(x);
  }
}

int main(int argc, char **argv) {
  has_heap = getenv("BENCH_NO_HEAP") == NULL;
  const int over_mpi = !has_heap || getenv("BENCH_OVER_MPI"), is_asymmetric = getenv("BENCH_ASYMMETRIC") != NULL;
  if (over_mpi) MPI_Init(NULL, NULL);
  if (is_asymmetric) symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC);
  if (has_heap) symmap_init();
  team = has_heap ? symmap_team_world() : symmap_team_from_comm(MPI_COMM_WORLD);
  me = symmap_team_my_pe(team);
  own = new_buffers();
  table = (uint64_t *)new_zeros(TABLE_WORDS * sizeof *table);
  draw_list();
  series = !has_heap ? "symmap, with no heap" : over_mpi || is_asymmetric ? NULL : "symmap, with the heap";
  if (argc > 1) take_turns(open_pipes(argv[1], me, 0));
  else compare(!has_heap ? ", no heap" : is_asymmetric ? ", asymmetric" : over_mpi ? " over MPI" : "");
  int64_t lost = surplus(table);
  symmap_team_allreduce(team, &lost, &lost, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM);
  demand(lost == 0, "updates were lost");
  if (has_heap) symmap_finalize();
  if (over_mpi) MPI_Finalize();
}
