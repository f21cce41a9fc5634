/* PEs that disagree, or fail. The last PE is the odd one. */
#include <omp.h>
#include <pthread.h>
#include <shmem.h>
#include <signal.h>

#include "arrays.h"

static int is_odd;
static long a[100], b[100];

static void first_item_is_empty(void) {
  size_t n = is_odd ? 0 : 100;
#pragma omp target enter data map(to : a[0 : n], b)
}

static void last_item_is_empty(void) {
  size_t n = is_odd ? 0 : 100;
#pragma omp target enter data map(to : a, b[0 : n])
}

static void an_item_is_present(void) {
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target enter data map(to : a) if (is_odd)
  symmap_scope_end();
#pragma omp target enter data map(to : a, b)
}

__attribute__((noinline)) static void map_a(size_t n) {
#pragma omp target enter data map(to : a[0 : n])
}

__attribute__((noinline)) static void map_b(size_t n) {
#pragma omp target enter data map(to : b[0 : n])
}

static void different_constructs_and_sizes(void) {
  for (int i = 0; i < 3; i++) {
    is_odd ? map_b(20) : map_a(10);
#pragma omp target exit data map(delete : a[0 : 1], b[0 : 1])
  }
}

static void different_constructs_equal_sizes(void) { is_odd ? map_b(10) : map_a(10); }

static void different_constructs_in_a_scope(void) {
  symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
  is_odd ? map_b(20) : map_a(10);
  symmap_scope_end();
  long mark = 9;
  symmap_barrier_all();
  if (symmap_my_pe() == 0) symmap_putmem(a, &mark, sizeof mark, symmap_n_pes() - 1);
  symmap_barrier_all();
#pragma omp target update from(b[0 : 1])
  CHECK(b[0] == (is_odd ? 9 : 0));
}

static void one_finalizes(void) {
  if (!is_odd) map_a(10);
}

static void one_is_in_a_barrier(void) { is_odd ? (void)symmap_barrier_all() : map_a(10); }

static void one_is_late(void) {
  if (is_odd) usleep(1500 * 1000);
  map_a(10);
}

/* The odd PE is in a barrier of the program's, which an agreement must not be taken for. */
static void one_never_comes(void) {
  if (!is_odd) map_a(10);
  shmem_barrier_all();
  CHECK(!"the barrier paired with an agreement");
}

static void no_signal_comes(void) {
  uint64_t *signal = symmap_signal_alloc(1);
  if (is_odd) symmap_signal_wait_until(signal, SYMMAP_CMP_EQ, 1, NULL);
  shmem_barrier_all();
}

static void one_is_killed(void) {
  if (is_odd) raise(SIGKILL);
  map_a(10);
}

static void errors_can_return(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  CHECK((is_odd ? (void *)symmap_signal_alloc(1) : omp_target_alloc(8, 0)) == NULL);
  CHECK(strstr(symmap_last_error(), "different collective calls") && strstr(symmap_last_error(), "allocates 1 signals"));
  CHECK(omp_target_alloc(8, 0) != NULL);
}

static void put_before_taskwait(void) {
  long *u = counting(100, 0), *inbox = counting(100, 0);
#pragma omp target data map(u[0 : 100], inbox[0 : 100])
  for (int i = 0; i < 3; i++) {
#pragma omp target nowait map(u[0 : 100])
    u[0] += usleep(200 * 1000);
    /* As the remote side, `u` is no concern of the task's. That look-up must not hide the next. */
    symmap_getmem(inbox, u, 8, 0);
    symmap_putmem(inbox, getenv("OTHER_BUFFER") ? inbox + 1 : u, 8, 0);
#pragma omp taskwait
    symmap_putmem(inbox, u, 8, 0);
  }
}

/* KIND numbers a kind of arrays.h. With BY_DEVICE set, the task and the exchange have its device address. */
static void start_before_taskwait(void) {
  struct array u = counted(atoi(getenv("KIND")), 2, 0);
  long *host = (long *)u.host, *device = on_device(u), *named = getenv("BY_DEVICE") ? device : host;
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, 0, 0, named, 8), symmap_exchange_add(x, SYMMAP_RECEIVE, 0, 0, named + 1, 8);
  symmap_exchange_commit(x);
#pragma omp parallel num_threads(2)
#pragma omp master
  {
    if (is_block(u)) {
#pragma omp target nowait is_device_ptr(device) depend(out : u)
      device[0] += usleep(200 * 1000);
    } else {
#pragma omp target nowait map(host[0 : 2]) depend(out : u)
      host[0] += usleep(200 * 1000);
    }
    if (getenv("IN_TIME")) {
#pragma omp taskwait
    }
    symmap_exchange_start(x), symmap_exchange_wait(x);
  }
}

/* The first task is discarded, and the second may get its address. */
static void a_task_is_cancelled(void) {
  for (int i = 0; i < 30; i++) {
    long first = 0, second = 0;
#pragma omp parallel num_threads(1)
#pragma omp taskgroup
    {
#pragma omp task
      {
#pragma omp cancel taskgroup
      }
#pragma omp taskwait
#pragma omp target nowait map(first)
      first += 1000;
    }
#pragma omp target nowait map(second)
    second += 1;
#pragma omp taskwait
    CHECK(second == 1);
  }
}

static void members_at_different_offsets(void) {
  struct {
    long low, high, other;
  } rows[2], *table = rows;
#pragma omp target enter data map(alloc : table[is_odd].low, table[is_odd].high)
}

/* The odd PE's allocator is slow enough that a thread maps `b` between the construct's first two items. */
static void *map_b_meanwhile(void *unused) {
  map_b(100);
  return unused;
}

static pthread_t intruder;

static void *allocate_slowly(size_t bytes, int device) {
  if (is_odd && !intruder) CHECK(pthread_create(&intruder, NULL, map_b_meanwhile, NULL) == 0 && usleep(200 * 1000) == 0);
  return shmem_partition_malloc(bytes, device);
}

static void a_thread_maps_an_item_meanwhile(void) {
  size_t n = 8 << 20;
  long *first = counting(n, 0), *last = counting(100, 0);
  __tgt_set_device_allocator(0, allocate_slowly, shmem_partition_free);
#pragma omp target enter data map(to : first[0 : n], b, last[0 : 100])
  /* Either the thread came too late, or the construct doesn't return. */
  CHECK(symmap_is_symmetric(b) && symmap_is_symmetric(last));
}

static void what_a_gpu_refuses(void) {
  uint64_t *signals = symmap_signal_alloc(1);
#pragma omp target data map(a)
  for (int i = 0; i < 3; i++) {
    symmap_uint64_atomic_add((uint64_t *)a, 1, 0);
    symmap_putmem(signals, a, sizeof *a, 0);
  }
}

static void nothing(void) {}

int main(int argc, char **argv) {
  symmap_init();
  is_odd = symmap_my_pe() == symmap_n_pes() - 1;
  RUN_CASES(argc, argv, CASE(first_item_is_empty), CASE(last_item_is_empty), CASE(an_item_is_present),
            CASE(different_constructs_and_sizes), CASE(different_constructs_equal_sizes), CASE(different_constructs_in_a_scope), CASE(one_finalizes),
            CASE(one_is_in_a_barrier), CASE(one_is_late), CASE(one_never_comes), CASE(no_signal_comes),
            CASE(one_is_killed), CASE(errors_can_return), CASE(put_before_taskwait), CASE(start_before_taskwait), CASE(nothing),
            CASE(members_at_different_offsets), CASE(a_thread_maps_an_item_meanwhile), CASE(a_task_is_cancelled),
            CASE(what_a_gpu_refuses));
  symmap_finalize();
}
