/* Collective calls on data, batched updates, typed atomics and the waits for several signals. With WITH_MPI, symmap runs on MPI. */
#include <fenv.h>
#include <math.h>
#include <mpi.h>

#include "arrays.h"
#include "dice.h"

static int me, pes, on_gpu;

static size_t size_of(int type) { return type == SYMMAP_TYPE_INT32 || type == SYMMAP_TYPE_FLOAT ? 4 : 8; }
static int last_op(int type) { return type >= SYMMAP_TYPE_FLOAT ? SYMMAP_OP_MAX : SYMMAP_OP_XOR; }

#define EACH_OPERATOR \
  for (int type = SYMMAP_TYPE_INT32; type <= SYMMAP_TYPE_DOUBLE; type++) \
    for (int op = SYMMAP_OP_SUM; op <= last_op(type); op++)

/* The model works on small whole numbers, which every type holds exactly. */
static long number(int pe, size_t i) { return (long)((((size_t)pe + 1) * 7919 + i * 104729) % 2001) - 1000; }

static long combine(int type, int op, long a, long b) {
  int is_less = type == SYMMAP_TYPE_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
  return (long[]){a + b, is_less ? a : b, is_less ? b : a, a & b, a | b, a ^ b}[op - SYMMAP_OP_SUM];
}

static void store(void *array, int type, size_t i, long value) {
  if (type == SYMMAP_TYPE_INT32) ((int32_t *)array)[i] = (int32_t)value;
  else if (type == SYMMAP_TYPE_FLOAT) ((float *)array)[i] = (float)value;
  else if (type == SYMMAP_TYPE_DOUBLE) ((double *)array)[i] = (double)value;
  else ((int64_t *)array)[i] = value;
}

static int holds(const void *array, int type, size_t i, long value) {
  uint64_t word;
  store(&word, type, 0, value);
  return memcmp((const char *)array + i * size_of(type), &word, size_of(type)) == 0;
}

/* What to pass for an array whose host's copy is stale. Of a few bytes, symmap wants to be told which copy is meant. */
static char *named(struct array a) {
  /* With no hook, nothing tells an address of the host-offload device from the host's. */
  if (getenv("NO_HOOK") && a.name != a.host) return a.name;
  return a.kind != PLAIN && a.bytes <= 4096 ? symmap_device_copy(a.name) : a.name;
}

static void reduce(int type, int op, size_t count, int variant) {
  struct array source = make(variant % KINDS, count * size_of(type));
  struct array dest = variant % 3 ? make((variant + 2) % KINDS, source.bytes) : source;
  for (size_t i = 0; i < count; i++) store(source.host, type, i, number(me, i));
  publish(source);
  symmap_allreduce(dest.name, count * size_of(type) > 16 ? source.name : named(source), count, type, op);
  fetch(dest);
  for (size_t i = 0; i < count; i++) {
    long expected = number(0, i);
    for (int pe = 1; pe < pes; pe++) expected = combine(type, op, expected, number(pe, i));
    CHECK(holds(dest.host, type, i, expected));
  }
  if (dest.name != source.name) discard(dest);
  discard(source);
}

static void allreduce(void) {
  int variant = 0;
  EACH_OPERATOR reduce(type, op, 3, variant++), reduce(type, op, 1017, variant++);
  for (int i = 0; i < 6; i++) reduce(SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM, (size_t[]){0, 1, 508, 509, 65537, 150001}[i], variant++);
}

/* These sums round differently in each order. */
static void a_sum_has_the_same_bits_everywhere(void) {
  for (size_t count = 1; count < 3000; count *= 50) {
    double *sums = calloc(count * (size_t)(pes + 1), sizeof *sums), *all = sums + count;
    for (size_t i = 0; i < count; i++) sums[i] = sin(1.0 + me + (double)i) * pow(3, me % 9);
    symmap_allreduce(sums, sums, count, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
    symmap_allgather(all, sums, count * sizeof *sums);
    for (int pe = 0; pe < pes; pe++) CHECK(memcmp(all + (size_t)pe * count, sums, count * sizeof *sums) == 0);
    if (me == 0) printf("a sum is %a\n", sums[count - 1]);
    free(sums);
  }
}

static void fill(char *bytes, size_t count, int from, int to) {
  for (size_t i = 0; i < count; i++) bytes[i] = (char)(number(from * 64 + to, i) >> 2);
}

static int is_from(const char *bytes, size_t count, int from, int to) {
  for (size_t i = 0; i < count; i++)
    if (bytes[i] != (char)(number(from * 64 + to, i) >> 2)) return 0;
  return 1;
}

static void broadcast_gather_and_all_to_all(void) {
  const size_t sizes[] = {0, 3, 100, 1500, 4064, 4065, 65536, 140001};
  for (int variant = 0; variant < 16; variant++) {
    size_t bytes = sizes[variant / 2], all = bytes * (size_t)pes;
    int root = variant % pes, in_place = variant % 2;
    struct array dest = make(variant % KINDS, all), source = in_place ? dest : make((variant + 1) % KINDS, all);

    fill(dest.host, bytes, me, 0), publish(dest);
    symmap_broadcast(named(dest), bytes, root);
    CHECK(is_from(fetch(dest), bytes, root, 0));

    fill(source.host + me * bytes, bytes, me, 1), publish(source);
    symmap_allgather(dest.name, (bytes > 16 ? source.name : named(source)) + me * bytes, bytes);
    fetch(dest);
    for (int pe = 0; pe < pes; pe++) CHECK(is_from(dest.host + pe * bytes, bytes, pe, 1));

    for (int pe = 0; pe < pes; pe++) fill(source.host + pe * bytes, bytes, me, pe);
    publish(source);
    symmap_alltoall(dest.name, all > 16 ? source.name : named(source), bytes);
    fetch(dest);
    for (int pe = 0; pe < pes; pe++) CHECK(is_from(dest.host + pe * bytes, bytes, pe, me));
    if (!in_place) discard(source);
    discard(dest);
  }
}

/* PE 1 has no updates. With `owner`, all are for that PE. */
static void update_with(int type, int op, size_t most, int owner, int variant) {
  size_t length = 50 + 7 * (size_t)me, count = 0;
  struct array table = make(variant % LOCAL_BLOCK, length * size_of(type)), values = make((variant + 3) % KINDS, most * size_of(type));
  long *expected = counting(length, 0);
  int *owners = calloc(most + 1, sizeof *owners);
  int64_t *indices = calloc(most + 1, sizeof *indices);
  for (size_t i = 0; i < length; i++) store(table.host, type, i, (long)i);
  for (int pe = 0; pe < pes; pe++) {
    uint64_t dice = (uint64_t)(pe + 100 * variant);
    for (size_t i = 0; i < (pe == 1 ? 0 : most); i++) {
      int to = owner >= 0 ? owner : (int)roll(&dice, (size_t)pes);
      size_t index = roll(&dice, 50 + 7 * (size_t)to);
      if (to == me) expected[index] = combine(type, op, expected[index], number(pe, i));
      if (pe == me) owners[count] = to, indices[count] = (int64_t)index, store(values.host, type, count++, number(pe, i));
    }
  }
  publish(table), publish(values);
  symmap_update(table.name, type, op, count ? owners : NULL, indices, values.name, count);
  fetch(table);
  for (size_t i = 0; i < length; i++) CHECK(holds(table.host, type, i, expected[i]));
  discard(table), discard(values), free(expected), free(owners), free(indices);
}

static void update(void) {
  int variant = 0;
  EACH_OPERATOR update_with(type, op, 200, -1, variant++);
  for (int i = 0; i < 4; i++) update_with(SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, (size_t[]){0, 4096, 8193, 30000}[i], i < 3 ? pes - 1 : -1, variant++);
}

static void a_table_may_be_empty(void) {
  const size_t length = me == pes - 1 ? 3 : 0;
  long *room = counting(3, 0), *table = me % 2 || length ? room : NULL;
  symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC);
#pragma omp target data map(table[0 : length])
  {
    symmap_update(table, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, (int[]){pes - 1}, (int64_t[]){2}, (long[]){10}, 1);
    symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
    if (pes > 1)
      REFUSED(symmap_update(table, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, (int[]){0}, (int64_t[]){0}, (long[]){10}, 1), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end of the table");
    symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  }
  symmap_scope_end();
  symmap_update(room, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, NULL, NULL, NULL, 0);
  CHECK(room[0] == 0 && room[2] == (length ? 2 + 10 * pes : 2));
  free(room);
}

/* A program that traps invalid operations would die of any flag that this finds. The first PE has the NaNs. */
static void a_nan_raises_nothing(void) {
  for (int type = SYMMAP_TYPE_FLOAT; type <= SYMMAP_TYPE_DOUBLE; type++)
    for (int op = SYMMAP_OP_MIN; op <= SYMMAP_OP_MAX; op++)
      for (size_t count = 1; count < 100000; count *= 300) {
        /* A table of more than 16 bytes is no scalar. */
        struct array a = make(SYMMETRIC_MAP, (count + 4) * size_of(type));
        union { float narrow; double wide; } not_a_number;
        if (type == SYMMAP_TYPE_FLOAT) not_a_number.narrow = NAN;
        else not_a_number.wide = NAN;
        for (size_t i = 0; i < count; i++) store(a.host, type, i, 4);
        for (size_t i = 0; i < count && me == 0 && pes > 1; i++) memcpy(a.host + i * size_of(type), &not_a_number, size_of(type));
        publish(a), feclearexcept(FE_INVALID);
        symmap_allreduce(named(a), named(a), count, type, op);
        CHECK(!fetestexcept(FE_INVALID));
        symmap_update(a.host, type, op, (int[]){0}, (int64_t[]){0}, &not_a_number, 1);
        if (!on_gpu && !getenv("NO_HOOK")) symmap_atomic(a.name, type, op, &not_a_number, me, NULL), symmap_quiet();
        /* The stand-in runs the update's kernel on this thread. */
        CHECK((on_gpu || !fetestexcept(FE_INVALID)) && holds(fetch(a), type, 0, 4) && holds(a.host, type, count - 1, 4));
        discard(a);
      }
}

static void typed_atomics(void) {
  if (on_gpu) return;
  struct array cells = make(SYMMETRIC_MAP, 24);
  EACH_OPERATOR {
    uint64_t value, old;
    long expected = 5;
    for (size_t i = 0; i < 3; i++) store(cells.host, type, i, 5);
    publish(cells), symmap_barrier_all();
    for (size_t i = 0; i < 4; i++) {
      store(&value, type, 0, number(me, i));
      symmap_atomic(cells.name + size_of(type), type, op, &value, pes - 1, i % 2 ? &old : NULL);
      for (int pe = 0; pe < pes; pe++) expected = combine(type, op, expected, number(pe, i));
    }
    symmap_barrier_all();
    CHECK(me != 0 || (symmap_atomic(cells.name + size_of(type), type, op, &value, pes - 1, &old) == 0 && holds(&old, type, 0, expected)));
    symmap_barrier_all();
    CHECK(holds(fetch(cells), type, 0, 5) && holds(cells.host, type, 2, 5));
  }
  discard(cells);
}

static void signals(void) {
  uint64_t *words = symmap_signal_alloc(4);
  size_t which;
  int is_there;
  CHECK(symmap_signal_test(words + 1, SYMMAP_CMP_GT, 0, &is_there) == 0 && !is_there);
  symmap_barrier_all();
  symmap_putmem_signal(NULL, NULL, 0, words + 1, 3, SYMMAP_SIGNAL_SET, (me + 1) % pes);
  while (!is_there) symmap_signal_test(words + 1, SYMMAP_CMP_EQ, 3, &is_there);
  symmap_putmem_signal(NULL, NULL, 0, words + 2, 9, SYMMAP_SIGNAL_SET, (me + 1) % pes);
  CHECK(symmap_signal_wait_any(words, 4, SYMMAP_CMP_GE, 5, &which) == 0 && which == 2);
  CHECK(symmap_signal_wait_any(words, 4, SYMMAP_CMP_NE, 0, &which) == 0 && which == 1);
  symmap_barrier_all(), symmap_free(words);
}

/* Only the last PE is wrong. */
#define REFUSED_FOR_ALL(call, code, text) REFUSED(call, is_odd ? code : SYMMAP_ERROR_COLLECTIVE, text)

static void mistakes(void) {
  enum { LONG = SYMMAP_TYPE_INT64, SUM = SYMMAP_OP_SUM };
  struct array a = counted(SYMMETRIC_MAP, 2000, 0);
  long *u = (long *)a.name, plain[2] = {7, 7};
  int is_odd = me == pes - 1, owners[2] = {0, pes - 1};
  size_t which;
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED_FOR_ALL(symmap_allreduce(u, u, 1, is_odd ? SUM : LONG, SUM), SYMMAP_ERROR_ARGUMENT, "21 is not a type");
  REFUSED_FOR_ALL(symmap_allreduce(u, u, 1, LONG, is_odd ? 0 : SUM), SYMMAP_ERROR_ARGUMENT, "0 is not an operator");
  REFUSED(symmap_allreduce(u, u, 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_XOR), SYMMAP_ERROR_ARGUMENT, "there is no xor of double");
  REFUSED_FOR_ALL(symmap_allreduce(u + 1999 * is_odd, u + 1999 * is_odd, 2, LONG, SUM), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end of `host");
  REFUSED_FOR_ALL(symmap_allreduce(u + is_odd, u, 2, LONG, SUM), SYMMAP_ERROR_ARGUMENT, "`dest` and `source` overlap");
  REFUSED(symmap_allreduce(u, u, (size_t)-1, LONG, SUM), SYMMAP_ERROR_OVERFLOW, "negative count");
  REFUSED(symmap_broadcast(u, 8, pes), SYMMAP_ERROR_NO_SUCH_PE, "doesn't exist");
  REFUSED(symmap_alltoall(NULL, u, 8), SYMMAP_ERROR_ARGUMENT, "is null");
  REFUSED(symmap_update(plain, LONG, SUM, owners, (int64_t[]){0}, plain, 1), SYMMAP_ERROR_NOT_MAPPED, "its size is unknown");
  REFUSED(symmap_update(u, LONG, SUM, owners, (int64_t[]){0, 1999 + is_odd}, plain, 2), SYMMAP_ERROR_OUT_OF_BOUNDS, "offset 16000 go past the end of the table");
  REFUSED_FOR_ALL(symmap_update(u, LONG, SUM, owners, (int64_t[]){0, -is_odd}, plain, 2), SYMMAP_ERROR_ARGUMENT, "has the index -1");
  REFUSED_FOR_ALL(symmap_update(u, LONG, SUM, (int[]){-is_odd}, (int64_t[]){0}, plain, 1), SYMMAP_ERROR_NO_SUCH_PE, "PE -1 doesn't exist");
  if (pes > 1) {
    REFUSED(symmap_allreduce(u, u, is_odd ? 1500 : 1, LONG, SUM), SYMMAP_ERROR_DISAGREEMENT, "is in symmap_allreduce, with 1500 for a sum of int64");
    REFUSED(symmap_allreduce(u, u, 1, LONG, SUM + is_odd), SYMMAP_ERROR_DISAGREEMENT, "for a min of int64");
    REFUSED(symmap_broadcast(u, 8, is_odd), SYMMAP_ERROR_DISAGREEMENT, "with 8 bytes from PE 1");
    REFUSED(is_odd ? symmap_barrier_all() : symmap_allreduce(u, u, 4, LONG, SUM), SYMMAP_ERROR_DISAGREEMENT, "is in a barrier");
    REFUSED(is_odd ? symmap_allgather(u, plain, 8) : symmap_alltoall(u, u, 8), SYMMAP_ERROR_DISAGREEMENT, "different collective calls");
  }
  REFUSED(symmap_atomic(u, LONG, SUM, NULL, 0, NULL), SYMMAP_ERROR_ARGUMENT, "`value` is null");
  REFUSED(symmap_atomic(u, SYMMAP_TYPE_FLOAT, SYMMAP_OP_OR, plain, 0, NULL), SYMMAP_ERROR_ARGUMENT, "there is no or of float");
  REFUSED(symmap_atomic(a.name + 2, SYMMAP_TYPE_FLOAT, SUM, plain, 0, NULL), on_gpu ? SYMMAP_ERROR_UNSUPPORTED : SYMMAP_ERROR_ARGUMENT, on_gpu ? "GPU memory" : "not a multiple of 4");
  uint64_t *words = symmap_signal_alloc(2);
  REFUSED(symmap_signal_wait_any(words, 0, SYMMAP_CMP_EQ, 0, &which), SYMMAP_ERROR_ARGUMENT, "would never end");
  REFUSED(symmap_signal_wait_any(words, 3, SYMMAP_CMP_EQ, 0, &which), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  CHECK(counts_up((long *)fetch(a), 2000, 0));
  discard(a), symmap_free(words);
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
#endif
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes(), on_gpu = getenv("ON_GPU") != NULL;
  RUN_CASES(argc, argv, CASE(allreduce), CASE(a_sum_has_the_same_bits_everywhere), CASE(broadcast_gather_and_all_to_all), CASE(update),
            CASE(a_table_may_be_empty), CASE(a_nan_raises_nothing), CASE(typed_atomics), CASE(signals), CASE(mistakes));
  symmap_finalize();
#ifdef WITH_MPI
  MPI_Finalize();
#endif
}
