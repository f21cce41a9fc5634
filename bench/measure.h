/* How the benchmarks of the speed targets measure: ways take turns, round by round, and each gets its median. */
#ifndef MEASURE_H
#define MEASURE_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 41 };
/* Each turn begins with so many untimed operations. Without them, a way that follows one on the same buffers would find its data in
 * the cache, and one that follows another job would not. */
enum { WARM_UP_OPERATIONS = 2 };

struct way {
  /* Does the operation `count` times. */
  void (*run)(long count);
  /* In its place: a way that keeps its own time, and gives the seconds that `count` operations took. */
  double (*timed)(long count);
  /* The result: the median time of one operation. */
  double seconds;
  double rounds[ROUNDS];
};

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline double time_of(void (*run)(long), long count) {
  double start = now();
  run(count);
  return now() - start;
}

/* For work that waits for nothing: it leaves out the time in which other processes have the core. */
static inline double cpu_time_of(void (*run)(long), long count) {
  struct timespec start, end;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  run(count);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
  return (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
}

static inline int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Gives the seconds of `count` operations. `line_up` runs first, as a barrier between the PEs. It may be NULL. */
static inline double time_way(const struct way *way, long count, void (*line_up)(void)) {
  if (line_up) line_up();
  return way->timed ? way->timed(count) : time_of(way->run, count);
}

/* Times the ways in turns. The first round is a warm-up. */
static inline void race(struct way *ways, int n_ways, long count, void (*line_up)(void)) {
  for (int round = -1; round < ROUNDS; round++) {
    for (int turn = 0; turn < n_ways; turn++) {
      /* No way always follows the same other one's cache state. */
      struct way *way = &ways[round % 2 ? n_ways - 1 - turn : turn];
      time_way(way, WARM_UP_OPERATIONS, line_up);
      double seconds = time_way(way, count, line_up);
      if (round >= 0) way->rounds[round] = seconds / (double)count;
    }
  }
  for (int i = 0; i < n_ways; i++) {
    qsort(ways[i].rounds, ROUNDS, sizeof(double), compare_doubles);
    ways[i].seconds = ways[i].rounds[ROUNDS / 2];
  }
}

/* Prints a line for the report: target, what, measured, relation, bound, and the figures behind it, with tabs. */
static inline void report(const char *what, double measured, const char *relation, double bound, const char *detail) {
  printf("target\t%s\t%.4g\t%s\t%g\t%s\n", what, measured, relation, bound, detail);
  fflush(stdout);
}

static inline void report_times(const char *what, double ratio, const char *relation, double bound, double ours,
                                double theirs) {
  char detail[64];
  snprintf(detail, sizeof detail, "%.4g us against %.4g us", ours * 1e6, theirs * 1e6);
  report(what, ratio, relation, bound, detail);
}

/* Ours should take at most `bound` times as long as theirs. */
static inline void report_cost(const char *what, double ours, double theirs, double bound) {
  report_times(what, ours / theirs, "<=", bound, ours, theirs);
}

/* Ours should be at least `bound` times as fast as theirs. */
static inline void report_gain(const char *what, double ours, double theirs, double bound) {
  report_times(what, theirs / ours, ">=", bound, ours, theirs);
}

/* The same, where either side is the better of several, which `choices` tells. */
static inline void report_gain_of_best(const char *what, double ours, double theirs, double bound, const char *choices) {
  char detail[128];
  snprintf(detail, sizeof detail, "%.4g us against %.4g us; %s", ours * 1e6, theirs * 1e6, choices);
  report(what, theirs / ours, ">=", bound, detail);
}

/* Prints a point of the plot: how many times as fast as MPI one series is, at one size. */
static inline void report_point(const char *place, const char *series, long bytes, double seconds, double mpi_seconds) {
  printf("point\t%s\t%s\t%ld\t%.4g\t%.4g\n", place, series, bytes, mpi_seconds / seconds, mpi_seconds);
  fflush(stdout);
}

#endif
