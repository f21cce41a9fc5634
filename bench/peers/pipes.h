/* Turns with another job. Some peers can't share a process with libsymmap.so: a libomptarget and an MPI that are
 * wholly stock, and the Rust API. Each runs as a job of its own, on the same two cores, and sleeps on a pipe until
 * the PE of the same number asks it for a turn. It keeps its own time. */
#ifndef PIPES_H
#define PIPES_H

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum work {
  EXCHANGE, FACE, LIST, SUM, BARRIER, UPDATES, EXCHANGE_STAGED, XOR, LAUNCH, MAP_EIGHT, MAP_LARGE, SUM_ON_RECEIPT,
  /* For these, each PE gives a figure of its own. */
  BYTES_FOR_A_MAP, MAP_AMONG, MAP_ONE_ALONE, MAP_EIGHT_ALONE
};

struct turn {
  long work, bytes, count;
};

struct pipes {
  int ask, answer;
};

static inline void demand(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "benchmark failed: %s\n", what);
  exit(1);
}

static inline struct pipes open_pipes(const char *peer, int pe, int is_asking) {
  char ask[4096], answer[4096];
  demand(getenv("BENCH_PIPES") != NULL, "run this through scripts/bench");
  snprintf(ask, sizeof ask, "%s/%s.ask.%d", getenv("BENCH_PIPES"), peer, pe);
  snprintf(answer, sizeof answer, "%s/%s.answer.%d", getenv("BENCH_PIPES"), peer, pe);
  struct pipes pipes;
  pipes.ask = open(ask, is_asking ? O_WRONLY : O_RDONLY);
  pipes.answer = open(answer, is_asking ? O_RDONLY : O_WRONLY);
  demand(pipes.ask >= 0 && pipes.answer >= 0, "the pipes can't be opened");
  return pipes;
}

/* Gives the seconds that the other job took, or the bytes that it has measured. */
static inline double ask(struct pipes pipes, enum work work, long bytes, long count) {
  struct turn turn = {work, bytes, count};
  double seconds;
  demand(write(pipes.ask, &turn, sizeof turn) == sizeof turn, "the other job has gone");
  demand(read(pipes.answer, &seconds, sizeof seconds) == sizeof seconds, "the other job has gone");
  return seconds;
}

#endif
