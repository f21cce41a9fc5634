/* Asymmetric maps. With WITH_MPI, symmap runs on MPI. */
#include <mpi.h>
#include <pthread.h>
#include <sys/wait.h>

#include "arrays.h"
#include "dice.h"

static int me, pes, next, previous;

static int is_asymmetric(const void *buffer) {
  symmap_ref ref;
  return symmap_ref_of(buffer, &ref) == 0 && !symmap_is_symmetric(buffer);
}

static void *map_and_unmap(void *seed) {
  uint64_t dice = (uintptr_t)seed;
  for (int i = 0; i < 200; i++) {
    const size_t n = 1 + roll(&dice, 30000);
    long *values = counting(n, i);
#pragma omp target data map(values[0 : n])
    {
      CHECK(is_asymmetric(values));
#pragma omp target map(values[0 : n])
      for (size_t j = 0; j < n; j++) values[j]++;
    }
    CHECK(counts_up(values, n, i + 1));
    free(values);
  }
  return NULL;
}

static void map_with_nowait(int is_reachable) {
  long *values = counting(500, 0);
#pragma omp target enter data map(to : values[0 : 500]) nowait depend(out : values[0])
#pragma omp target map(values[0 : 500]) nowait depend(inout : values[0])
  for (int j = 0; j < 500; j++) values[j]++;
#pragma omp taskwait
  CHECK(is_asymmetric(values) == is_reachable);
#pragma omp target exit data map(from : values[0 : 500]) nowait
#pragma omp taskwait
  CHECK(counts_up(values, 500, 1) && !is_asymmetric(values));
  free(values);
}

/* The other PEs are in MPI's barrier meanwhile, so a map that waited for one would hang. */
static void any_thread_maps_alone(void) {
  if (me == pes - 1) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, map_and_unmap, NULL) == 0);
#pragma omp parallel num_threads(3)
    map_and_unmap((void *)(uintptr_t)(1 + omp_get_thread_num()));
    CHECK(pthread_join(thread, NULL) == 0);
    map_with_nowait(1);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

/* Whichever thread comes first makes the map, and the others may use it before that one's construct has returned. */
static void threads_share_a_map(void) {
  static long shared[512];
  struct array seven = counted(ASYMMETRIC_MAP, 1, 7);
  symmap_ref source;
  symmap_ref_of(seven.name, &source);
#pragma omp parallel num_threads(3)
  for (int i = 0, last = 511 - omp_get_thread_num(); i < 150000; i++) {
    symmap_ref ref;
    long word = 0;
#pragma omp target enter data map(alloc : shared)
    if (i % 2) CHECK(symmap_ref_of(shared, &ref) == 0 && symmap_ref_get(&word, &ref, 8 * (size_t)last, 8) == 0);
    else CHECK(symmap_ref_get(shared + last, &source, 0, 8) == 0 && shared[last] == 0);
#pragma omp target exit data map(release : shared)
  }
  discard(seven);
}

static void a_scope_follows_its_nowait_maps(void) {
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL), map_with_nowait(0), symmap_scope_end();
  symmap_set_default_scope(SYMMAP_SCOPE_SYMMETRIC);
  symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC), map_with_nowait(1), symmap_scope_end();
  map_with_nowait(0);
  symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC);
}

static void symmetric_maps_between_them_still_pair(void) {
  enum { EACH = 12 };
  uint64_t dice = (uint64_t)me;
  struct array shared[EACH], own[EACH] = {0};
  for (int i = 0; i < EACH; i++) {
    for (size_t times = roll(&dice, 4); times > 0; times--) {
      struct array *a = &own[roll(&dice, EACH)];
      if (a->host) discard(*a);
      *a = counted(ASYMMETRIC_MAP, 1 + roll(&dice, 100000), me);
    }
    /* Together these pass the frontier that a heap starts with. */
    shared[i] = make(SYMMETRIC_MAP, 4 << 20);
    const long word = 100 * i + me;
    symmap_putmem(shared[i].name + shared[i].bytes - 8, &word, 8, next);
  }
  symmap_barrier_all();
  for (int i = 0; i < EACH; i++) {
    CHECK(*(long *)(fetch(shared[i]) + shared[i].bytes - 8) == 100 * i + previous);
    if (own[i].host) CHECK(counts_up((long *)fetch(own[i]), own[i].bytes / 8, me));
    if (own[i].host) discard(own[i]);
    discard(shared[i]);
  }
}

static void structs_and_blocks_are_asymmetric_too(void) {
  struct {
    char skipped[5], first, rest[90];
    long *data;
  } s = {.first = 7, .data = counting(9, 3)};
  long word = 0;
  symmap_ref ref;
#pragma omp target data map(to : s.first, s.rest, s.data[0 : 9])
  {
    CHECK(symmap_ref_of(&s.first, &ref) == 0 && symmap_ref_get(&word, &ref, 0, 1) == 0 && word == 7);
    CHECK(symmap_ref_of(s.data, &ref) == 0 && symmap_ref_get(&word, &ref, 64, 8) == 0 && word == 11);
  }
  void *block = omp_target_alloc(100 + (size_t)me, omp_get_default_device());
  CHECK(is_asymmetric(block));
  omp_target_free(block, omp_get_default_device());
  CHECK(!is_asymmetric(block));
  free(s.data);
}

static void only_a_reference_names_a_peer_s_buffer(void) {
  struct array a = counted(ASYMMETRIC_MAP, 4, 0), shared = counted(SYMMETRIC_MAP, 4, 0);
  size_t bytes;
  const char *cure = "asymmetric scope. Reach it by a reference";
  REFUSED(symmap_putmem(a.name, shared.name, 8, next), SYMMAP_ERROR_NOT_SYMMETRIC, cure);
  REFUSED(symmap_uint64_atomic_add((uint64_t *)a.name, 1, next), SYMMAP_ERROR_NOT_SYMMETRIC, cure);
  REFUSED(symmap_size_on(a.name, next, &bytes), SYMMAP_ERROR_NOT_SYMMETRIC, cure);
  CHECK(!symmap_ptr(a.name, next) && !symmap_at(a.name, 0));
  symmap_barrier_all();
  /* As the local side, it is its device copy, and is checked. */
  CHECK(symmap_getmem(a.name, shared.name + 8, 8, next) == 0 && *(long *)fetch(a) == 1);
  REFUSED(symmap_getmem(a.name + 8, shared.name, 32, next), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 32 bytes");
  REFUSED(symmap_set_default_scope(4), SYMMAP_ERROR_ARGUMENT, "SYMMAP_SCOPE_");
  symmap_barrier_all(), discard(a), discard(shared);
}

static void pass_on(struct array in, struct array out, size_t bytes) {
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, out.name, bytes);
  symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, in.name, bytes);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
  CHECK(counts_up((long *)fetch(in), bytes / 8, previous));
  symmap_exchange_free(x);
}

/* On a node, in a new job. Staging memory would be symmetric, and twice the piece. */
static void an_exchange_copies_straight_across(void) {
  struct array in = counted(ASYMMETRIC_MAP, 1 << 18, -1), out = counted(ASYMMETRIC_MAP, 1 << 18, me);
  symmap_stats stats;
  pass_on(in, out, in.bytes);
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0 && stats.high_water_bytes < in.bytes / 16);
  discard(in), discard(out);
}

/* With a heap of 4 MiB. */
static void a_map_with_no_room_is_local(void) {
  enum { MIB = 1 << 20 };
  struct array all[6];
  symmap_ref ref;
  for (int i = 0; i < 6; i++) all[i] = counted(ASYMMETRIC_MAP, MIB / 8, me);
  CHECK(is_asymmetric(all[2].name));
  REFUSED(symmap_ref_of(all[3].name, &ref), SYMMAP_ERROR_NOT_SYMMETRIC, "the heap had no room when it was mapped");
  pass_on(all[4], all[5], 20000);

  /* One PE's buffers are in the way of all. */
  for (int i = 0; i < 6 && me != 0; i++) discard(all[i]);
  CHECK(!shmem_partition_malloc(2 * MIB, 0) && strstr(symmap_last_error(), "beside the asymmetric buffers of PE 0"));
  CHECK(strstr(symmap_last_error(), "Raise SYMMAP_HEAP_SIZE to at least 5M"));
  for (int i = 0; i < 6 && me == 0; i++) discard(all[i]);

  /* Each kind gets the room that the other has given up. */
  void *whole = shmem_partition_malloc(4 * MIB, 0);
  CHECK(whole);
  shmem_partition_free(whole, 0), symmap_barrier_all();
  struct array large = make(ASYMMETRIC_MAP, 3 * MIB);
  CHECK(is_asymmetric(large.name));
  discard(large);

  /* A hole is taken though the top looks like the better fit. */
  struct array hole = make(SYMMETRIC_MAP, 2 * MIB + MIB / 2), plug = make(SYMMETRIC_MAP, 8);
  discard(hole), symmap_barrier_all();
  struct array top = make(ASYMMETRIC_MAP, MIB);
  CHECK(is_asymmetric(top.name));
  discard(make(SYMMETRIC_MAP, MIB)), discard(top), discard(plug);
}

static void a_forked_child_has_its_own_copy(void) {
  struct array low = counted(SYMMETRIC_MAP, 10, 1), high = counted(ASYMMETRIC_MAP, 10, 2);
  long *a = on_device(low), *b = on_device(high);
  int status;
  const pid_t child = fork();
  if (child == 0) {
    CHECK(counts_up(a, 10, 1) && counts_up(b, 10, 2));
    *a = *b = 0;
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  CHECK(counts_up((long *)fetch(low), 10, 1) && counts_up((long *)fetch(high), 10, 2));
  discard(low), discard(high);
}

static void the_variable_wins(void) {
  long word = 0;
#pragma omp target data map(word)
  CHECK(symmap_is_symmetric(&word));
}

int main(int argc, char **argv) {
  symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC);
  int level;
#ifdef WITH_MPI
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level), symmap_init();
#else
  symmap_init(), MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
#endif
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  RUN_CASES(argc, argv, CASE(any_thread_maps_alone), CASE(threads_share_a_map), CASE(a_scope_follows_its_nowait_maps),
            CASE(symmetric_maps_between_them_still_pair), CASE(structs_and_blocks_are_asymmetric_too),
            CASE(only_a_reference_names_a_peer_s_buffer), CASE(an_exchange_copies_straight_across),
            CASE(a_map_with_no_room_is_local), CASE(a_forked_child_has_its_own_copy), CASE(the_variable_wins));

  /* A map outlasts the finalize, and a later one is local. */
  struct array kept = counted(ASYMMETRIC_MAP, 3000, me);
  CHECK(symmap_finalize() == 0);
  MPI_Finalize();
  struct array late = counted(ASYMMETRIC_MAP, 3000, 5);
  CHECK(counts_up((long *)fetch(kept), 3000, me) && counts_up((long *)fetch(late), 3000, 5));
  discard(kept), discard(late);
}
