/* Each mistake in a communication call gets its own error, and writes nothing. */
#include <omp.h>
#include <pthread.h>
#include <stdint.h>
#include <symmap.h>

#include "check.h"

#pragma omp declare target
long global[4] = {1, 2, 3, 4};
#pragma omp end declare target

static int me, next;
static long source[8] = {-1, -1, -1, -1, -1, -1, -1, -1};

#define PUT(dest) symmap_putmem(dest, source, 8, next)

static void bad_arguments(void) {
  long *a = counting(4, 0), *b = counting(4, 0);
  uint64_t *signal = symmap_signal_alloc(1);
  size_t bytes;
#pragma omp target data map(a[0 : 4], b[0 : 4])
  {
    symmap_barrier_all();
    REFUSED(symmap_putmem(a, source, 8, -1), SYMMAP_ERROR_NO_SUCH_PE, "PE -1 doesn't exist");
    REFUSED(symmap_getmem(b, a, 0, symmap_n_pes()), SYMMAP_ERROR_NO_SUCH_PE, "the job has PEs 0 to");
    REFUSED(PUT(NULL), SYMMAP_ERROR_ARGUMENT, "null");
    REFUSED(symmap_putmem(a, NULL, 8, next), SYMMAP_ERROR_ARGUMENT, "null");
    REFUSED(PUT(source), SYMMAP_ERROR_NOT_MAPPED, "is not mapped");
    REFUSED(symmap_putmem(a + 1, source, 32, next), SYMMAP_ERROR_OUT_OF_BOUNDS,
            "32 bytes at offset 8 go past the end of `a[0:4]` (refusals.c:");
    REFUSED(symmap_getmem(b + 3, a, 16, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "`b[0:4]`");
    REFUSED(symmap_putmem(a, source, SIZE_MAX, next), SYMMAP_ERROR_OVERFLOW, "overflows");
    REFUSED(symmap_putmem(a + 1, source, (size_t)-8, next), SYMMAP_ERROR_OVERFLOW, "negative");
    REFUSED(symmap_put2d(a, SIZE_MAX / 2, source, 8, 8, 4, next), SYMMAP_ERROR_OVERFLOW, "4 rows");
    REFUSED(symmap_put2d(a, 16, source, 8, 8, 3, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "40 bytes");
    REFUSED(symmap_put2d(a, 8, source, 16, 16, 2, next), SYMMAP_ERROR_ARGUMENT, "overlap");
    REFUSED(symmap_putmem_signal(a, source, 8, signal + 1, 1, SYMMAP_SIGNAL_SET, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "8 bytes");
    REFUSED(symmap_putmem_signal(a, source, 64, signal, 1, SYMMAP_SIGNAL_SET, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "64 bytes");
    REFUSED(symmap_putmem_signal(a, source, 8, signal, 1, 99, next), SYMMAP_ERROR_ARGUMENT, "SYMMAP_SIGNAL_");
    REFUSED(symmap_signal_wait_until(signal, 0, 1, NULL), SYMMAP_ERROR_ARGUMENT, "SYMMAP_CMP_");
    REFUSED(symmap_uint64_atomic_add((uint64_t *)((char *)a + 4), 1, next), SYMMAP_ERROR_ARGUMENT, "multiple of 8");
    REFUSED(symmap_size_on(a, next, NULL), SYMMAP_ERROR_ARGUMENT, "`bytes` is null");
    REFUSED(symmap_size_on(source, next, &bytes), SYMMAP_ERROR_NOT_MAPPED, "is not mapped");
    REFUSED(symmap_scope_end(), SYMMAP_ERROR_ARGUMENT, "no scope is open");
    REFUSED(symmap_scope_begin(0), SYMMAP_ERROR_ARGUMENT, "SYMMAP_SCOPE_");
    REFUSED(symmap_set_error_mode(7), SYMMAP_ERROR_ARGUMENT, "SYMMAP_ERRORS_");
    CHECK(symmap_ptr(a, -1) == NULL && symmap_ptr(source, next) == NULL);
    CHECK(symmap_signal_alloc(SIZE_MAX) == NULL && strstr(symmap_last_error(), "overflows"));
    CHECK(symmap_signal_alloc(1 << 28) == NULL && strstr(symmap_last_error(), "there is room for"));
    CHECK(symmap_putmem(NULL, NULL, 0, next) == 0);
    symmap_barrier_all();
  }
  CHECK(counts_up(a, 4, 0) && counts_up(b, 4, 0) && *signal == 0);
}

static void partly_mapped_source(void) {
  long *a = counting(30, 0), *b = counting(30, 0);
#pragma omp target data map(a[10 : 20], b[0 : 30])
  {
    REFUSED(symmap_putmem(b, a, 30 * sizeof *a, next), SYMMAP_ERROR_NOT_MAPPED, "run into a mapped buffer");
    CHECK(!symmap_is_symmetric(a + 9) && symmap_is_symmetric(a + 10) && !symmap_is_symmetric(a + 30));
  }
}

static void freed(void) {
  long *a = counting(4, 0), *device_a;
#pragma omp target data map(a[0 : 4])
  {
    device_a = omp_get_mapped_ptr(a, 0);
    /* These fill the cache that the unmap must empty. */
    CHECK(PUT(a) == 0 && PUT(device_a) == 0);
  }
  REFUSED(PUT(a), SYMMAP_ERROR_FREED, "has been unmapped");
  REFUSED(PUT(device_a), SYMMAP_ERROR_FREED, "freed or unmapped");
  REFUSED(symmap_getmem(device_a, symmap_signal_alloc(1), 8, next), SYMMAP_ERROR_FREED, "freed or unmapped");
}

static void *map_on_this_thread(void *data) {
  long *a = data;
#pragma omp target enter data map(to : a[0 : 4])
  return NULL;
}

static void local_buffers_say_why(void) {
  long *scoped = counting(4, 0), *parallel = counting(4, 0), *threaded = counting(4, 0), *nowait = counting(4, 0);
  long *elsewhere = counting(4, 0), *associated = counting(4, 0), *bound = counting(4, 0), *unhooked = counting(4, 0);
  pthread_t thread;
#pragma omp target enter data map(to : bound[0 : 4])
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target enter data map(to : scoped[0 : 4])
#pragma omp target enter data map(to : elsewhere[0 : 4]) device(1)
  symmap_scope_end();
#pragma omp parallel num_threads(1)
  {
#pragma omp target enter data map(to : parallel[0 : 4])
  }
  CHECK(pthread_create(&thread, NULL, map_on_this_thread, threaded) == 0 && pthread_join(thread, NULL) == 0);
#pragma omp target enter data map(to : nowait[0 : 4]) nowait
#pragma omp taskwait
  CHECK(__tgt_reset_device_allocator(0) == 0);
#pragma omp target enter data map(to : unhooked[0 : 4])
  CHECK(omp_target_associate_ptr(associated, omp_target_alloc(32, 0), 32, 0, 0) == 0);
  CHECK(__tgt_set_device_allocator(0, shmem_partition_malloc, shmem_partition_free) == 0);

  REFUSED(PUT(scoped), SYMMAP_ERROR_NOT_SYMMETRIC, "in a local scope");
  REFUSED(PUT(omp_get_mapped_ptr(scoped, 0)), SYMMAP_ERROR_NOT_SYMMETRIC, "in a local scope");
  REFUSED(PUT(elsewhere), SYMMAP_ERROR_NOT_SYMMETRIC, "in a local scope");
  REFUSED(PUT(parallel), SYMMAP_ERROR_NOT_SYMMETRIC, "inside a parallel region");
  REFUSED(PUT(threaded), SYMMAP_ERROR_NOT_SYMMETRIC, "a thread other than the one that attached");
  REFUSED(PUT(nowait), SYMMAP_ERROR_NOT_SYMMETRIC, "a nowait construct");
  REFUSED(PUT(unhooked), SYMMAP_ERROR_NOT_SYMMETRIC, "no allocator was set");
  REFUSED(PUT(associated), SYMMAP_ERROR_NOT_SYMMETRIC, "omp_target_associate_ptr");
  REFUSED(PUT(global), SYMMAP_ERROR_NOT_SYMMETRIC, "a declare target global");
  REFUSED(symmap_putmem(bound, scoped + 1, 32, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");

  /* As the local side, each stands for its device copy all the same. */
#pragma omp target
  global[1] = 77;
#pragma omp target
  associated[0] = 78;
  long got[2];
  CHECK(symmap_putmem(bound, &global[1], 8, me) == 0 && symmap_putmem(bound + 1, associated, 8, me) == 0);
  CHECK(symmap_getmem(got, bound, sizeof got, me) == 0 && got[0] == 77 && got[1] == 78 && global[1] == 2);
}

static void by_default_the_job_ends(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  if (me == 1) PUT(source);
  symmap_barrier_all();
}

static void on_every_pe_the_job_ends(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  PUT(source);
}

int main(int argc, char **argv) {
  CHECK(*symmap_last_error() == 0);
  REFUSED(symmap_my_pe(), SYMMAP_ERROR_NOT_STARTED, "Call symmap_init()");
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(PUT(source), SYMMAP_ERROR_NOT_STARTED, "Call symmap_init()");
  REFUSED(symmap_finalize(), SYMMAP_ERROR_NOT_STARTED, "not started");
  CHECK(symmap_init() == 0);
  me = symmap_my_pe(), next = (me + 1) % symmap_n_pes();
  RUN_CASES(argc, argv, CASE(bad_arguments), CASE(partly_mapped_source), CASE(freed), CASE(local_buffers_say_why),
            CASE(by_default_the_job_ends), CASE(on_every_pe_the_job_ends));
  long *block = omp_target_alloc(16, 0);
  CHECK(symmap_putmem(block, block + 1, 8, me) == 0 && symmap_finalize() == 0);
  REFUSED(symmap_putmem(block, block + 1, 8, me), SYMMAP_ERROR_FINALIZED, "already finalized");
  REFUSED(PUT(source), SYMMAP_ERROR_FINALIZED, "already finalized");
  REFUSED(symmap_barrier_all(), SYMMAP_ERROR_FINALIZED, "already finalized");
  REFUSED(symmap_init(), SYMMAP_ERROR_FINALIZED, "can't start again");
  /* This call prints its error too. */
  CHECK(freopen("/dev/null", "w", stderr) && dup2(fileno(stderr), 2) == 2);
  CHECK(__tgt_set_device_allocator(0, shmem_partition_malloc, shmem_partition_free) == SYMMAP_ERROR_FINALIZED);
}
