/* References. With WITH_MPI, symmap runs on MPI. There are data directives alone, so it serves on the stand-in GPU too. */
#include <mpi.h>
#include <pthread.h>

#include "arrays.h"
#include "dice.h"

static int me, pes, next, previous;

static symmap_ref ref_of(const void *buffer) {
  symmap_ref ref;
  CHECK(symmap_ref_of(buffer, &ref) == 0);
  return ref;
}

/* Gives the next PE's reference for this PE's. It is no meeting of symmap's. */
static symmap_ref by_mpi(symmap_ref ref) {
  MPI_Sendrecv_replace(&ref, sizeof ref, MPI_BYTE, previous, 0, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return ref;
}

static symmap_ref by_put(symmap_ref ref) {
  symmap_ref *box = (symmap_ref *)symmap_signal_alloc(4);
  symmap_putmem(box, &ref, sizeof ref, previous), symmap_barrier_all();
  ref = *box;
  symmap_free(box);
  return ref;
}

static symmap_ref by_allgather(symmap_ref ref) {
  symmap_ref all[pes];
  CHECK(symmap_allgather(all, &ref, sizeof ref) == 0);
  return all[next];
}

static void they_travel_by_any_means(void) {
  symmap_ref (*const means[])(symmap_ref) = {by_mpi, by_put, by_allgather};
  for (int kind = 0; kind < LOCAL_MAP; kind++) {
    for (size_t way = 0, count = 5; way < 3; way++, count *= 90) {
      /* The next PE's is longer than this one, or else much shorter. */
      struct array own = counted(kind, count + (size_t)me, 1000 * me), side = counted(ASYMMETRIC_MAP, count + (size_t)pes, -9);
      const symmap_ref ref = means[way](ref_of(own.name + 8));
      const size_t theirs = count + (size_t)next - 1;
      CHECK(symmap_ref_get(side.name, &ref, 0, 8 * theirs) == 0 && counts_up((long *)fetch(side), theirs, 1000 * next + 1));
      long *words = counting(count - 2, 70 * me);
      CHECK(symmap_ref_put(&ref, 8, words, 8 * (count - 2)) == 0);
      REFUSED(symmap_ref_put(&ref, 8 * theirs - 7, words, 8), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end of the reference's");
      symmap_barrier_all();
      words = memcpy(realloc(words, own.bytes), fetch(own), own.bytes);
      CHECK(counts_up(words, 2, 1000 * me) && counts_up(words + 2, count - 2, 70 * previous));
      CHECK(counts_up(words + count, (size_t)me, 1000 * me + (long)count));
      free(words), discard(own), discard(side);
    }
  }
}

static void a_signal_follows_a_put(void) {
  uint64_t *flags = symmap_signal_alloc(2), word = 0;
  struct array own = counted(ASYMMETRIC_MAP, 1 << 16, -1);
  const symmap_ref ref = by_allgather(ref_of(own.name)), to_flag = by_allgather(ref_of(flags + 1));
  long *words = counting(1 << 16, me);
  symmap_ref_put(&ref, 0, words, own.bytes);
  symmap_putmem_signal(NULL, NULL, 0, flags, 1, SYMMAP_SIGNAL_SET, next);
  symmap_signal_wait_until(flags, SYMMAP_CMP_EQ, 1, NULL);
  CHECK(counts_up((long *)fetch(own), 1 << 16, previous));
  CHECK(symmap_ref_put(&to_flag, 0, words + 5, 8) == 0 && symmap_quiet() == 0);
  CHECK(symmap_ref_get(&word, &to_flag, 0, 8) == 0 && word == (uint64_t)me + 5);
  symmap_barrier_all(), symmap_free(flags), discard(own), free(words);
}

static void a_bad_one_writes_nothing(void) {
  struct array own = counted(ASYMMETRIC_MAP, 4096, 0), local = make(LOCAL_MAP, 8), small = make(ASYMMETRIC_MAP, 8);
  symmap_ref good = by_allgather(ref_of(own.name)), ref = {{0}};
  long word = -1;
  uint64_t dice = 1;
  REFUSED(symmap_ref_put(&ref, 0, &word, 8), SYMMAP_ERROR_ARGUMENT, "all zeros");
  REFUSED(symmap_ref_get(&word, &ref, 0, 8), SYMMAP_ERROR_ARGUMENT, "all zeros");
  REFUSED(symmap_ref_put(NULL, 0, &word, 8), SYMMAP_ERROR_ARGUMENT, "`ref` is null");
  for (int i = 0; i < 1000; i++) {
    for (size_t byte = 0; byte < sizeof ref; byte++) ((char *)&ref)[byte] = (char)roll(&dice, 256);
    REFUSED(symmap_ref_put(&ref, 0, &word, 8), SYMMAP_ERROR_ARGUMENT, "not one that symmap_ref_of has made");
  }
  CHECK(symmap_ref_get(&word, &good, 8, 8) == 0 && word == 1);
  for (int bit = 0; bit < 256; bit++) {
    ref = good, ref.opaque[bit / 64] ^= (uint64_t)1 << bit % 64;
    CHECK(symmap_ref_put(&ref, 0, &dice, 8) < 0 && symmap_ref_get(&word, &ref, 0, 8) < 0 && word == 1);
  }
  REFUSED(symmap_ref_put(&good, own.bytes, &word, 1), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 32768 bytes on PE");
  REFUSED(symmap_ref_put(&good, (size_t)-8, &word, 8), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
  REFUSED(symmap_ref_put(&good, 0, small.name, 16), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 8 bytes");
  REFUSED(symmap_ref_put(&good, 0, NULL, 8), SYMMAP_ERROR_ARGUMENT, "null");
  CHECK(symmap_ref_put(&good, own.bytes, NULL, 0) == 0);

  ref = good;
  REFUSED(symmap_ref_of(local.name, &ref), SYMMAP_ERROR_NOT_SYMMETRIC, "in a local scope");
  REFUSED(symmap_ref_of(&word, &ref), SYMMAP_ERROR_NOT_MAPPED, "asymmetric scope");
  REFUSED(symmap_ref_of(NULL, &ref), SYMMAP_ERROR_ARGUMENT, "null");
  REFUSED(symmap_ref_of(own.name, NULL), SYMMAP_ERROR_ARGUMENT, "`ref` is null");
  CHECK(memcmp(&ref, &good, sizeof ref) == 0);
  symmap_barrier_all();
  CHECK(counts_up((long *)fetch(own), 4096, 0));
  discard(own), discard(local), discard(small);
}

static void a_stale_one_fails_after_a_barrier(void) {
  for (int trial = 0; trial < 2 * LOCAL_MAP; trial++) {
    struct array old = counted(trial / 2, 700, 0);
    const symmap_ref ref = by_allgather(ref_of(old.name));
    const void *place = on_device(old);
    long word = -1;
    if (trial % 2) CHECK(symmap_ref_put(&ref, 0, &word, 8) == 0);
    symmap_barrier_all(), discard(old), symmap_barrier_all();
    struct array new = counted(old.kind, 700, 5);
    const symmap_ref fresh = by_allgather(ref_of(new.name));
    CHECK(on_device(new) == place);
    REFUSED(symmap_ref_put(&ref, 0, &word, 8), SYMMAP_ERROR_FREED, "the reference is stale");
    REFUSED(symmap_ref_get(&word, &ref, 0, 8), SYMMAP_ERROR_FREED, "has unmapped or freed its buffer");
    CHECK(word == -1 && symmap_ref_get(&word, &fresh, 0, 8) == 0 && word == 5);
    symmap_barrier_all();
    CHECK(counts_up((long *)fetch(new), 700, 5));
    discard(new), symmap_barrier_all();
  }
}

/* Each PE has used the next one's reference, so between nodes it would not ask again. */
static void a_stale_one_fails_after_any_collective_call(void) {
  struct array table = counted(SYMMETRIC_MAP, 3, 0);
  for (int call = 0; call < 7; call++) {
    struct array old = counted(ASYMMETRIC_MAP, 700, 0);
    const symmap_ref ref = by_mpi(ref_of(old.name));
    symmap_exchange *x = symmap_exchange_create();
    long words[pes], word = me;
    memset(words, 0, sizeof words);
    CHECK(symmap_ref_put(&ref, 0, &word, 8) == 0 && symmap_barrier_all() == 0);
    if (me == pes - 1) discard(old);
    if (call == 0) CHECK(symmap_allreduce(&word, &word, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX) == 0 && word == pes - 1);
    if (call == 1) CHECK(symmap_broadcast(&word, 8, 0) == 0 && word == 0);
    if (call == 2) CHECK(symmap_allgather(words, &word, 8) == 0 && counts_up(words, (size_t)pes, 0));
    if (call == 3) CHECK(symmap_alltoall(words, words, 8) == 0);
    if (call == 4) CHECK(symmap_update(table.name, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, NULL, NULL, NULL, 0) == 0);
    if (call == 5) CHECK(symmap_exchange_commit(x) == 0);
    if (call == 6) CHECK(symmap_free(symmap_signal_alloc(1)) == 0);
    if (next == pes - 1) REFUSED(symmap_ref_put(&ref, 8, &word, 8), SYMMAP_ERROR_FREED, "the reference is stale");
    else CHECK(symmap_ref_put(&ref, 8, &word, 8) == 0);
    symmap_barrier_all(), symmap_exchange_free(x);
    if (me != pes - 1) discard(old);
  }
  discard(table);
}

/* The PEs never meet in symmap, and a small heap must serve again and again. Each puts through all its old references. */
static void a_stale_one_never_reaches_another_buffer(void) {
  enum { COUNT = 20000, OLD = 4, STEPS = 150 };
  symmap_ref refs[OLD] = {0};
  long *words = counting(COUNT, 7), word = -1;
  for (int step = 0; step < STEPS; step++) {
    struct array own = counted(ASYMMETRIC_MAP, COUNT, step);
    const symmap_ref ref = by_mpi(ref_of(own.name));
    for (int i = 0; i < OLD; i++) symmap_ref_put(&refs[i], 0, words, own.bytes);
    CHECK(symmap_ref_get(&word, &ref, 0, 8) == 0 && word == step && symmap_quiet() == 0);
    refs[step % OLD] = ref;
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(counts_up((long *)fetch(own), COUNT, step));
    discard(own);
  }
  free(words);
}

static symmap_ref racing;
static int has_begun;

static void *put_until_refused(void *words) {
  while (symmap_ref_put(&racing, 0, words, 1 << 20) == 0) __atomic_store_n(&has_begun, 1, __ATOMIC_RELEASE);
  CHECK(strstr(symmap_last_error(), "stale"));
  return NULL;
}

/* On a node. A thread of the previous PE is in the middle of a long put when the buffer goes, and a new one is mapped. */
static void an_unmap_may_race_with_a_put(void) {
  long *words = counting(1 << 17, -5);
  for (int step = 0; step < 300; step++) {
    struct array old = make(ASYMMETRIC_MAP, 1 << 20);
    pthread_t thread;
    racing = by_mpi(ref_of(old.name)), has_begun = 0;
    CHECK(pthread_create(&thread, NULL, put_until_refused, words) == 0);
    while (!__atomic_load_n(&has_begun, __ATOMIC_ACQUIRE)) usleep(20);
    MPI_Barrier(MPI_COMM_WORLD), discard(old);
    struct array new = counted(ASYMMETRIC_MAP, 1 << 17, step);
    CHECK(pthread_join(thread, NULL) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(counts_up((long *)fetch(new), 1 << 17, step));
    discard(new);
  }
  free(words);
}

static void there_may_be_many(void) {
  enum { MANY = 300 };
  struct array own[MANY];
  symmap_ref refs[MANY];
  for (int i = 0; i < MANY; i++) own[i] = make(ASYMMETRIC_MAP, 16), refs[i] = ref_of(own[i].name);
  MPI_Sendrecv_replace(refs, sizeof refs, MPI_BYTE, previous, 0, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (long i = 0; i < 2 * MANY; i++) CHECK(symmap_ref_put(&refs[i % MANY], 8 * (size_t)(i / MANY), &i, 8) == 0);
  symmap_barrier_all();
  for (int i = 0; i < MANY; i++) {
    const long *words = (long *)fetch(own[i]);
    CHECK(words[0] == i && words[1] == MANY + i);
    discard(own[i]);
  }
}

/* On a node, or under SYMMAP_STRICT. */
static void a_stale_one_fails_at_once(void) {
  struct array own = make(ASYMMETRIC_MAP, 8);
  const symmap_ref ref = by_mpi(ref_of(own.name));
  CHECK(symmap_ref_put(&ref, 0, &ref, 8) == 0);
  MPI_Barrier(MPI_COMM_WORLD), discard(own), MPI_Barrier(MPI_COMM_WORLD);
  REFUSED(symmap_ref_put(&ref, 0, &ref, 8), SYMMAP_ERROR_FREED, "stale");
}

/* With no size set. */
static void their_number_has_a_limit(void) {
  enum { LIMIT = 1 << 17 };
  static void *blocks[LIMIT + 1];
  symmap_ref ref;
  symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC);
  for (int i = 0; i <= LIMIT; i++) blocks[i] = omp_target_alloc(1, 0);
  symmap_scope_end();
  for (int i = 0; i < LIMIT; i++) ref_of(blocks[i]);
  REFUSED(symmap_ref_of(blocks[LIMIT], &ref), SYMMAP_ERROR_UNSUPPORTED, "131072 buffers of this PE have references");
  omp_target_free(blocks[9], 0);
  ref_of(blocks[LIMIT]);
}

/* On a GPU, before any symmetric buffer has put the heap there. */
static void an_early_map_is_local(void) {
  struct array early = counted(ASYMMETRIC_MAP, 8, 3);
  symmap_ref ref;
  REFUSED(symmap_ref_of(early.name, &ref), SYMMAP_ERROR_NOT_SYMMETRIC, "make one symmetric buffer there first");
  CHECK(counts_up((long *)fetch(early), 8, 3));
  discard(early), discard(make(SYMMETRIC_MAP, 1));
}

int main(int argc, char **argv) {
  int level;
#ifdef WITH_MPI
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level), symmap_init();
#else
  symmap_init(), MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
#endif
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  RUN_CASES(argc, argv, CASE(they_travel_by_any_means), CASE(a_signal_follows_a_put), CASE(a_bad_one_writes_nothing),
            CASE(a_stale_one_fails_after_a_barrier), CASE(a_stale_one_fails_after_any_collective_call),
            CASE(a_stale_one_never_reaches_another_buffer),
            CASE(an_unmap_may_race_with_a_put), CASE(there_may_be_many), CASE(a_stale_one_fails_at_once),
            CASE(their_number_has_a_limit), CASE(an_early_map_is_local));
  CHECK(symmap_finalize() == 0);
  MPI_Finalize();
}
