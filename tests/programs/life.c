/* Starts, waits and ends as real programs make them. The arguments are the steps, in order. */
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <symmap_mpi.h>
#include <sys/shm.h>

#include "check.h"

static int me, pes, next, previous, rank;

static void start_mpi(void) {
  CHECK(MPI_Init(NULL, NULL) == MPI_SUCCESS);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
}

static void end_mpi(void) { CHECK(MPI_Finalize() == MPI_SUCCESS); }

static void start(void) {
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
}

static void end(void) { symmap_finalize(); }

static void use(void) {
  long *a = counting(500, me), *b = counting(500, 0);
#pragma omp target data map(a[0 : 500], b[0 : 500])
  {
    symmap_barrier_all();
    symmap_putmem(b, a, 500 * sizeof *a, next);
    symmap_barrier_all();
  }
  CHECK(counts_up(b, 500, previous));
  free(a), free(b);
}

/* By then libomptarget has ended, so there are no more maps. */
static int is_for_destructor;

static void clean_up(void) {
  if (is_for_destructor) CHECK(symmap_barrier_all() == 0 && symmap_signal_alloc(1));
  else use();
  end();
  printf("PE %d has cleaned up\n", me);
}

static void clean_up_in_a_handler(void) { atexit(clean_up); }

static void end_mpi_in_a_handler(void) { atexit(end_mpi); }

static void clean_up_in_a_destructor(void) { is_for_destructor = 1; }

__attribute__((destructor)) static void destructor(void) {
  if (is_for_destructor) clean_up();
}

static int delete_attribute(MPI_Comm comm, int key, void *value, void *state) {
  (void)comm, (void)key, (void)value, (void)state;
  clean_up();
  return MPI_SUCCESS;
}

static void clean_up_in_mpi_finalize(void) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  MPI_Comm_free_keyval(&key);
  /* One that is gone by then must do no harm. */
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  MPI_Comm_delete_attr(MPI_COMM_SELF, key);
  MPI_Comm_free_keyval(&key);
}

static pthread_t in_thread(void *(*body)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

enum { COUNTERS = 1 << 16 };

/* Counts in each word until the flag says that the finalize is over. The host-offload device can read the host's flags. */
static volatile int kernel_runs, has_ended;
static long rounds;

static void *count_until_the_end(void *argument) {
  volatile long *counters = argument;
  uintptr_t runs = (uintptr_t)&kernel_runs, ended = (uintptr_t)&has_ended, total = (uintptr_t)&rounds;
#pragma omp target map(alloc : counters[0 : COUNTERS])
  for (long after = 0; after < 3; after += *(volatile int *)ended, ++*(long *)total) {
    for (int i = 0; i < COUNTERS; i++) counters[i]++;
    *(volatile int *)runs = 1;
  }
  return NULL;
}

static void end_beside_a_kernel(void) {
  long *counters = counting(COUNTERS, 0);
#pragma omp target data map(counters[0 : COUNTERS])
  {
    CHECK(symmap_is_symmetric(counters));
    pthread_t thread = in_thread(count_until_the_end, counters);
    while (!kernel_runs) usleep(1000);
    end();
    has_ended = 1;
    pthread_join(thread, NULL);
  }
  CHECK(counts_up(counters, COUNTERS, rounds));
}

static void *outlive_main(void *unused) {
  usleep(300 * 1000);
  printf("PE %d has outlived main\n", me);
  return unused;
}

static void leave_main(void) {
  in_thread(outlive_main, NULL);
  pthread_exit(NULL);
}

static void *communicate(void *argument) {
  static long words[4];
  uint64_t *signal = argument;
#pragma omp target enter data map(to : words)
  symmap_putmem_signal(signal + 1, words, sizeof *words, signal, 1, SYMMAP_SIGNAL_SET, next);
  symmap_signal_wait_until(signal, SYMMAP_CMP_EQ, 1, NULL);
  REFUSED(symmap_putmem(&me, &me, sizeof me, 0), SYMMAP_ERROR_NOT_MAPPED, "is not mapped");
#pragma omp target exit data map(release : words)
  return NULL;
}

static void use_on_a_small_stack(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  uint64_t *signal = symmap_signal_alloc(2);
  long least = sysconf(_SC_THREAD_STACK_MIN);
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstacksize(&attributes, least > 16384 ? least : 16384) == 0);
  CHECK(pthread_create(&thread, &attributes, communicate, signal) == 0 && pthread_join(thread, NULL) == 0);
  CHECK(*signal == 1);
}

/* A send of this size ends only if its target's MPI makes progress. */
static void poll_during_a_send(void) {
  size_t count = 1 << 18;
  long *message = counting(count, me);
  uint64_t *is_sent = symmap_signal_alloc(1), seen = 0;
  if (me == 1) {
    usleep(100 * 1000);
    MPI_Send(message, (int)count, MPI_LONG, 0, 0, MPI_COMM_WORLD);
    symmap_uint64_atomic_add(is_sent, 1, 0);
  } else {
    MPI_Request request;
    MPI_Irecv(message, (int)count, MPI_LONG, 1, 0, MPI_COMM_WORLD, &request);
    do {
      symmap_quiet();
      symmap_uint64_atomic_fetch_add(is_sent, 0, 0, &seen);
    } while (!seen);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  CHECK(counts_up(message, count, 1));
}

/* After each meeting, the PEs wait for each other in files, where no library makes progress for them. */
static void meet_and_then_block(void) {
  for (int round = 0; round < 40; round++) {
    char name[4096];
    round % 2 ? symmap_barrier_all() : symmap_free(symmap_signal_alloc(1));
    for (int pe = me, turn = 0; turn < pes; turn++, pe = (pe + 1) % pes) {
      snprintf(name, sizeof name, "%s/%d-%d", getenv("FOLDER"), round, pe);
      if (pe == me) fclose(fopen(name, "w"));
      while (access(name, F_OK) != 0) usleep(200);
    }
  }
}

static void leave(int number) { exit(number == SIGALRM ? 0 : 9); }

/* As a job does that writes a checkpoint on a signal. The steps that follow never end by themselves. */
static void exit_on_a_signal(void) {
  printf("PE %d has written this", me);
  CHECK(signal(SIGALRM, leave) != SIG_ERR && ualarm(300 * 1000, 0) == 0);
}

static void write_slowly(int number) {
  if (me == 1) sleep(13);
  printf("PE %d has written its checkpoint\n", me);
  leave(number);
}

static void checkpoint_between_calls(void) { signal(SIGALRM, write_slowly), raise(SIGALRM); }

static void sum_for_ever(void) {
  for (long most = 0;;) symmap_allreduce(&most, &most, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX);
}

static void use_for_ever(void) {
  for (;;) use();
}

/* Nearly all its time is the runtime's, which copies. */
static void copy_for_ever(void) {
  long *a = counting(1 << 22, 0);
#pragma omp target data map(alloc : a[0 : 1 << 22])
  for (;; a[0]++) {
#pragma omp target update to(a[0 : 1 << 22])
  }
}

static void first_waits_in_a_barrier(void) { me == 0 ? symmap_barrier_all() : pause(); }

static void wait_for_a_signal(void) {
  symmap_signal_wait_until(symmap_signal_alloc(1), SYMMAP_CMP_EQ, 1, NULL);
}

static void exchange_for_ever(void) {
  long out = me, in;
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, &out, 8), symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, &in, 8);
  for (symmap_exchange_commit(x);;) symmap_exchange_start(x), symmap_exchange_wait(x);
}

/* The System V segment that holds the heap is its user's alone. */
static void check_the_heap_s_segment(void) {
  char line[512];
  struct shmid_ds facts;
  unsigned long from, to, address = (unsigned long)omp_target_alloc(8, 0);
  int segment;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) {
    if (sscanf(line, "%lx-%lx %*s %*s %*s %d", &from, &to, &segment) != 3 || address < from || address >= to) continue;
    CHECK(strstr(line, "SYSV") && shmctl(segment, IPC_STAT, &facts) == 0);
    printf("the heap's mode is %o\n", facts.shm_perm.mode & 0777);
  }
  fclose(maps);
}

/* Mistakes. */

static void only_rank_0_starts(void) {
  if (rank == 0) start();
  MPI_Barrier(MPI_COMM_WORLD);
}

static void only_rank_0_goes_on(void) {
  if (strcmp(getenv("OMPI_COMM_WORLD_RANK"), "0") != 0) sleep(30);
}

static void *read_a_line(void *stream) {
  static char line[100];
  return fgets(line, sizeof line, stream);
}

static void fail_beside_a_reader(void) {
  int pipe_ends[2];
  CHECK(pipe(pipe_ends) == 0);
  FILE *stream = fdopen(pipe_ends[0], "r");
  in_thread(read_a_line, stream);
  for (; ftrylockfile(stream) == 0; usleep(1000)) funlockfile(stream);
  printf("no line break, so this waits in a buffer");
  symmap_putmem(&me, &me, sizeof me, 0);
}

static void last_waits_in_vain(void) {
  uint64_t *signal = symmap_signal_alloc(1);
  symmap_uint64_atomic_add(signal, 6, me);
  if (me == pes - 1) symmap_signal_wait_until(signal, SYMMAP_CMP_GE, 7, NULL);
  sleep(30);
}

static void last_waits_for_a_late_signal(void) {
  uint64_t *signal = symmap_signal_alloc(1);
  if (me == pes - 1) symmap_signal_wait_until(signal, SYMMAP_CMP_GE, 1, NULL);
  else sleep(2);
  if (me == 0) symmap_uint64_atomic_add(signal, 1, pes - 1);
}

static void last_is_early_for_a_barrier(void) {
  if (me != pes - 1) sleep(3);
  symmap_barrier_all();
}

static void last_leaves_mpi_open(void) {
  if (me == pes - 1) exit(0);
  end();
  MPI_Barrier(MPI_COMM_WORLD);
}

static void *nest_a_start(void *unused) {
  symmap_init(), symmap_finalize();
  return unused;
}

static void nest_a_start_on_another_thread(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, nest_a_start, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

/* Run it with no device on rank 1. A second try fails as the first does. */
static void fail_to_start_everywhere(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  for (int attempt = 0; attempt < 2; attempt++) REFUSED(symmap_init(), rank == 1 ? SYMMAP_ERROR_OFFLOAD : SYMMAP_ERROR_COLLECTIVE, "has no offload device");
}

static void disable_the_hook(void) { setenv("SYMMAP_DISABLE", "shm,hook", 1); }

/* The heap is on device 0 by now. */
static void allocate_on_another_device(void) { omp_target_alloc(8, 1); }

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(start_mpi), CASE(end_mpi), CASE(start), CASE(end), CASE(use), CASE(clean_up_in_a_handler),
            CASE(end_mpi_in_a_handler), CASE(clean_up_in_a_destructor), CASE(clean_up_in_mpi_finalize),
            CASE(end_beside_a_kernel), CASE(leave_main), CASE(use_on_a_small_stack), CASE(poll_during_a_send),
            CASE(meet_and_then_block), CASE(only_rank_0_starts), CASE(only_rank_0_goes_on), CASE(fail_beside_a_reader),
            CASE(last_waits_in_vain), CASE(last_waits_for_a_late_signal), CASE(last_is_early_for_a_barrier),
            CASE(last_leaves_mpi_open), CASE(allocate_on_another_device), CASE(exit_on_a_signal), CASE(sum_for_ever),
            CASE(use_for_ever), CASE(first_waits_in_a_barrier), CASE(wait_for_a_signal), CASE(exchange_for_ever),
            CASE(check_the_heap_s_segment), CASE(checkpoint_between_calls), CASE(copy_for_ever),
            CASE(nest_a_start_on_another_thread), CASE(fail_to_start_everywhere), CASE(disable_the_hook));
}
