/* Threads, nowait chains, late puts and long runs, each of TEST_STEPS steps. */
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <symmap.h>

#include "dice.h"

enum { THREADS = 3 };

static int me, next, previous;
static uint64_t seed, steps;

/* One symmetric map with a put around the ring. It fails if any other allocation has shifted an offset. */
static void ring(uint64_t *shared, long step) {
  const size_t n = 1 + roll(shared, 3000);
  long *a = counting(n, step + me), *b = counting(n, -1);
#pragma omp target data map(to : a[0 : n]) map(from : b[0 : n])
  {
    symmap_putmem(b, a, n * sizeof *a, next);
    symmap_barrier_all();
  }
  CHECK(counts_up(b, n, step + previous));
  free(a), free(b);
}

static atomic_int stopping;
/* A symmetric block that the main thread leaves for any other to free. */
static void *_Atomic orphan;

static void *map_locally(void *number) {
  uint64_t own = seed + 31u * me + (uintptr_t)number;
  do {
    const size_t n = 1 + roll(&own, 3000);
    long *values = counting(n, 5);
#pragma omp target data map(values[0 : n])
    {
#pragma omp target
      for (size_t i = 0; i < n; i++) values[i]++;
      CHECK(!symmap_is_symmetric(values));
    }
    CHECK(counts_up(values, n, 6));
    free(values);
    omp_target_free(atomic_exchange(&orphan, NULL), 0);
    usleep((useconds_t)roll(&own, 200));
  } while (!stopping);
  return NULL;
}

/* Each thread has a word of its own on the next PE, and reads back what it put there. */
static void *communicate(void *word) {
  long value = 0, fetched;
  do {
    value++;
    symmap_putmem(word, &value, sizeof value, next);
    symmap_quiet();
    symmap_getmem(&fetched, word, sizeof fetched, next);
    CHECK(fetched == value);
    usleep(100);
  } while (!stopping);
  return NULL;
}

static void threads(void) {
  uint64_t shared = seed;
  long words[THREADS];
  pthread_t others[2 * THREADS];
#pragma omp target data map(alloc : words)
  {
    for (uintptr_t i = 0; i < THREADS; i++) {
      CHECK(pthread_create(&others[i], NULL, map_locally, (void *)i) == 0);
      CHECK(pthread_create(&others[THREADS + i], NULL, communicate, &words[i]) == 0);
    }
    for (uint64_t step = 0; step < steps; step++) {
      ring(&shared, (long)step);
      void *block = omp_target_alloc(1 + roll(&shared, 50000), 0);
      CHECK(symmap_is_symmetric(block));
      omp_target_free(atomic_exchange(&orphan, block), 0);
    }
    stopping = 1;
    for (int i = 0; i < 2 * THREADS; i++) CHECK(pthread_join(others[i], NULL) == 0);
    symmap_barrier_all();
  }
}

/* Chains of different lengths on each PE run beside symmetric maps. One works on a symmetric buffer, and ends it. */
static void nowait_chains(void) {
  uint64_t shared = seed, own = ~seed + me;
  for (uint64_t step = 0; step < steps; step++) {
    const size_t n = 1 + roll(&own, 3000), links = roll(&own, 6);
    long *local = counting(n, 0), *symmetric = counting(n, 0);
#pragma omp target enter data map(to : symmetric[0 : n])
#pragma omp target enter data map(to : local[0 : n]) nowait depend(out : local[0])
    for (size_t link = 0; link < links; link++) {
#pragma omp target map(local[0 : n], symmetric[0 : n]) nowait depend(inout : local[0])
      for (size_t i = 0; i < n; i++) local[i] += 1, symmetric[i] += 2;
    }
#pragma omp target exit data map(from : local[0 : n], symmetric[0 : n]) nowait depend(inout : local[0])
    ring(&shared, (long)step);
#pragma omp taskwait
    CHECK(counts_up(local, n, (long)links) && counts_up(symmetric, n, 2 * (long)links));
    CHECK(!omp_target_is_present(symmetric, 0));
    free(local), free(symmetric);
  }
}

/* A long put is under way as every PE frees its target. With 4 PEs, no message of the agreement follows it on its
 * own connection, so only a quiet keeps it out of the next buffer. */
static void late_puts(void) {
  const size_t n = 1 << 19;
  long *late = counting(n, -1), *values = counting(n, 0);
  for (uint64_t step = 0; step < steps; step++) {
#pragma omp target data map(alloc : values[0 : n])
    symmap_putmem_nbi(values, late, n * sizeof *late, previous);
#pragma omp target data map(values[0 : n])
    symmap_barrier_all();
    CHECK(counts_up(values, n, 0));
  }
}

static long resident_bytes(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0);
  return pages * sysconf(_SC_PAGESIZE);
}

/* The host address and the size change at every cycle, so that nothing kept for either can hide. */
static void cycles(void) {
  static char arena[1 << 21];
  uint64_t own = seed + me;
  long warm = 0;
  for (uint64_t step = 0; step < steps; step++) {
    char *bytes = arena + roll(&own, sizeof arena / 2);
    const size_t n = 1 + roll(&own, 4000);
#pragma omp target data map(alloc : bytes[0 : n])
    symmap_putmem(bytes, "", 1, next);
    if (step == steps / 10) warm = resident_bytes();
  }
  /* A leak of one byte in each of a million cycles would pass this limit. */
  CHECK(resident_bytes() - warm < 512 << 10);
  symmap_stats stats;
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0 && stats.allocations == steps);
  CHECK(stats.used_bytes == 0 && stats.high_water_bytes <= 8192);
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), next = (me + 1) % symmap_n_pes(), previous = (me + symmap_n_pes() - 1) % symmap_n_pes();
  seed = number_in("TEST_SEED"), steps = number_in("TEST_STEPS");
  RUN_CASES(argc, argv, CASE(threads), CASE(nowait_chains), CASE(late_puts), CASE(cycles));
  symmap_finalize();
}
