/* Every collective call and an exchange on one team, with mapped data and known results. It has no kernel, and needs no MPI. */
#ifndef TEAM_CONTRACT_H
#define TEAM_CONTRACT_H

#include <complex.h>
#include <symmap.h>

#include "check.h"

#define OK(call) CHECK((call) == 0)

enum { MOST_MEMBERS = 16 };

/* Sets the host's copy, so that a call which used it, and not the device's, would be found out. */
static inline void spoil(long *values, size_t count) { memset(values, 0x5a, count * sizeof *values); }

static inline void reductions(symmap_team *team, size_t n, long salt) {
  const long me = symmap_team_my_pe(team), pes = symmap_team_n_pes(team), root = pes - 1;
  long *source = counting(n, salt + me), *dest = counting(n, -1);
  double complex *waves = malloc(n * sizeof *waves);
  for (size_t i = 0; i < n; i++) waves[i] = (double)me + (double)i * I;
#pragma omp target data map(to : source[0 : n]) map(tofrom : dest[0 : n], waves[0 : n])
  {
    spoil(source, n);
    OK(symmap_team_allreduce(team, dest, source, n, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX));
    OK(symmap_team_reduce(team, me == root ? dest : NULL, dest, n, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, (int)root));
    OK(symmap_team_allreduce(team, waves, waves, n, SYMMAP_TYPE_COMPLEX_DOUBLE, SYMMAP_OP_SUM));
  }
  for (size_t i = 0; i < n; i++) {
    CHECK(dest[i] == (salt + root + (long)i) * (me == root ? pes : 1));
    CHECK(waves[i] == (double)(pes * (pes - 1) / 2) + (double)(pes * (long)i) * I);
  }
  free(source), free(dest), free(waves);
}

static inline void even_parts(symmap_team *team, size_t n, long salt) {
  const size_t me = (size_t)symmap_team_my_pe(team), pes = (size_t)symmap_team_n_pes(team), all = n * pes;
  long *data = counting(n, salt + (long)me), *gathered = counting(all, 0), *swapped = counting(all, salt + (long)(me * all));
#pragma omp target data map(tofrom : data[0 : n], gathered[0 : all], swapped[0 : all])
  {
    spoil(data, n);
    OK(symmap_team_allgather(team, gathered, data, n * sizeof *data));
    OK(symmap_team_broadcast(team, data, n * sizeof *data, (int)pes / 2));
    OK(symmap_team_alltoall(team, swapped, swapped, n * sizeof *swapped));
  }
  CHECK(counts_up(data, n, salt + (long)pes / 2));
  for (size_t pe = 0; pe < pes; pe++) {
    CHECK(counts_up(gathered + pe * n, n, salt + (long)pe));
    CHECK(counts_up(swapped + pe * n, n, salt + (long)(pe * all + me * n)));
  }
  free(data), free(gathered), free(swapped);
}

/* The part from PE s to PE r has (s + 2 r) % 3 halves of n. The destination has them in reverse order, with gaps. */
static inline void uneven_parts(symmap_team *team, size_t n, long salt) {
  const size_t me = (size_t)symmap_team_my_pe(team), pes = (size_t)symmap_team_n_pes(team), all = n * pes, word = sizeof(long);
  size_t sent[MOST_MEMBERS], from[MOST_MEMBERS], received[MOST_MEMBERS], own[MOST_MEMBERS], to[MOST_MEMBERS];
  for (size_t pe = 0; pe < pes; pe++) {
    sent[pe] = (me + 2 * pe) % 3 * (n / 2) * word, from[pe] = pe * n * word;
    received[pe] = (pe + 2 * me) % 3 * (n / 2) * word, to[pe] = (pes - 1 - pe) * n * word;
    own[pe] = pe % 3 * (n / 2) * word;
  }
  long *source = counting(all, salt + (long)(me * all)), *swapped = counting(all, 0), *gathered = counting(all, 0);
#pragma omp target data map(to : source[0 : all]) map(tofrom : swapped[0 : all], gathered[0 : all])
  {
    spoil(source, all);
    OK(symmap_team_alltoallv(team, swapped, received, to, source, sent, from));
    OK(symmap_team_allgatherv(team, gathered, own, to, source, own[me]));
  }
  for (size_t pe = 0; pe < pes; pe++) {
    const size_t start = to[pe] / word, count = received[pe] / word, own_count = own[pe] / word;
    CHECK(counts_up(swapped + start, count, salt + (long)(pe * all + me * n)));
    CHECK(counts_up(swapped + start + count, n - count, (long)(start + count)));
    CHECK(counts_up(gathered + start, own_count, salt + (long)(pe * all)));
    CHECK(counts_up(gathered + start + own_count, n - own_count, (long)(start + own_count)));
  }
  free(source), free(swapped), free(gathered);
}

/* A committed exchange in which the first n of `cells` go to the second n on the next PE. */
static inline symmap_exchange *ring_on(symmap_team *team, long *cells, size_t n) {
  const int me = symmap_team_my_pe(team), pes = symmap_team_n_pes(team);
  symmap_exchange *x = symmap_exchange_create_on(team);
  OK(symmap_exchange_add(x, SYMMAP_SEND, (me + 1) % pes, 0, cells, n * sizeof *cells));
  OK(symmap_exchange_add(x, SYMMAP_RECEIVE, (me + pes - 1) % pes, 0, cells + n, n * sizeof *cells));
  OK(symmap_exchange_commit(x));
  return x;
}

static inline void ring(symmap_team *team, size_t n, long salt) {
  const long me = symmap_team_my_pe(team), pes = symmap_team_n_pes(team);
  long *cells = counting(2 * n, salt + me);
#pragma omp target data map(tofrom : cells[0 : 2 * n])
  {
    spoil(cells, n);
    symmap_exchange *x = ring_on(team, cells, n);
    for (int step = 0; step < 3; step++) OK(symmap_exchange_start(x) || symmap_exchange_wait(x));
    OK(symmap_exchange_free(x));
  }
  CHECK(counts_up(cells + n, n, salt + (me + pes - 1) % pes));
  free(cells);
}

/* `salt` is the same on the team's PEs, and differs from other teams'. The sizes are too large for the rule about mapped scalars. */
static inline void keeps_the_contract(symmap_team *team, long salt) {
  CHECK(symmap_team_n_pes(team) <= MOST_MEMBERS);
  for (size_t n = 600; n <= 24000; n *= 40) {
    reductions(team, n, salt);
    even_parts(team, n, salt);
    uneven_parts(team, n, salt);
    ring(team, n, salt);
    OK(symmap_team_barrier(team));
  }
}

#endif
