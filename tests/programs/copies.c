/* Which of its copies the address of mapped data means. It builds with clang and with GCC, and has data directives alone, so that
 * it serves on the stand-in GPU too. Throughout, a host's copy counts up from HOST and a device's from DEVICE. */
#include "arrays.h"

/* GCC 12 takes a variable that only a data directive names for unused. */
#pragma GCC diagnostic ignored "-Wunused-variable"

enum { HOST = 1000, DEVICE = 500000, LONG = SYMMAP_TYPE_INT64, SUM = SYMMAP_OP_SUM, MAX = SYMMAP_OP_MAX };

static const char BOTH_CURES[] = "symmap_host_copy(address) or symmap_device_copy(address)";

static int me, pes, next, previous, last;

static void count_from(long *values, size_t count, long first) {
  for (size_t i = 0; i < count; i++) values[i] = first + (long)i;
}

static void set_copies(long *values, size_t count, long on_host, long on_device) {
  count_from(values, count, on_device);
#pragma omp target update to(values[0 : count])
  count_from(values, count, on_host);
}

static int has_copies(long *values, size_t count, long on_host, long on_device) {
  const int host_is_right = counts_up(values, count, on_host);
#pragma omp target update from(values[0 : count])
  const int device_is_right = counts_up(values, count, on_device);
  count_from(values, count, on_host);
  return host_is_right && device_is_right;
}

/* The first long that symmap finds at `address`, as the source of a put, and of an exchange. */
static long value_at(void *address) {
  struct array box = make(SYMMETRIC_MAP, sizeof(long));
  long exchanged;
  symmap_exchange *x = symmap_exchange_create();
  CHECK(symmap_putmem(box.name, address, sizeof(long), me) == 0 && symmap_quiet() == 0);
  CHECK(symmap_exchange_add(x, SYMMAP_SEND, me, 0, address, sizeof(long)) == 0);
  CHECK(symmap_exchange_add(x, SYMMAP_RECEIVE, me, 0, &exchanged, sizeof exchanged) == 0);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
  CHECK(*(long *)fetch(box) == exchanged);
  symmap_exchange_free(x), discard(box);
  return exchanged;
}

static void either_copy_can_be_named(void) {
  for (enum kind kind = SYMMETRIC_MAP; kind < PLAIN; kind += 2) {
    struct array a = make(kind, 900 * sizeof(long)), theirs = counted(SYMMETRIC_MAP, 900, me);
    long *u = (long *)a.host, *host = symmap_host_copy(u), *device = symmap_device_copy(u);
    set_copies(u, 900, HOST, DEVICE);
    CHECK(device == on_device(a) && symmap_device_copy(device) == device && symmap_device_copy(host) == device);
    CHECK(symmap_host_copy(host) == host && symmap_host_copy(device + 7) == host + 7);
    CHECK(value_at(u + 7) == DEVICE + 7 && value_at(device + 7) == DEVICE + 7 && value_at(host + 7) == HOST + 7);

    CHECK(symmap_getmem(host, theirs.name, a.bytes, next) == 0 && has_copies(u, 900, next, DEVICE));
    CHECK(symmap_broadcast(host, a.bytes, 0) == 0 && has_copies(u, 900, 1 % pes, DEVICE));
    CHECK(symmap_allreduce(device, host, 900, LONG, MAX) == 0 && has_copies(u, 900, 1 % pes, 1 % pes));
    REFUSED(symmap_putmem(host, u, 8, next), SYMMAP_ERROR_NOT_SYMMETRIC, "can only be the local side");
    discard(a), discard(theirs);
  }
  long plain = 3;
  CHECK(value_at(symmap_host_copy(&plain)) == 3 && !symmap_host_copy(NULL) && !symmap_device_copy(NULL));
  CHECK(!symmap_device_copy(&plain) && strstr(symmap_last_error(), "has no device copy"));
  uint64_t *word = symmap_signal_alloc(1), old = 1;
  CHECK(symmap_uint64_atomic_swap(word, 5, me, symmap_host_copy(&old)) == 0 && old == 0 && symmap_free(word) == 0);
  struct array block = make(SYMMETRIC_BLOCK, 8);
  CHECK(!symmap_host_copy(block.name) && strstr(symmap_last_error(), "has no copy on the host"));
  discard(block);
}

/* `parameters` has two copies. */
static void broadcast_parameters(long *parameters, size_t count) {
  const size_t bytes = count * sizeof(long);
  set_copies(parameters, count, HOST + me, DEVICE + me);
  REFUSED(symmap_broadcast(parameters, bytes, last), me == last ? SYMMAP_ERROR_ARGUMENT : SYMMAP_ERROR_COLLECTIVE, BOTH_CURES);
  CHECK(has_copies(parameters, count, HOST + me, DEVICE + me));
  CHECK(symmap_broadcast(symmap_host_copy(parameters), bytes, last) == 0);
  CHECK(has_copies(parameters, count, HOST + last, DEVICE + me));
  CHECK(symmap_broadcast(symmap_device_copy(parameters), bytes, 0) == 0);
  CHECK(has_copies(parameters, count, HOST + last, DEVICE));
  /* Only the root's is a source. */
  if (me == last) set_copies(parameters, count, 77, 77);
  CHECK(symmap_broadcast(parameters, bytes, last) == 0 && has_copies(parameters, count, 77, 77));
}

static void a_small_map_that_is_broadcast_is_not_guessed_at(void) {
  for (enum kind kind = SYMMETRIC_MAP; kind < PLAIN; kind += 2) {
    struct array small = make(kind, 4096), large = make(kind, 4096 + 8);
    broadcast_parameters((long *)small.host, 512), broadcast_parameters((long *)small.host + 100, 1);
    long *part = (long *)large.host + 100;
    set_copies(part, 1, HOST + me, DEVICE + me);
    CHECK(symmap_broadcast(part, 8, last) == 0 && has_copies(part, 1, HOST + me, DEVICE + last));
    discard(small), discard(large);
  }
}

static void a_mapped_scalar_is_not_guessed_at(void) {
  struct array small = make(LOCAL_MAP, 64 * sizeof(long)), table = counted(SYMMETRIC_MAP, 1, 0);
  long *u = (long *)small.host, plain[16] = {me, me + 1, me + 2};
  set_copies(u, 3, HOST + me, DEVICE + me);
  REFUSED(symmap_allreduce(u, u, 2, LONG, MAX), SYMMAP_ERROR_ARGUMENT, BOTH_CURES);
  REFUSED(symmap_allgather(plain + 3, u, 8), SYMMAP_ERROR_ARGUMENT, BOTH_CURES);
  REFUSED(symmap_alltoall(plain + 3, u, 4), SYMMAP_ERROR_ARGUMENT, BOTH_CURES);
  REFUSED(symmap_update(table.name, LONG, SUM, &me, (int64_t[]){0}, u, 1), SYMMAP_ERROR_ARGUMENT, BOTH_CURES);
  CHECK(has_copies(u, 3, HOST + me, DEVICE + me) && plain[3] == 0);

  /* Three longs are an array. */
  CHECK(symmap_allreduce(u, u, 3, LONG, MAX) == 0 && has_copies(u, 3, HOST + me, DEVICE + last));
  CHECK(symmap_allreduce(u, plain, 2, LONG, MAX) == 0 && has_copies(u, 2, last, last));
  CHECK(symmap_allreduce(u, u, 1, LONG, SUM) == 0 && has_copies(u, 1, last * pes, last * pes));
  CHECK(symmap_allgather(u, plain, 8) == 0 && has_copies(u, (size_t)pes, 0, 0));
  discard(small), discard(table);
}

static void a_mapped_index_list_is_not_guessed_at(void) {
  enum { COUNT = 2000 };
  struct array indices = make(LOCAL_MAP, COUNT * sizeof(long));
  long *list = (long *)indices.host, *u = counting(2 * COUNT, 0), *got = counting(3 * COUNT, 0);
  symmap_exchange *x = symmap_exchange_create();
  set_copies(list, COUNT, 0, COUNT);
  REFUSED(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, 8, list, COUNT), SYMMAP_ERROR_ARGUMENT, BOTH_CURES);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, 8, symmap_device_copy(list), COUNT) == 0);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, 8, symmap_host_copy(list), COUNT) == 0);
  set_copies(list, COUNT, 5, 5);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, 8, list, COUNT) == 0);
  CHECK(symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, got, 3 * COUNT * sizeof *got) == 0);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
  CHECK(counts_up(got, COUNT, COUNT) && counts_up(got + COUNT, COUNT, 0) && counts_up(got + 2 * COUNT, COUNT, 5));
  symmap_exchange_free(x), discard(indices), free(u), free(got);
}

struct state {
  long before[600], step, after[600];
};

/* Its two arrays are mapped. */
static void use_members(struct state *state) {
  long latest;
  set_copies(state->before, 600, HOST, DEVICE), set_copies(state->after, 600, HOST, DEVICE);
  state->step = 40 + me;
  CHECK(value_at(&state->before[599]) == DEVICE + 599 && value_at(&state->step) == 40 + me && value_at(state->after) == DEVICE);
  CHECK(symmap_allreduce(&latest, &state->step, 1, LONG, MAX) == 0 && latest == 40 + last);
  CHECK(symmap_getmem(&state->step, &state->after[3], 8, next) == 0 && state->step == DEVICE + 3);
  REFUSED(symmap_putmem(&state->step, &latest, 8, next), SYMMAP_ERROR_NOT_MAPPED, "is not mapped");
  symmap_barrier_all();
  set_copies(state->after, 600, HOST, DEVICE + me), state->step = me;
  CHECK(symmap_broadcast(state, sizeof *state, last) == 0);
  CHECK(state->step == last && has_copies(state->after, 600, HOST, DEVICE + last));
}

#ifdef __clang__
#pragma omp declare mapper(arrays : struct state s) map(s.before, s.after)
#endif

static void a_member_that_is_not_mapped_is_the_host_s(void) {
  static struct state state, by_mapper;
#pragma omp target data map(alloc : state.before, state.after)
  use_members(&state);
#ifdef __clang__
#pragma omp target data map(mapper(arrays), alloc : by_mapper)
  use_members(&by_mapper);
#endif
  static struct {
    long *first, count[3], *second;
  } pointers;
  pointers.first = state.before, pointers.second = state.after;
#pragma omp target data map(to : pointers.first, pointers.second, pointers.first[0 : 600], pointers.second[0 : 600])
  {
    pointers.count[1] = 77;
    CHECK(value_at(&pointers.count[1]) == 77);
  }
  /* Its padding is a gap too, whose two copies differ. */
  struct {
    char flag;
    long count;
  } padded;
  memset(&padded, 1 + me, sizeof padded);
#pragma omp target data map(to : padded.flag, padded.count)
  CHECK(symmap_broadcast(&padded, sizeof padded, last) == 0 && padded.flag == pes);
#pragma omp target data map(alloc : state)
  {
    set_copies(&state.step, 1, HOST, DEVICE);
    CHECK(value_at(&state.step) == DEVICE);
  }
}

/* Only a CPU device of clang's has its own copy of a global. */
#ifdef WITH_GLOBAL
long settings[1000];
#pragma omp declare target(settings)
#else
static long settings[1000];
#endif

static void a_global_is_not_guessed_at(void) {
  broadcast_parameters(settings, 1000);
  set_copies(settings, 1, HOST, DEVICE);
  REFUSED(symmap_allreduce(settings, settings, 1, LONG, MAX), SYMMAP_ERROR_ARGUMENT, BOTH_CURES);
  CHECK(symmap_allreduce(settings, &(long){me}, 1, LONG, MAX) == 0 && has_copies(settings, 1, last, last));
}

/* For three devices. */
static void the_default_device_s_copy_counts(void) {
  long *u = counting(600, 0), most[3];
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
  for (int device = 1; device <= 2; device++) {
    count_from(u, 600, device * DEVICE);
#pragma omp target enter data map(to : u[0 : 600]) device(device)
    /* A single copy counts, wherever it is. */
    if (device == 1) CHECK(symmap_allreduce(most, u, 3, LONG, MAX) == 0 && most[0] == DEVICE);
  }
  symmap_scope_end();
  for (int turn = 0; turn < 4; turn++) {
    const int device = 1 + turn % 2;
    omp_set_default_device(device);
    CHECK(symmap_allreduce(most, u, 3, LONG, MAX) == 0 && counts_up(most, 3, device * DEVICE));
    CHECK(symmap_device_copy(u) == on_device((struct array){LOCAL_MAP, 0, (char *)u, (char *)u}));
  }
  omp_set_default_device(0);
  REFUSED(symmap_allreduce(most, u, 3, LONG, MAX), SYMMAP_ERROR_ARGUMENT, "on device 1 and on device 2, and none on the default");
#pragma omp target exit data map(delete : u[0 : 600]) device(1)
  CHECK(value_at(u) == 2 * DEVICE);
}

int main(int argc, char **argv) {
  symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes, last = pes - 1;
  RUN_CASES(argc, argv, CASE(either_copy_can_be_named), CASE(a_small_map_that_is_broadcast_is_not_guessed_at),
            CASE(a_mapped_scalar_is_not_guessed_at), CASE(a_mapped_index_list_is_not_guessed_at),
            CASE(a_member_that_is_not_mapped_is_the_host_s), CASE(a_global_is_not_guessed_at),
            CASE(the_default_device_s_copy_counts));
  return symmap_finalize();
}
