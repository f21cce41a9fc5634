/* Four PEs, two on each of two hosts. Every PE has one peer in shared memory, and two across the network. */
#include <symmap.h>

#include "check.h"

enum { PES = 4, WORDS = 3000, ROUNDS = 50 };

static int me;

static void paths_differ(void) {
  char host[64] = "";
  gethostname(host, sizeof host - 1);
  CHECK(strcmp(host, me < 2 ? "host-a" : "host-b") == 0 && symmap_node_pe() == me % 2);
  long word = 0;
#pragma omp target data map(word)
  for (int pe = 0; pe < PES; pe++) CHECK((symmap_ptr(&word, pe) != NULL) == (pe / 2 == me / 2));
}

/* All to all with no barrier: two halves are used in turn, and only the signals order the PEs. */
static void signals_follow_their_data(void) {
  uint64_t *from = symmap_signal_alloc(PES), *total = symmap_signal_alloc(1);
  long *inbox = counting(2 * PES * WORDS, 0);
#pragma omp target data map(alloc : inbox[0 : 2 * PES * WORDS])
  for (long round = 1; round <= ROUNDS; round++) {
    long *half = inbox + round % 2 * PES * WORDS, *data = counting(WORDS, round * 100 + me);
    for (int pe = 0; pe < PES; pe++) {
      symmap_putmem_signal(half + me * WORDS, data, WORDS * sizeof *data, from + me, round, SYMMAP_SIGNAL_SET, pe);
      symmap_putmem_signal(NULL, NULL, 0, total, 1, SYMMAP_SIGNAL_ADD, pe);
    }
    for (int pe = 0; pe < PES; pe++) {
      symmap_signal_wait_until(from + pe, SYMMAP_CMP_GE, round, NULL);
      symmap_getmem(data, half + pe * WORDS, WORDS * sizeof *data, me);
      CHECK(counts_up(data, WORDS, round * 100 + pe));
    }
    free(data);
  }
  symmap_signal_wait_until(total, SYMMAP_CMP_EQ, PES * ROUNDS, NULL);
  symmap_barrier_all();
}

/* The owner, its neighbour and the far PEs all update the same words. */
static void atomics_lose_nothing(void) {
  enum { TICKET, SUM, BITS, SWAPPED, COUNT };
  const uint64_t each = 4 * ROUNDS, all = PES * each;
  uint64_t words[COUNT] = {0};
#pragma omp target data map(words)
  {
    symmap_barrier_all();
    for (uint64_t i = 0; i < each; i++) {
      uint64_t ticket, expected = 0, seen;
      symmap_uint64_atomic_fetch_add(&words[TICKET], 1, 0, &ticket);
      symmap_uint64_atomic_add(&words[SUM], ticket, 0);
      symmap_uint64_atomic_xor(&words[BITS], ticket * ticket, 0);
      while (symmap_uint64_atomic_compare_swap(&words[SWAPPED], expected, expected + 1, 0, &seen), seen != expected)
        expected = seen;
    }
    symmap_barrier_all();
  }
  uint64_t bits = 0;
  for (uint64_t ticket = 0; ticket < all; ticket++) bits ^= ticket * ticket;
  if (me == 0)
    CHECK(words[TICKET] == all && words[SUM] == all * (all - 1) / 2 && words[BITS] == bits && words[SWAPPED] == all);
}

/* Atomics go through the library here, and a put to a neighbour is a store, which must not overtake them. */
static void a_fence_orders_an_atomic_before_a_store(void) {
  uint64_t *flags = symmap_signal_alloc(2), count = 0, seen;
#pragma omp target data map(count)
  {
    symmap_barrier_all();
    for (uint64_t i = 1; i <= 500 && me < 2; i++) {
      if (me == 0) {
        symmap_uint64_atomic_add(&count, 1, 1);
        symmap_fence();
        symmap_putmem(&flags[0], &i, sizeof i, 1);
        symmap_signal_wait_until(&flags[1], SYMMAP_CMP_GE, i, NULL);
      } else {
        symmap_signal_wait_until(&flags[0], SYMMAP_CMP_GE, i, NULL);
        symmap_getmem(&seen, &count, sizeof seen, me);
        CHECK(seen == i);
        symmap_putmem(&flags[1], &i, sizeof i, 0);
      }
    }
    symmap_barrier_all();
  }
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe();
  CHECK(symmap_n_pes() == PES);
  RUN_CASES(argc, argv, CASE(paths_differ), CASE(signals_follow_their_data), CASE(atomics_lose_nothing),
            CASE(a_fence_orders_an_atomic_before_a_store));
  symmap_finalize();
}
