/* The contract of communication, which every transport must keep: OpenSHMEM, MPI, the CUDA driver and NVSHMEM.
 * It has no kernel, and never touches device memory from the CPU, so it runs on any device. */
#include <omp.h>
#include <stdint.h>
#include <symmap.h>

#include "check.h"

#ifdef WITH_MPI
#include <mpi.h>
#endif

static int me, pes, next, previous;
static int on_gpu;

#define BYTES(count) ((count) * sizeof(long))

static void puts_and_gets(void) {
  const size_t sizes[] = {1, 2, 3, 500, 700001};
  for (int s = 0; s < 5; s++) {
    size_t n = sizes[s];
    long *a = counting(n, 1000 * me), *b = counting(n + 2, -9), *c = counting(n, 0);
#pragma omp target data map(to : a[0 : n]) map(tofrom : b[0 : n + 2]) map(from : c[0 : n])
    {
      /* Only the device copies may count from here on. */
      memset(a, 0xff, BYTES(n));
      symmap_barrier_all();
      if (s % 2) {
        symmap_putmem(b + 1, a, BYTES(n), next);
        symmap_getmem(c, a, BYTES(n), next);
      } else {
        symmap_putmem_nbi(b + 1, a, BYTES(n), next);
        symmap_getmem_nbi(c, a, BYTES(n), next);
      }
      symmap_barrier_all();
    }
    CHECK(b[0] == -9 && counts_up(b + 1, n, 1000 * previous) && b[n + 1] == (long)n - 8);
    CHECK(counts_up(c, n, 1000 * next));
    free(a), free(b), free(c);
  }
}

static void every_kind_of_local_side(void) {
  size_t n = 600000;
  long *plain = counting(n, 10 * me), *local = counting(n, 20 * me), *b = counting(2 * n, 0), *back = counting(n, 0);
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target enter data map(to : local[0 : n])
  symmap_scope_end();
  memset(local, 0, BYTES(n));
#pragma omp target data map(from : b[0 : 2 * n])
  {
    long *device_b = omp_get_mapped_ptr(b, omp_get_default_device());
    symmap_putmem(device_b, plain, BYTES(n), next);
    /* A blocking put is done with its source. */
    memset(plain, 0, BYTES(n));
    symmap_putmem(b + n, local, BYTES(n), next);
    symmap_barrier_all();
    symmap_getmem(back, b, BYTES(n), next);
    CHECK(counts_up(back, n, 10 * me));
    symmap_getmem_nbi(back, b + n, BYTES(n), me);
    symmap_getmem_nbi(local, b, BYTES(n), next);
    symmap_quiet();
    CHECK(counts_up(back, n, 20 * previous) && local[1] == 0);
    symmap_barrier_all();
  }
#pragma omp target exit data map(from : local[0 : n])
  CHECK(counts_up(b, n, 10 * previous) && counts_up(local, n, 10 * me));
  free(plain), free(local), free(b), free(back);
}

static void rows(void) {
  long *a = counting(60, 100 * me), *b = calloc(70, sizeof *b), got[12] = {0};
#pragma omp target data map(to : a[0 : 60]) map(tofrom : b[0 : 70])
  {
    symmap_barrier_all();
    /* The last row ends exactly where each buffer does. */
    symmap_put2d(b + 12, BYTES(11), a + 7, BYTES(10), BYTES(3), 6, next);
    symmap_get2d(got, BYTES(3), a + 1, BYTES(10), BYTES(2), 4, next);
    symmap_put2d(b, 0, a, 0, BYTES(3), 0, next);
    symmap_barrier_all();
  }
  for (int i = 0; i < 70; i++)
    CHECK(b[i] == (i >= 12 && (i - 12) % 11 < 3 ? 100 * previous + 7 + (i - 12) / 11 * 10 + (i - 12) % 11 : 0));
  for (int i = 0; i < 12; i++) CHECK(got[i] == (i % 3 < 2 ? 100 * next + 1 + i / 3 * 10 + i % 3 : 0));
  free(a), free(b);
}

static void signals_follow_their_data(void) {
  size_t n = 5000;
  uint64_t *signals = symmap_signal_alloc(3), seen;
  CHECK(signals[0] == 0 && signals[1] == 0 && signals[2] == 0);
  long *inbox = counting(n, 0);
#pragma omp target data map(alloc : inbox[0 : n])
  for (uint64_t step = 1; step <= 40; step++) {
    long *data = counting(n, (long)step * 100 + me);
    if (step % 2) {
      symmap_putmem_signal(inbox, data, BYTES(n), &signals[0], step, SYMMAP_SIGNAL_SET, next);
    } else {
      symmap_putmem_nbi(inbox, data, BYTES(n), next);
      symmap_putmem_signal(NULL, NULL, 0, &signals[0], step, SYMMAP_SIGNAL_SET, next);
    }
    symmap_signal_wait_until(&signals[0], SYMMAP_CMP_GE, step, &seen);
#pragma omp target update from(inbox[0 : n])
    CHECK(seen == step && counts_up(inbox, n, (long)step * 100 + previous));
    symmap_putmem_signal(NULL, NULL, 0, &signals[1], 1, SYMMAP_SIGNAL_ADD, previous);
    symmap_signal_wait_until(&signals[1], SYMMAP_CMP_EQ, step, NULL);
    free(data);
  }
  for (int pe = 0; pe < pes; pe++) symmap_putmem_signal(NULL, NULL, 0, &signals[2], 5, SYMMAP_SIGNAL_ADD, pe);
  symmap_signal_wait_until(&signals[2], SYMMAP_CMP_GT, 5 * (uint64_t)pes - 1, NULL);
  CHECK(symmap_free(signals) == 0);
  /* The same words come back, and are zero again. */
  uint64_t *again = symmap_signal_alloc(3);
  CHECK(again == signals && again[0] == 0 && again[2] == 0);
  symmap_free(again);
  free(inbox);
}

/* Nothing but the fence stands between the data and the flag, and the target looks at once. The flag is a word of
 * another window, and is far smaller, so it would overtake. */
static void fence_orders_puts(void) {
  size_t n = 100000;
  uint64_t *flag = symmap_signal_alloc(1);
  long *inbox = counting(n, 0), *data = counting(n, 0), last;
#pragma omp target data map(alloc : inbox[0 : n], data[0 : n])
  for (long step = 1; step <= 10; step++) {
    for (size_t i = 0; i < n; i++) data[i] = step * 100 + me;
#pragma omp target update to(data[0 : n])
    symmap_putmem_nbi(inbox, data, BYTES(n), next);
    symmap_fence();
    symmap_uint64_atomic_fetch_add(flag, 1, next, NULL);
    symmap_signal_wait_until(flag, SYMMAP_CMP_GE, step, NULL);
    CHECK(omp_target_memcpy(&last, omp_get_mapped_ptr(inbox + n - 1, omp_get_default_device()), sizeof last, 0, 0,
                            omp_get_initial_device(), omp_get_default_device()) == 0);
    CHECK(last == step * 100 + previous);
    symmap_barrier_all();
  }
  symmap_free(flag);
  free(inbox), free(data);
}

static void check_atomics(uint64_t *words) {
  enum { THREADS = 3, TIMES = 50 };
  symmap_barrier_all();
#pragma omp parallel num_threads(THREADS)
  for (int i = 0; i < TIMES; i++) {
    uint64_t old = 0, guess;
    symmap_uint64_atomic_add(&words[0], 2, 0);
    symmap_uint64_atomic_fetch_add(&words[0], 1, 0, NULL);
    if (i < 3) symmap_uint64_atomic_xor(&words[1], 1ull << (me * THREADS + omp_get_thread_num()), pes - 1);
    if (i < 10) do {
        guess = old;
        symmap_uint64_atomic_compare_swap(&words[2], guess, guess + 1, 0, &old);
      } while (old != guess);
  }
  uint64_t first, second, third, got[4];
  symmap_uint64_atomic_swap(&words[3], 7, next, &first);
  symmap_uint64_atomic_swap(&words[3], 9, next, &second);
  symmap_uint64_atomic_compare_swap(&words[3], 1, 2, next, &third);
  CHECK(first == 0 && second == 7 && third == 9);
  symmap_barrier_all();
  symmap_getmem(got, words, sizeof got, 0);
  CHECK(got[0] == 3u * THREADS * TIMES * pes && got[2] == 10u * THREADS * pes && got[3] == 9);
  symmap_getmem(got, words, sizeof got, pes - 1);
  CHECK(got[1] == (1ull << pes * THREADS) - 1);
  symmap_barrier_all();
}

static void atomics_from_threads(void) {
  uint64_t *signals = symmap_signal_alloc(4), words[4] = {0};
  check_atomics(signals);
  symmap_free(signals);
#pragma omp target data map(to : words)
  if (!on_gpu) {
    check_atomics(words);
  } else {
    symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
    REFUSED(symmap_uint64_atomic_add(words, 1, next), SYMMAP_ERROR_UNSUPPORTED, "no atomics on GPU memory");
    REFUSED(symmap_putmem_signal(NULL, NULL, 0, words, 1, SYMMAP_SIGNAL_ADD, next), SYMMAP_ERROR_UNSUPPORTED, "symmap_signal_alloc");
    symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  }
}

static void puts_from_threads(void) {
  size_t n = 400;
  long *a = counting(n, 1000 * me), *b = counting(n, 0);
#pragma omp target data map(to : a[0 : n]) map(from : b[0 : n])
  {
#pragma omp parallel for num_threads(4) schedule(static, 1)
    for (size_t i = 0; i < n; i++) symmap_putmem(b + i, a + i, sizeof *a, next);
    symmap_barrier_all();
  }
  CHECK(counts_up(b, n, 1000 * previous));
  free(a), free(b);
}

static size_t length_on(int pe) { return 100 + 50 * (size_t)(pe % 3) + (size_t)pe; }

static void bounds_are_the_target_s(void) {
  size_t n = length_on(me), bytes;
  long *a = counting(n, 0), *after = counting(8, 0), mark = 5000 + me;
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
#pragma omp target data map(a[0 : n], after[0 : 8])
  {
    long *device_a = omp_get_mapped_ptr(a, omp_get_default_device());
    symmap_barrier_all();
    /* So that this thread remembers both sides. */
    CHECK(symmap_getmem(after, device_a, BYTES(2), me) == 0);
    for (int pe = 0; pe < pes; pe++) {
      CHECK(symmap_size_on(a + 1, pe, &bytes) == 0 && bytes == BYTES(length_on(pe)));
      REFUSED(symmap_putmem(device_a + length_on(pe) - 1, after, BYTES(2), pe), SYMMAP_ERROR_OUT_OF_BOUNDS, "`a[0:n]`");
    }
    CHECK(symmap_putmem(device_a + length_on(next) - 1, &mark, sizeof mark, next) == 0);
    symmap_barrier_all();
  }
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  CHECK(counts_up(a, n - 1, 0) && a[n - 1] == 5000 + previous && counts_up(after, 8, 0));
  free(a), free(after);
}

static void peer_pointers(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  long *a = counting(4, 0), mark = 70 + me;
#pragma omp target data map(a[0 : 4])
  {
    symmap_barrier_all();
    CHECK(symmap_ptr(a + 2, me) == omp_get_mapped_ptr(a + 2, device));
    long *peer = symmap_ptr(a + 2, next);
    printf("PE %d is %s\n", next, peer ? "near" : "far");
    if (peer) {
      CHECK(omp_target_memcpy(peer, &mark, sizeof mark, 0, 0, device, host) == 0);
    } else {
      CHECK(strstr(symmap_last_error(), "Use a put"));
      symmap_putmem(a + 2, &mark, sizeof mark, next);
    }
    symmap_barrier_all();
  }
  CHECK(a[1] == 1 && a[2] == 70 + previous && a[3] == 3);
  free(a);
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
  int level;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
#endif
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  on_gpu = getenv("ON_GPU") != NULL;
  omp_set_default_device(omp_get_num_devices() - 1 - symmap_node_pe() % (on_gpu ? atoi(getenv("ON_GPU")) : omp_get_num_devices()));
  RUN_CASES(argc, argv, CASE(puts_and_gets), CASE(every_kind_of_local_side), CASE(rows), CASE(signals_follow_their_data),
            CASE(fence_orders_puts), CASE(atomics_from_threads), CASE(puts_from_threads), CASE(bounds_are_the_target_s),
            CASE(peer_pointers));
  symmap_finalize();
#ifdef WITH_MPI
  MPI_Finalize();
#endif
}
