/* symmap beside MPI in one process, on both of MPI's routes. This job runs on ob1. A second one, which has the name of its pipes as
 * its argument, runs on UCX, and they take turns. Each side counts its faster route. */
#ifndef ROUTES_H
#define ROUTES_H

#include <mpi.h>

#include "loopback.h"

enum { BY_MPI, BY_SYMMAP };

/* The benchmark defines this. It does operation number `which`, of `bytes`, once. */
static void operate(int way, int which, long bytes);

static struct pipes on_ucx;
static struct turn current;

static void line_up(void) { MPI_Barrier(MPI_COMM_WORLD); }

/* The time ends when the last PE is done. */
static double take_turn(struct turn turn) {
  line_up();
  double start = now();
  for (long i = 0; i < turn.count; i++) operate((int)turn.work % 2, (int)turn.work / 2, turn.bytes);
  line_up();
  return now() - start;
}

static double here(int way, long count) { return take_turn((struct turn){current.work + way, current.bytes, count}); }
static double there(int way, long count) { return ask(on_ucx, (enum work)(current.work + way), current.bytes, count); }
static double mpi_on_ob1(long count) { return here(BY_MPI, count); }
static double mpi_on_ucx(long count) { return there(BY_MPI, count); }
static double symmap_on_ob1(long count) { return here(BY_SYMMAP, count); }
static double symmap_on_ucx(long count) { return there(BY_SYMMAP, count); }

/* In the second job, it takes the turns that it is asked for, and gives 0 at the end. In the first, it gives 1 at once. */
static int is_first_job(int argc, char **argv, int me) {
  if (argc == 1) return on_ucx = open_pipes("ours", me, 1), 1;
  struct pipes pipes = open_pipes(argv[1], me, 0);
  for (struct turn turn; read(pipes.ask, &turn, sizeof turn) == sizeof turn;) {
    double seconds = take_turn(turn);
    demand(write(pipes.answer, &seconds, sizeof seconds) == sizeof seconds, "the other job has gone");
  }
  return 0;
}

/* Races the four ways, in turns of about `seconds` each, and has PE 0 report. On TCP, each operation moves `bytes_on_tcp` at least. */
static void compare(const char *what, int which, long bytes, long bytes_on_tcp, double seconds, double bound) {
  struct way ways[] = {{.timed = mpi_on_ob1}, {.timed = mpi_on_ucx}, {.timed = symmap_on_ob1}, {.timed = symmap_on_ucx}};
  current = (struct turn){2 * which, bytes, 0};
  mpi_on_ob1(2);
  /* A small operation needs many in a turn before the barrier at its end no longer counts. */
  long count = 4;
  for (int pass = 0; pass < 2; pass++) {
    count = 2 + (long)(seconds * (double)count / mpi_on_ob1(count));
    MPI_Bcast(&count, 1, MPI_LONG, 0, MPI_COMM_WORLD);
  }
  if (bytes_on_tcp) race_on_tcp(ways, 4, count, bytes_on_tcp, line_up);
  else race(ways, 4, count, line_up);

  const char *routes[] = {"ob1", "ucx"};
  const int theirs = ways[1].seconds < ways[0].seconds, ours = ways[3].seconds < ways[2].seconds;
  char text[160], choices[32];
  snprintf(text, sizeof text, "%s: faster than MPI", what);
  snprintf(choices, sizeof choices, "on %s and on %s", routes[ours], routes[theirs]);
  int me;
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  if (me == 0) report_gain_of_best(text, ways[2 + ours].seconds, ways[theirs].seconds, bound, choices);
}

#endif
