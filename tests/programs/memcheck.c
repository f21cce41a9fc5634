/* A walk through the hook and the C interface for Valgrind, and mistakes that Valgrind must notice in both. */
#include <omp.h>
#include <symmap.h>

#include "check.h"

enum { N = 100 };

static int me, next;

static void *allocate(size_t bytes, int device) { return (void)device, malloc(bytes); }
static void release(void *address, int device) { (void)device, free(address); }

static void hook(void) {
  struct {
    char skipped;
    int first;
    long second, *values;
  } s = {0, 1, 2, counting(N, 0)};
  long *values = s.values;
  for (int device = 0; device < 2; device++) {
    if (device == 1) CHECK(__tgt_set_device_allocator(1, (void *)allocate, (void *)release) == 0);
#pragma omp target data device(device) map(s.first, s.second, s.values[0 : N])
    {
#pragma omp target data device(device) use_device_ptr(values)
      CHECK(values != s.values);
#pragma omp target device(device) map(values[0 : N]) nowait
      for (int i = 0; i < N; i++) values[i]++;
#pragma omp taskwait
      omp_target_free(omp_target_alloc(N, device), device);
      if (device == 1) CHECK(__tgt_reset_device_allocator(1) == 0);
    }
  }
  CHECK(counts_up(values, N, 2));
  free(values);
}

static void communication(void) {
  long *a = counting(N, 0), *b = counting(N, 0), *plain = counting(N, 0);
  uint64_t *signals = symmap_signal_alloc(2), old;
#pragma omp target data map(to : a[0 : N]) map(b[0 : N])
  {
    symmap_barrier_all();
    /* Copies of each length, to the very end of a block of the C library's. */
    for (size_t bytes = 0; bytes <= 130; bytes++) {
      char *tail = (char *)(plain + N) - bytes;
      symmap_getmem(tail, (char *)(a + N) - bytes, bytes, next);
      symmap_putmem((char *)(b + N) - bytes, tail, bytes, next);
    }
    symmap_getmem_nbi(plain, a, N * sizeof *a, next);
    symmap_quiet();
    symmap_putmem_nbi(b, plain, N * sizeof *a, next);
    symmap_fence();
    symmap_put2d(b, 80, a, 80, 16, 10, next);
    symmap_get2d(plain, 80, a, 80, 16, 10, next);
    symmap_uint64_atomic_add(signals + 1, 3, next);
    symmap_uint64_atomic_xor(signals + 1, 1, next);
    symmap_uint64_atomic_fetch_add(signals + 1, 1, next, &old);
    symmap_uint64_atomic_swap(signals + 1, 7, next, NULL);
    symmap_uint64_atomic_compare_swap(signals + 1, 7, 8, next, &old);
    symmap_putmem_signal(b, a, N * sizeof *a, signals, 1, SYMMAP_SIGNAL_SET, next);
    symmap_signal_wait_until(signals, SYMMAP_CMP_EQ, 1, &old);
    CHECK(symmap_ptr(a, next));
    symmap_barrier_all();
  }
  CHECK(counts_up(b, N, 0) && counts_up(plain, N, 0) && symmap_free(signals) == 0);
  free(a), free(b), free(plain);
}

static void queries_and_errors(void) {
  long *a = counting(N, 0), local = 0;
  symmap_stats *stats = malloc(sizeof *stats);
  symmap_buffer_stats *largest = malloc(sizeof *largest);
  size_t bytes;
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
#pragma omp target data map(a[0 : N - me])
  {
    CHECK(symmap_size_on(a, next, &bytes) == 0 && bytes == (N - next) * sizeof *a);
    CHECK(symmap_get_stats(stats, sizeof *stats) == 0 && stats->used_bytes > 0);
    CHECK(symmap_get_buffers(SYMMAP_BUFFERS_LARGEST, largest, 1) > 0 && strlen(largest->name) > 0);
    REFUSED(symmap_putmem(a, a, (N + 1) * sizeof *a, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
    REFUSED(symmap_putmem(a, a, 1, -1), SYMMAP_ERROR_NO_SUCH_PE, "PE -1");
    REFUSED(symmap_putmem(&local, a, 1, next), SYMMAP_ERROR_NOT_MAPPED, "");
    symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target data map(local)
    REFUSED(symmap_putmem(&local, a, 1, next), SYMMAP_ERROR_NOT_SYMMETRIC, "");
    symmap_scope_end();
    CHECK(!shmem_partition_malloc((size_t)1 << 40, 0) && strstr(symmap_last_error(), "SYMMAP_HEAP_SIZE"));
  }
  free(a), free(stats), free(largest);
}

static void mistakes(void) {
  long *a = counting(N, 0), *too_short = malloc(N * sizeof *a - 8);
#pragma omp target data map(to : a[0 : N])
  symmap_getmem(too_short, a, N * sizeof *a, me);
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
  volatile long *freed = omp_target_alloc(4321, 0);
  omp_target_free((void *)freed, 0);
  symmap_scope_end();
  a[0] = freed[100];
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), next = (me + 1) % symmap_n_pes();
  RUN_CASES(argc, argv, CASE(hook), CASE(communication), CASE(queries_and_errors), CASE(mistakes));
  symmap_finalize();
}
