/* Communication inside kernels, as C and as C++. "all" leaves out the cases that need a peer out of reach, or end the job.
 * TURNS is for PEs that take turns on one GPU. */
#include <omp.h>
#include <pthread.h>
#include <symmap_device.h>

#include "check.h"

static int me, pes, next, previous;
static long turns;

static symmap_peers get_peers(void) {
  symmap_peers peers;
  CHECK(symmap_get_peers(&peers) == 0);
  return peers;
}

static long *mapped(size_t count, long first) {
  long *values = counting(count, first);
#pragma omp target enter data map(to : values[0 : count])
  return values;
}

/* Unmaps what `mapped` gave, and brings it back first. */
static long *unmapped(long *values, size_t count) {
#pragma omp target exit data map(from : values[0 : count])
  return values;
}

static long *on_device(long *values) {
  long *device = NULL;
#pragma omp target data use_device_ptr(values)
  device = values;
  return device;
}

static uint64_t value_of(uint64_t *signal) {
  uint64_t seen;
  CHECK(symmap_signal_wait_until(signal, SYMMAP_CMP_GE, 0, &seen) == 0);
  return seen;
}

/* ---- What works ---- */

static void one_kernel_runs_a_ring(void) {
  int left = previous, right = next;
  long ghosts[2][2], wrong = 0, steps = turns; /* For even and odd steps: from the left, and from the right. */
#pragma omp target data map(alloc : ghosts)
  {
    symmap_peers peers;
    symmap_get_peers(&peers);
    uint64_t *arrived = symmap_device_signal_alloc(2);
#pragma omp target firstprivate(peers) is_device_ptr(arrived) map(wrong)
    for (long step = 1; step <= steps; step++) {
      long *now = ghosts[step % 2], edge = 100 * step + me;
      symmap_device_putmem_signal(&peers, &now[0], &edge, sizeof edge, &arrived[0], step, SYMMAP_SIGNAL_SET, right);
      symmap_device_putmem_signal(&peers, &now[1], &edge, sizeof edge, &arrived[1], step, SYMMAP_SIGNAL_SET, left);
      symmap_device_signal_wait_until(&peers, &arrived[0], SYMMAP_CMP_GE, step);
      symmap_device_signal_wait_until(&peers, &arrived[1], SYMMAP_CMP_GE, step);
      wrong += now[0] != 100 * step + left || now[1] != 100 * step + right;
    }
    symmap_free(arrived);
  }
  CHECK(wrong == 0 && symmap_barrier_all() == 0);
}

static void puts_and_gets_move_exactly_their_bytes(void) {
  enum { ROW = 64, ROWS = 9 * 9 * 40, WORDS = ROWS * ROW / 8 };
  long *to = mapped(WORDS, 0), *got = mapped(WORDS, 0), *from = mapped(WORDS, (1L << 50) / 3 * (me + 1));
  symmap_peers peers = get_peers();
  CHECK(symmap_barrier_all() == 0);
#pragma omp target teams distribute parallel for num_teams(2) map(to : peers)
  for (int row = 0; row < ROWS; row++) {
    const char *source = (char *)from + row * ROW + row / 9 % 9;
    symmap_device_putmem(&peers, (char *)to + row * ROW + row % 9, source, row / 81, next);
    symmap_device_getmem(&peers, (char *)got + row * ROW + row % 9, source, row / 81, previous);
  }
  long *expected = counting(WORDS, 0), *theirs = counting(WORDS, (1L << 50) / 3 * (previous + 1));
  for (int row = 0; row < ROWS; row++)
    memcpy((char *)expected + row * ROW + row % 9, (char *)theirs + row * ROW + row / 9 % 9, row / 81);
  CHECK(symmap_barrier_all() == 0);
  CHECK(!memcmp(unmapped(to, WORDS), expected, 8 * WORDS) && !memcmp(unmapped(got, WORDS), expected, 8 * WORDS));
  free(unmapped(from, WORDS)), free(to), free(got), free(expected), free(theirs);
}

static void every_thread_of_every_team_takes_part(void) {
  enum { N = 20000 };
  long wrong = 0, *places = mapped((size_t)N * pes, 0);
  uint64_t *words = symmap_device_signal_alloc(2), all = (uint64_t)N * pes;
  symmap_peers peers = get_peers();
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(3) firstprivate(peers) is_device_ptr(words)
  for (int i = 0; i < N; i++) {
    long ticket = (long)symmap_device_uint64_atomic_fetch_add(&peers, words, 1, 0), mark = -ticket - 1;
    symmap_device_putmem_signal(&peers, places + ticket, &mark, sizeof mark, words + 1, 1, SYMMAP_SIGNAL_ADD, 0);
  }
#pragma omp target parallel for num_threads(3) firstprivate(peers) is_device_ptr(words) reduction(+ : wrong)
  for (long i = 0; i < (me == 0 ? (long)all : 0); i++)
    wrong += symmap_device_signal_wait_until(&peers, words + 1, SYMMAP_CMP_EQ, all) != all || places[i] != -i - 1;
  CHECK(wrong == 0 && symmap_barrier_all() == 0 && value_of(words) == (me == 0 ? all : 0));
  symmap_free(words), free(unmapped(places, (size_t)N * pes));
}

static void a_signal_follows_stores_through_a_pointer(void) {
  long wrong = 0, *inbox = mapped(100, 0);
  uint64_t *flag = symmap_device_signal_alloc(1);
  symmap_peers peers = get_peers();
#pragma omp target firstprivate(peers) is_device_ptr(flag) map(wrong)
  {
    long *theirs = (long *)symmap_device_ptr(&peers, inbox + 1, next);
    for (int i = 0; i < 99; i++) theirs[i] = -me - i;
    symmap_device_fence(&peers);
    symmap_device_putmem_signal(&peers, NULL, NULL, 0, flag, 1, SYMMAP_SIGNAL_SET, next);
    symmap_device_signal_wait_until(&peers, flag, SYMMAP_CMP_NE, 0);
    for (int i = 0; i < 99; i++) wrong += inbox[i + 1] != -previous - i;
    wrong += symmap_device_ptr(&peers, inbox, me) != inbox;
    wrong += symmap_device_ptr(&peers, inbox + 100, next) || symmap_device_ptr(&peers, &wrong, next);
    wrong += symmap_device_ptr(&peers, inbox, pes) || symmap_device_ptr(&peers, inbox, -1);
  }
  CHECK(wrong == 0 && symmap_barrier_all() == 0);
  symmap_free(flag), free(unmapped(inbox, 100));
}

static struct {
  symmap_peers peers;
  uint64_t *flags;
  long *data, wrong;
} shared;

/* Runs `kernel` beside `host`. */
static void side_by_side(void *(*kernel)(void *), void (*host)(void), size_t count) {
  pthread_t thread;
  shared.peers = get_peers(), shared.flags = symmap_device_signal_alloc(count), shared.wrong = 0;
  int device = omp_get_default_device();
  CHECK(pthread_create(&thread, NULL, kernel, &device) == 0);
  host();
  CHECK(pthread_join(thread, NULL) == 0 && shared.wrong == 0 && symmap_barrier_all() == 0);
  symmap_free(shared.flags);
}

static void *answer_the_host(void *device) {
  symmap_peers peers = shared.peers;
  uint64_t *flags = shared.flags;
  long *data = shared.data;
#pragma omp target device(*(int *)device) firstprivate(peers) is_device_ptr(flags)
  for (long turn = 1; turn <= turns; turn++) {
    symmap_device_signal_wait_until(&peers, flags, SYMMAP_CMP_EQ, turn);
    long answer = 2 * data[0];
    symmap_device_putmem_signal(&peers, data + 1, &answer, sizeof answer, flags + 2, turn, SYMMAP_SIGNAL_SET, previous);
  }
  return NULL;
}

/* Each host talks with the next PE's kernel, which on one PE is its own. */
static void ask_the_kernel(void) {
  for (long turn = 1; turn <= turns; turn++) {
    long question = 1000 * turn + me, answer;
    size_t which = 1;
    int holds = 0;
    CHECK(symmap_putmem_signal(shared.data, &question, sizeof question, shared.flags, turn, SYMMAP_SIGNAL_SET, next) == 0);
    if (turn % 3 == 0) CHECK(symmap_signal_wait_until(shared.flags + 2, SYMMAP_CMP_GE, turn, NULL) == 0);
    if (turn % 3 == 1) CHECK(symmap_signal_wait_any(shared.flags + 1, 2, SYMMAP_CMP_EQ, turn, &which) == 0 && which == 1);
    while (turn % 3 == 2 && !holds) CHECK(symmap_signal_test(shared.flags + 2, SYMMAP_CMP_GE, turn, &holds) == 0 && !sched_yield());
    CHECK(symmap_getmem(&answer, shared.data + 1, sizeof answer, me) == 0 && answer == 2 * question);
  }
}

static void host_and_kernel_signal_each_other(void) {
  shared.data = mapped(2, 0);
  side_by_side(answer_the_host, ask_the_kernel, 3);
  free(unmapped(shared.data, 2));
}

/* The word goes from the first of a pair, which doesn't satisfy the comparison with 5, to the second, which does. */
#define CHANGES {{4, 5}, {5, 6}, {5, UINT64_MAX}, {4, 5}, {5, 4}, {UINT64_MAX, 5}}

static void *compare(void *device) {
  symmap_peers peers = shared.peers;
  uint64_t *flags = shared.flags, changes[6][2] = CHANGES;
  long wrong = 0;
#pragma omp target device(*(int *)device) firstprivate(peers) is_device_ptr(flags) map(wrong)
  for (int cmp = SYMMAP_CMP_EQ; cmp <= SYMMAP_CMP_LE; cmp++) {
    symmap_device_putmem_signal(&peers, flags, changes[cmp - 1], 8, flags + 1, cmp, SYMMAP_SIGNAL_SET, me);
    wrong += symmap_device_signal_wait_until(&peers, flags, cmp, 5) != changes[cmp - 1][1];
  }
  shared.wrong = wrong;
  return NULL;
}

static void change_the_word(void) {
  const uint64_t changes[6][2] = CHANGES;
  for (int cmp = SYMMAP_CMP_EQ; cmp <= SYMMAP_CMP_LE; cmp++) {
    CHECK(symmap_signal_wait_until(shared.flags + 1, SYMMAP_CMP_EQ, cmp, NULL) == 0 && usleep(2000) == 0);
    CHECK(symmap_putmem_signal(NULL, NULL, 0, shared.flags, changes[cmp - 1][1], SYMMAP_SIGNAL_SET, me) == 0);
  }
}

static void each_comparison_waits(void) { side_by_side(compare, change_the_word, 2); }

static void new_signals_are_zero(void) {
  enum { COUNT = 140000 };
  for (int round = 0; round < 2; round++) {
    uint64_t *words = symmap_device_signal_alloc(COUNT), set = 0;
#pragma omp target teams distribute parallel for is_device_ptr(words) reduction(| : set)
    for (int i = 0; i < COUNT; i++) set |= words[i], words[i] = 1;
    CHECK(set == 0 && symmap_free(words) == 0 && symmap_barrier_all() == 0);
  }
  CHECK(!symmap_device_signal_alloc(me == 0 ? SIZE_MAX : 1) && strstr(symmap_last_error(), "overflows"));
  REFUSED(symmap_get_peers(NULL), SYMMAP_ERROR_ARGUMENT, "null");
}

static void *put_until_told(void *device) {
  symmap_peers peers = shared.peers;
  uint64_t *flags = shared.flags;
  long *data = shared.data;
#pragma omp target device(*(int *)device) firstprivate(peers) is_device_ptr(flags)
  for (long i = 0; symmap_device_signal_wait_until(&peers, flags, SYMMAP_CMP_GE, 0) == 0; i++)
    symmap_device_putmem_signal(&peers, data, &i, sizeof i, flags + 1, 1, SYMMAP_SIGNAL_SET, me);
  return NULL;
}

static void add_buffers_below(void) {
  enum { MANY = 600 };
  static uint64_t *words[MANY];
  CHECK(symmap_signal_wait_until(shared.flags + 1, SYMMAP_CMP_EQ, 1, NULL) == 0);
  for (int i = 0; i < MANY && i < 3 * turns; i++) CHECK((words[i] = symmap_device_signal_alloc(1)));
  CHECK(symmap_putmem_signal(NULL, NULL, 0, shared.flags, 1, SYMMAP_SIGNAL_SET, me) == 0);
  for (int i = 0; i < MANY; i++) symmap_free(words[i]);
}

/* On a GPU, an allocation may wait for the kernel. */
static void a_running_kernel_keeps_its_buffers_while_others_come(void) {
  long *gap = mapped(1 << 16, 0);
  shared.data = mapped(1, 0);
  free(unmapped(gap, 1 << 16));
  side_by_side(put_until_told, add_buffers_below, 2);
  free(unmapped(shared.data, 1));
}

/* ---- What is refused ---- */

enum call { PUT, GET, SET, ADD, WAIT, FETCH_ADD, BAD_OP, BAD_CMP };

/* Makes one call, on device addresses, and then waits for what never comes. */
static int attempt(symmap_peers peers, enum call call, void *address, size_t bytes, uint64_t *signal, int pe, uint64_t *idle) {
  long local[4] = {-1, -1, -1, -1};
  uint64_t result = 0;
#pragma omp target firstprivate(peers) is_device_ptr(address, signal, idle) map(local, result)
  {
    const int op = call == SET ? SYMMAP_SIGNAL_SET : call == ADD ? SYMMAP_SIGNAL_ADD : 0;
    if (call == PUT) symmap_device_putmem(&peers, address, local, bytes, pe);
    else if (call == GET) symmap_device_getmem(&peers, local, address, bytes, pe);
    else if (call == FETCH_ADD) result = symmap_device_uint64_atomic_fetch_add(&peers, signal, 1, pe);
    else if (call == WAIT || call == BAD_CMP) result = symmap_device_signal_wait_until(&peers, signal, call == WAIT ? SYMMAP_CMP_EQ : 7, 9);
    else symmap_device_putmem_signal(&peers, address, local, bytes, signal, 1, op, pe);
    result += symmap_device_signal_wait_until(&peers, idle, SYMMAP_CMP_EQ, 9);
  }
  CHECK(result == 0 && local[0] == -1);
  return symmap_quiet();
}

static void a_bad_call_writes_nothing_and_is_reported(void) {
  /* The buffer is 8 bytes longer on each PE than on the one before. */
  size_t count = 2 + (size_t)me, theirs = 8 * (2 + (size_t)next);
  long *host = mapped(count, 10), *data = on_device(host);
  uint64_t *flag = symmap_device_signal_alloc(2), *on_host = symmap_signal_alloc(1), *odd = (uint64_t *)(void *)((char *)flag + 4);
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
  long *local = mapped(2, 0);
  symmap_scope_end(), symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC);
  long *asymmetric = mapped(2, 0);
  symmap_scope_end();
  symmap_peers peers = get_peers();
  for (enum call call = PUT; call <= ADD; call = (enum call)(call + 1)) {
    REFUSED(attempt(peers, call, data, 8, flag, pes, flag), SYMMAP_ERROR_NO_SUCH_PE, "a kernel's symmap_device_");
    REFUSED(attempt(peers, call, data, 8, flag, -1, flag), SYMMAP_ERROR_NO_SUCH_PE, "MPI_PROC_NULL");
    REFUSED(attempt(peers, call, (char *)data + theirs - 8, 9, flag, next, flag), SYMMAP_ERROR_OUT_OF_BOUNDS, "9 bytes at");
    REFUSED(attempt(peers, call, data + 1, SIZE_MAX - 3, flag, next, flag), SYMMAP_ERROR_OUT_OF_BOUNDS, "at offset 8");
    REFUSED(attempt(peers, call, host, 8, flag, next, flag), SYMMAP_ERROR_NOT_SYMMETRIC, "It is a host address");
    REFUSED(attempt(peers, call, NULL, 8, flag, next, flag), SYMMAP_ERROR_NOT_SYMMETRIC, "outside the symmetric heap");
  }
  REFUSED(attempt(peers, PUT, on_device(local), 8, flag, next, flag), SYMMAP_ERROR_NOT_SYMMETRIC, "in a local scope");
  REFUSED(attempt(peers, PUT, on_device(asymmetric), 8, flag, next, flag), SYMMAP_ERROR_NOT_SYMMETRIC, "asymmetric");
  for (enum call call = SET; call <= FETCH_ADD; call = (enum call)(call + 1)) {
    REFUSED(attempt(peers, call, data, 8, on_host, next, flag), SYMMAP_ERROR_NOT_SYMMETRIC, "symmap_device_signal_alloc");
    REFUSED(attempt(peers, call, data, 8, NULL, next, flag), SYMMAP_ERROR_NOT_SYMMETRIC, "don't map it");
    REFUSED(attempt(peers, call, data, 8, odd, next, flag), SYMMAP_ERROR_ARGUMENT, "not a multiple of 8");
    REFUSED(attempt(peers, call, data, 8, flag + 2, next, flag), SYMMAP_ERROR_OUT_OF_BOUNDS, "which has 16 bytes");
  }
  REFUSED(attempt(peers, BAD_OP, data, 8, flag, next, flag), SYMMAP_ERROR_ARGUMENT, "SYMMAP_SIGNAL_");
  REFUSED(attempt(peers, BAD_CMP, data, 8, flag, next, flag), SYMMAP_ERROR_ARGUMENT, "has 7 for its constant");
  CHECK(symmap_barrier_all() == 0 && value_of(flag) == 0 && value_of(flag + 1) == 0 && *on_host == 0);

  /* The peer's last word is in reach, even beyond this PE's own. */
  long last = 0;
#pragma omp target firstprivate(peers) map(last)
  symmap_device_getmem(&peers, &last, host + 1 + next, 8, next);
  CHECK(last == 11 + next && symmap_barrier_all() == 0 && counts_up(unmapped(host, count), count, 10));
  free(host), free(unmapped(local, 2)), free(unmapped(asymmetric, 2)), symmap_free(flag), symmap_free(on_host);
}

static void stale_peers_are_reported(void) {
  symmap_peers older = get_peers();
  uint64_t *flag = symmap_device_signal_alloc(1);
  long *first = mapped(4, 0), *data = on_device(first);
  REFUSED(attempt(older, PUT, data, 8, flag, next, flag), SYMMAP_ERROR_NOT_MAPPED, "symmap_peers is stale");
  symmap_peers peers = get_peers();
  REFUSED(attempt(older, PUT, data, 8, flag, next, flag), SYMMAP_ERROR_NOT_MAPPED, "symmap_peers is stale");
  CHECK(symmap_barrier_all() == 0 && counts_up(unmapped(first, 4), 4, 0));
  REFUSED(attempt(peers, SET, data, 8, flag, next, flag), SYMMAP_ERROR_FREED, "symmap_peers is stale");

  /* Another buffer takes its place. */
  CHECK(symmap_barrier_all() == 0);
  long *second = mapped(4, 0);
  CHECK(on_device(second) == data);
  for (int round = 0; round < 2; round++, get_peers())
    REFUSED(attempt(peers, PUT, data, 8, flag, next, flag), SYMMAP_ERROR_NOT_MAPPED, "symmap_peers is stale");
  CHECK(symmap_barrier_all() == 0 && counts_up(unmapped(second, 4), 4, 0) && value_of(flag) == 0);
  free(first), free(second), symmap_free(flag);
}

/* PE 0's signal to PE 1 is refused, and the buffer that it meant is gone before that is reported. */
static void overrun(void) {
  long *data = mapped(1, 0);
  uint64_t *flag = symmap_device_signal_alloc(1);
  symmap_peers peers = get_peers();
#pragma omp target firstprivate(peers) is_device_ptr(flag)
  if (me == 0) symmap_device_putmem_signal(&peers, data, peers.opaque, 16, flag, 1, SYMMAP_SIGNAL_SET, next);
  else if (me == 1) symmap_device_signal_wait_until(&peers, flag, SYMMAP_CMP_EQ, 1);
  free(unmapped(data, 1)), symmap_free(flag);
}

static void a_peer_does_not_wait_for_a_refused_signal(void) {
  overrun();
  CHECK(symmap_broadcast(&turns, sizeof turns, pes - 1) == 0);
  if (me == 0) REFUSED(symmap_barrier_all(), SYMMAP_ERROR_OUT_OF_BOUNDS, "16 bytes at offset 0");
  else if (me == 1) REFUSED(symmap_barrier_all(), SYMMAP_ERROR_LIBRARY, "a call in a kernel of PE 0 has failed");
  else CHECK(symmap_barrier_all() == 0);

  /* That is over: a wait as long as any lasts until its signal comes. */
  uint64_t *flag = symmap_device_signal_alloc(1), seen = 0;
  symmap_peers peers = get_peers();
  if (me == 0) usleep(350000);
  CHECK(symmap_putmem_signal(NULL, NULL, 0, flag, 1, SYMMAP_SIGNAL_SET, next) == 0);
#pragma omp target firstprivate(peers) is_device_ptr(flag) map(seen)
  seen = symmap_device_signal_wait_until(&peers, flag, SYMMAP_CMP_EQ, 1);
  CHECK(seen == 1 && symmap_barrier_all() == 0 && symmap_free(flag) == 0);
}

static void a_far_peer_is_reported(void) {
  long wrong = 0, *host = mapped(2, 0), *data = on_device(host);
  uint64_t *flag = symmap_device_signal_alloc(2);
  symmap_peers peers = get_peers();
  for (enum call call = PUT; call <= FETCH_ADD; call = (enum call)(call + 1))
    if (call != WAIT) REFUSED(attempt(peers, call, data, 8, flag, next, flag), SYMMAP_ERROR_UNSUPPORTED, "loads and stores don't reach");
  /* The host does reach it, and a kernel its own PE. */
  CHECK(symmap_putmem_signal(NULL, NULL, 0, flag + 1, 5, SYMMAP_SIGNAL_SET, next) == 0 && symmap_barrier_all() == 0);
#pragma omp target firstprivate(peers) is_device_ptr(flag) map(wrong)
  wrong = symmap_device_ptr(&peers, host, next) || symmap_device_uint64_atomic_fetch_add(&peers, flag + 1, 1, me) != 5;
  CHECK(!wrong && symmap_barrier_all() == 0 && value_of(flag) == 0 && counts_up(unmapped(host, 2), 2, 0));
}

static void gpus_without_atomics_do_not_add(void) {
  long *host = mapped(2, 0), word = -1;
  uint64_t *flag = symmap_device_signal_alloc(1);
  symmap_peers peers = get_peers();
  REFUSED(attempt(peers, ADD, on_device(host), 8, flag, next, flag), SYMMAP_ERROR_UNSUPPORTED, "no atomics between them");
  REFUSED(attempt(peers, FETCH_ADD, NULL, 0, flag, next, flag), SYMMAP_ERROR_UNSUPPORTED, "no atomics between them");
  REFUSED(symmap_putmem_signal(host, &word, 8, flag, 1, SYMMAP_SIGNAL_ADD, next), SYMMAP_ERROR_UNSUPPORTED, "not add to it");
  CHECK(symmap_barrier_all() == 0 && value_of(flag) == 0 && counts_up(unmapped(host, 2), 2, 0));
}

static void peers_are_stale_after_the_finalize(void) {
  long *data = mapped(1, 7);
  symmap_peers peers = get_peers();
#pragma omp target firstprivate(peers)
  symmap_device_putmem(&peers, data, peers.opaque, 16, me);
  REFUSED(symmap_finalize(), SYMMAP_ERROR_OUT_OF_BOUNDS, "symmap_device_putmem, which");
  REFUSED(symmap_get_peers(&peers), SYMMAP_ERROR_FINALIZED, "");
#pragma omp target firstprivate(peers)
  symmap_device_putmem(&peers, data, peers.opaque, 8, me);
  CHECK(*unmapped(data, 1) == 7);
  exit(0);
}

/* ---- What ends the job ---- */

static void fatal_errors(void) { symmap_set_error_mode(SYMMAP_ERRORS_FATAL); }
static void barrier(void) { symmap_barrier_all(); }
static void leave(void) { exit(0); }
static void give_up(void) { _exit(1); }
static void stall(void) { sleep(100); }

static void wait_on_the_host(void) { symmap_signal_wait_until(symmap_signal_alloc(1), SYMMAP_CMP_EQ, 1, NULL); }

/* One thread waits for good, while the others' waits come and go. */
static void wait_for_good(void) {
  uint64_t *flags = symmap_device_signal_alloc(3);
  symmap_peers peers = get_peers();
#pragma omp target parallel num_threads(3) firstprivate(peers) is_device_ptr(flags)
  for (uint64_t turn = 1, thread = omp_get_thread_num(); turn; turn++) {
    if (thread == 0) symmap_device_signal_wait_until(&peers, flags, SYMMAP_CMP_GT, 41);
    symmap_device_putmem_signal(&peers, NULL, NULL, 0, flags + 3 - thread, turn, SYMMAP_SIGNAL_SET, me);
    symmap_device_signal_wait_until(&peers, flags + thread, SYMMAP_CMP_GE, turn);
  }
}

/* The host is moving the rows, and one has the next buffer's size for a while. A put that believed it would overrun its buffer. */
static uint64_t *version, *torn_size, true_size;

static void *finish_the_move(void *unused) {
  usleep(300 * 1000);
  __atomic_store_n(torn_size, true_size, __ATOMIC_RELEASE), __atomic_fetch_add(version, 1, __ATOMIC_RELEASE);
  return unused;
}

static void a_torn_row_is_not_believed(void) {
  long *small = mapped(1, 0), *device = on_device(small), *source = counting(2, 8);
  const symmap_peers peers = get_peers();
  struct symmap_impl_table_head *head = SYMMAP_IMPL_TABLE_HEAD_OF(&peers);
  uint64_t *table = SYMMAP_IMPL_AT(uint64_t, head->table), *row = table + 2 + 3 * pes;
  while (row[0] != (uintptr_t)device) row += table[1];
  version = &head->version, torn_size = row + table[2 + 3 * me + 1], true_size = *torn_size;
  CHECK(true_size == 8);
  ++*version, *torn_size = 16;
  pthread_t host;
  const int self = me;
  CHECK(pthread_create(&host, NULL, finish_the_move, NULL) == 0);
#pragma omp target firstprivate(peers) is_device_ptr(device) map(to : source[0 : 2])
  symmap_device_putmem(&peers, device, source, 16, self);
  CHECK(pthread_join(host, NULL) == 0);
  REFUSED(symmap_quiet(), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
  CHECK(*unmapped(small, 1) == 0);
}

int main(int argc, char **argv) {
  symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  omp_set_default_device(symmap_node_pe() % (getenv("ON_GPU") ? atoi(getenv("ON_GPU")) : 1));
  turns = getenv("TURNS") ? atol(getenv("TURNS")) : 200;
#define USUAL                                                                                                          \
  CASE(stale_peers_are_reported), CASE(one_kernel_runs_a_ring), CASE(puts_and_gets_move_exactly_their_bytes),          \
      CASE(a_signal_follows_stores_through_a_pointer), CASE(host_and_kernel_signal_each_other),                        \
      CASE(each_comparison_waits), CASE(new_signals_are_zero), CASE(a_peer_does_not_wait_for_a_refused_signal)
  if (argc > 1 && !strcmp(argv[1], "all")) {
    RUN_CASES(2, argv, USUAL);
    argc--, argv++;
  }
  if (argc > 1)
    RUN_CASES(argc, argv, USUAL, CASE(every_thread_of_every_team_takes_part), CASE(a_bad_call_writes_nothing_and_is_reported),
              CASE(a_running_kernel_keeps_its_buffers_while_others_come), CASE(a_far_peer_is_reported),
              CASE(gpus_without_atomics_do_not_add), CASE(peers_are_stale_after_the_finalize), CASE(fatal_errors), CASE(overrun),
              CASE(barrier), CASE(leave), CASE(give_up), CASE(stall), CASE(wait_on_the_host), CASE(wait_for_good),
              CASE(a_torn_row_is_not_believed));
  return symmap_finalize() != 0;
}
