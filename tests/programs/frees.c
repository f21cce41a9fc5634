/* Frees that must be refused, and children that must leave their parent's buffers alone. It builds with clang and GCC. */
#include <omp.h>
#include <signal.h>
#include <symmap.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"

/* GCC 12 takes a variable that only a data directive names for unused. */
#pragma GCC diagnostic ignored "-Wunused-variable"

static int me;
static long *copy, *peer;

#define SAYS(call, text) CHECK((call, strstr(symmap_last_error(), text)))

static void twice(void) {
  void *block = omp_target_alloc(256, 0);
  omp_target_free(block, 0);
  omp_target_free(block, 0);
}

static void *pass_on(size_t bytes, int device) { return shmem_partition_malloc(bytes, device); }
static void pass_back(void *address, int device) { shmem_partition_free(address, device); }

static void refusals_change_nothing(void) {
  long *a = counting(64, 5), got;
  char *block = omp_target_alloc(512, 0), *direct = shmem_partition_malloc(8, 0);
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  SAYS(twice(), "already freed");
  SAYS(omp_target_free(block + 256, 0), "is inside");
  SAYS(omp_target_free(direct, 0), "didn't come from the OpenMP runtime");
  for (int is_wrapped = 0; is_wrapped < 2; is_wrapped++) {
    if (is_wrapped) CHECK(__tgt_set_device_allocator(0, pass_on, pass_back) == 0);
#pragma omp target data map(a[0 : 64])
    {
      void *copy = symmap_ptr(a, me);
      SAYS(shmem_partition_free(copy, 0), "End its map");
      REFUSED(symmap_free(copy), SYMMAP_ERROR_ARGUMENT, "the OpenMP runtime holds it");
      SAYS(omp_target_free(copy, 0), "still mapped");
      CHECK(symmap_getmem(&got, a + 63, sizeof got, me) == 0 && got == 68);
    }
  }
  CHECK(symmap_is_symmetric(block) && symmap_free(direct) == 0);
  omp_target_free(block, 0);
  symmap_stats stats;
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0 && stats.used_bytes == 0);
}

static int status_of(void child(long *), long *a) {
  int status;
  pid_t process = fork();
  if (process == 0) alarm(10), child(a), _exit(0);
  CHECK(waitpid(process, &status, 0) == process);
  return status;
}

static void offload(long *a) {
  long own[2];
  CHECK(omp_target_memcpy(copy, &(long){99}, 8, 0, 0, 0, omp_get_initial_device()) == 0);
#pragma omp target data map(alloc : own)
#pragma omp target map(a[0 : 8])
  a[0] += a[7];
#pragma omp target update from(a[0 : 8])
  CHECK(a[0] == 111);
}

static void finalize(long *a) {
  (void)a;
  CHECK(symmap_finalize() == 0);
}

static void put(long *a) { symmap_putmem(a, a + 1, 8, 0); }

static void store(long *a) {
  CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  signal(SIGSEGV, SIG_DFL);
  *(volatile long *)peer = a[1];
}

static void children_are_no_pes(void) {
  long *a = counting(8, 5);
#pragma omp target data map(a[0 : 8])
  {
    symmap_barrier_all();
    /* So that the parent's thread remembers both sides. */
    symmap_putmem(a + 1, a + 1, 8, 0);
    copy = symmap_ptr(a, me), peer = symmap_ptr(a, 1 - me);
    CHECK(status_of(offload, a) == 0 && status_of(finalize, a) == 0 && WEXITSTATUS(status_of(put, a)) == 1);
    CHECK(!peer || WTERMSIG(status_of(store, a)) == SIGSEGV);
    symmap_barrier_all();
  }
  CHECK(counts_up(a, 8, 5));
}

/* The child writes a checkpoint, once its parent has gone on. */
static void a_child_keeps_what_was_there_at_the_fork(void) {
  long *a = counting(8, 5);
  uint64_t *count = symmap_signal_alloc(1);
  int gone_on[2], status;
  CHECK(pipe(gone_on) == 0);
#pragma omp target data map(to : a[0 : 8])
  {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      CHECK(read(gone_on[0], a, 1) == 1);
#pragma omp target update from(a[0 : 8])
      _exit(!counts_up(a, 8, 5) || *count != 0);
    }
    symmap_putmem_signal(a, counting(8, 70), 64, count, 1, SYMMAP_SIGNAL_SET, me), symmap_quiet();
    CHECK(write(gone_on[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
  }
}

static void a_child_after_the_finalize(void) {
  long *a = counting(8, 5);
#pragma omp target data map(a[0 : 8])
  {
    copy = symmap_ptr(a, me);
    CHECK(symmap_finalize() == 0 && status_of(offload, a) == 0);
  }
  CHECK(counts_up(a, 8, 5));
}

static void launch(long *a) {
#pragma omp target map(a[0 : 8])
  a[0] = 0;
}

static void save(long *a) {
#pragma omp target update from(a[0 : 8])
  CHECK(counts_up(a, 8, 5));
}

static void load(long *a) {
  CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  signal(SIGSEGV, SIG_DFL);
  a[0] = *(volatile long *)copy;
}

/* It has no copy, and what it read of its parent's would be of a later step. */
static void a_child_of_a_large_heap(void) {
  long *a = counting(8, 5);
  CHECK(omp_target_alloc(300 << 20, 0));
#pragma omp target data map(a[0 : 8])
  {
    copy = symmap_ptr(a, me);
    CHECK(WEXITSTATUS(status_of(launch, a)) == 1 && WEXITSTATUS(status_of(save, a)) == 1);
    CHECK(WTERMSIG(status_of(load, a)) == SIGSEGV);
  }
  CHECK(counts_up(a, 8, 5));
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe();
  RUN_CASES(argc, argv, CASE(twice), CASE(refusals_change_nothing), CASE(children_are_no_pes),
            CASE(a_child_keeps_what_was_there_at_the_fork), CASE(a_child_after_the_finalize), CASE(a_child_of_a_large_heap));
  symmap_finalize();
}
