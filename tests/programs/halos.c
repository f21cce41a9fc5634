/* Halos, arrays that each start names, and operators: known answers, and the message of each mistake. For two PEs or more. */
#include "arrays.h"
#include "either_team.h"

/* A ring of PEs, each with `width` ghosts on either side of twice as many longs. */
static symmap_exchange *ring_halo(size_t width) {
  symmap_exchange *halo = symmap_halo_create(team, sizeof(long), 1, (size_t[]){4 * width}, &width, (int[]){previous, next}, 0);
  CHECK(halo);
  return halo;
}

static long first_of(int pe, size_t salt) { return 1000000 * (pe + 100 * (long)salt); }

static void refill(struct array a, size_t salt) {
  for (size_t i = 0; i < a.bytes / sizeof(long); i++) ((long *)a.host)[i] = first_of(me, salt) + (long)i;
  publish(a);
}

static int has_its_ghosts(struct array a, size_t salt) {
  const size_t width = a.bytes / sizeof(long) / 4;
  const long *u = (long *)fetch(a), w = (long)width;
  return counts_up(u, width, first_of(previous, salt) + 2 * w) && counts_up(u + width, 2 * width, first_of(me, salt) + w) &&
         counts_up(u + 3 * width, width, first_of(next, salt) + w);
}

static int step_on(symmap_exchange *x, size_t count, const struct array *arrays) {
  void *names[64];
  for (size_t a = 0; a < count; a++) names[a] = arrays[a].name;
  const int status = symmap_exchange_start_on(x, count, names);
  return status ? status : symmap_exchange_wait(x);
}

/* These are sent beside their stamp, packed, copied directly, and in a message of their own. */
static const size_t widths[] = {1, 300, 2000, 9000};

/* In 40 steps, a link on a node tries each of its methods. */
static void two_time_levels_swap(void) {
  for (enum kind kind = 0; kind < KINDS; kind++) {
    const size_t width = widths[kind < LOCAL_MAP ? 3 - kind % 2 : kind % 4];
    struct array levels[] = {counted(kind, 4 * width, 0), counted(kind, 4 * width, 0)};
    symmap_exchange *halo = ring_halo(width);
    for (size_t step = 0; step < 40; step++) {
      refill(levels[step % 2], step);
      OK(step_on(halo, 1, &levels[step % 2]));
      CHECK(has_its_ghosts(levels[step % 2], step));
    }
    OK(symmap_exchange_free(halo));
    discard(levels[0]), discard(levels[1]);
  }
}

/* Some PEs' arrays are in the heap while their neighbours' are not. */
static void arrays_come_and_go(void) {
  for (const size_t *width = widths; width < widths + 4; width++) {
    symmap_exchange *halo = ring_halo(*width);
    const size_t counts[] = {1, 3, 0, 2, 3, *width > 300 ? 5 : 60, 1, 4};
    for (size_t step = 0; step < 8; step++) {
      struct array arrays[64];
      for (size_t a = 0; a < counts[step]; a++)
        refill(arrays[a] = make(step % 2 ? ASYMMETRIC_MAP + (a / 2 + (size_t)me * step) % 5 : SYMMETRIC_MAP, 32 * *width), a + step);
      OK(step_on(halo, counts[step], arrays));
      for (size_t a = 0; a < counts[step]; a++) CHECK(has_its_ghosts(arrays[a], a + step));
      for (size_t a = 0; a < counts[step]; a++) discard(arrays[a]);
    }
    OK(symmap_exchange_free(halo));
  }
}

/* The members of an array of structs are arrays that interleave. The base is never mapped, and gone before the first start. */
static void a_base_need_not_exist(void) {
  long *base = counting(8, 0);
  symmap_exchange *x = symmap_exchange_create_on(team);
  OK(symmap_exchange_set_base(x, base + 2));
  OK(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, base + 2, sizeof *base, (int64_t[]){4, 2}, 2));
  OK(symmap_exchange_add_block(x, SYMMAP_RECEIVE, previous, 0, base, sizeof *base, 1, (size_t[]){2}, (ptrdiff_t[]){2}));
  free(base);
  OK(symmap_exchange_commit(x));
  struct array a = counted(ASYMMETRIC_MAP, 8, 10 * me);
  OK(symmap_exchange_start_on(x, 2, (void *[]){a.name + 16, a.name + 24}) || symmap_exchange_wait(x));
  const long *u = (long *)fetch(a);
  CHECK(counts_up(u, 2, 10 * previous + 6) && counts_up(u + 2, 2, 10 * previous + 4) && counts_up(u + 4, 4, 10 * me + 4));
  REFUSED(symmap_exchange_start_on(x, 2, (void *[]){a.name + 16, a.name + 20}), SYMMAP_ERROR_ARGUMENT, "overlap");
  REFUSED(symmap_exchange_start_on(x, 1, (void *[]){a.host + 8}), SYMMAP_ERROR_ARGUMENT, "before the start of");
  OK(symmap_exchange_free(x));
  discard(a);
}

/* Every PE shares one node with all others. Only the order of the PEs gives this sum, and they start in another each time. */
static void a_sum_has_the_same_bits_in_any_timing(void) {
  const double terms[] = {1e16, 1.0, -1e16, 3.0, 0.1};
  struct array a = make(ASYMMETRIC_MAP, sizeof(double));
  symmap_exchange *x = symmap_exchange_create_on(team);
  OK(symmap_exchange_set_op(x, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM));
  double sum = terms[me % 5];
  for (int pe = 0; pe < pes; pe++) sum += terms[pe % 5];
  for (int pe = pes - 1; pe >= 0; pe--)
    OK(symmap_exchange_add(x, SYMMAP_RECEIVE, pe, 0, a.name, a.bytes) || symmap_exchange_add(x, SYMMAP_SEND, pe, 0, a.name, a.bytes));
  OK(symmap_exchange_commit(x));
  for (int late = 0; late < pes; late++) {
    *(double *)a.host = terms[me % 5], publish(a);
    if (me == late) usleep(20000);
    OK(symmap_exchange_start(x) || symmap_exchange_wait(x));
    CHECK(memcmp(fetch(a), &sum, sizeof sum) == 0);
  }
  OK(symmap_exchange_free(x));
  discard(a);
}

/* A shift in place, as MPI_Sendrecv_replace makes it. Its reverse shifts back. */
static void a_send_carries_the_values_from_before(void) {
  for (const size_t *count = widths; count < widths + 4; count++) {
    struct array a = counted(SYMMETRIC_MAP, *count, first_of(me, 0));
    symmap_exchange *x = symmap_exchange_create_on(team);
    OK(symmap_exchange_set_op(x, 0, SYMMAP_OP_REPLACE));
    OK(symmap_exchange_add(x, SYMMAP_SEND, next, 0, a.name, a.bytes) || symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, a.name, a.bytes));
    symmap_exchange *back = symmap_exchange_reverse(x, 0, SYMMAP_OP_REPLACE);
    OK(symmap_exchange_commit(x) || symmap_exchange_start(x) || symmap_exchange_wait(x) || symmap_exchange_free(x));
    CHECK(counts_up((long *)fetch(a), *count, first_of(previous, 0)));
    OK(symmap_exchange_start(back) || symmap_exchange_wait(back) || symmap_exchange_free(back));
    CHECK(counts_up((long *)fetch(a), *count, first_of(me, 0)));
    discard(a);
  }
}

#define NO_HALO(text, ...) CHECK(!symmap_halo_create(team, __VA_ARGS__) && (strstr(symmap_last_error(), text) || !puts(symmap_last_error())))

static void bad_halos(void) {
  const size_t extents[] = {6, 6}, ones[] = {1, 1};
  const int ring[] = {previous, next, -1, -1};
  NO_HALO("can't have rank 0", 8, 0, extents, ones, ring, 0);
  NO_HALO("can't have rank 8", 8, me ? 2 : 8, extents, ones, ring, 0);
  NO_HALO("`widths` is null", 8, 2, extents, NULL, ring, 0);
  NO_HALO("can't have 0 bytes", 0, 2, extents, ones, ring, 0);
  NO_HALO("negative count", 8, 2, (size_t[]){6, (size_t)-6}, ones, ring, 0);
  NO_HALO("doesn't exist", 8, 2, extents, ones, (int[]){previous, pes, -1, -1}, 0);
  NO_HALO("the extent of the second dimension is 1, which has no room for a width of 1", 8, 2, (size_t[]){6, 1}, ones, ring, 0);
  NO_HALO("wider than the domain: the first dimension has an interior of 1, but a neighbour needs 2", 8, 2,
          (size_t[]){me == 1 ? 5 : 6, 6}, (size_t[]){2, 2}, ring, 0);
  NO_HALO("the neighbours don't agree: in the first dimension, PE 0 has PE 1 as its upper neighbour, but PE 1 has none as its lower", 8, 2,
          extents, ones, (int[]){me == 1 ? -1 : previous, next, -1, -1}, 0);
  NO_HALO("are neighbours in the first dimension, but in the second dimension they have the extents", 8, 2,
          (size_t[]){6, me == 1 ? 7 : 6}, ones, ring, 0);
  NO_HALO("the widths [1, 2]", 8, 2, extents, (size_t[]){1, me == 1 ? 2 : 1}, ring, 0);
  NO_HALO("with corners", 8, 2, extents, ones, ring, me == 1);
  CHECK(!symmap_halo_create_partial(team, 8, 2, extents, ones, (size_t[]){1, 2}, ring, 0) && strstr(symmap_last_error(), "at most its width"));
  CHECK(!symmap_halo_create_partial(team, 8, 2, extents, ones, (size_t[]){1, me != 1}, ring, 0) && strstr(symmap_last_error(), "depths [1, 0]"));
  /* Right and then up is PE 1, but up and then right is PE 2. */
  if (pes == 3) NO_HALO("don't form a grid", 8, 2, extents, ones, (int[]){previous, next, me ? 3 - me : 0, me ? 3 - me : 0}, 1);
  OK(symmap_exchange_free(ring_halo(1)));
}

static void a_bad_start_writes_nothing_and_loses_nothing(void) {
  symmap_exchange *halo = ring_halo(2);
  OK(symmap_exchange_set_name(halo, "pressure"));
  for (enum kind kind = 0; kind < PLAIN; kind++) {
    struct array arrays[] = {counted(kind, 8, first_of(me, 0)), counted(kind, 7, 0)};
    /* Only a PE that has a heap knows the size of a block. */
    if (!is_block(arrays[0]) || !getenv("NO_HEAP")) REFUSED(step_on(halo, 2, arrays), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 56 bytes");
    REFUSED(symmap_exchange_start_on(halo, 2, (void *[]){arrays[0].name, NULL}), SYMMAP_ERROR_ARGUMENT, "is null");
    REFUSED(symmap_exchange_start_on(halo, 2, (void *[]){arrays[0].name, arrays[0].name}), SYMMAP_ERROR_ARGUMENT, "in exchange \"pressure\": arrays 0 and 1 of the start");
    OK(symmap_team_barrier(team));
    CHECK(counts_up((long *)fetch(arrays[0]), 8, first_of(me, 0)));
    OK(step_on(halo, 1, arrays));
    CHECK(has_its_ghosts(arrays[0], 0));
    discard(arrays[0]), discard(arrays[1]);
  }
  REFUSED(symmap_exchange_start(halo), SYMMAP_ERROR_ARGUMENT, "Name its arrays, with symmap_exchange_start_on()");
  REFUSED(symmap_exchange_start_on(halo, 1, NULL), SYMMAP_ERROR_ARGUMENT, "`arrays` is null");
  REFUSED(symmap_exchange_start_on(halo, 65536, (void *[]){NULL}), SYMMAP_ERROR_ARGUMENT, "Pass at most 65535");
  OK(symmap_exchange_free(halo));
}

/* PE 0 differs from its neighbours, first within what the links have room for, and then beyond. */
static void numbers_of_arrays_that_differ(void) {
  for (const size_t *width = widths; width < widths + 4; width++) {
    symmap_exchange *halo = ring_halo(*width);
    struct array arrays[5];
    for (size_t a = 0; a < 5; a++) arrays[a] = counted(SYMMETRIC_MAP, 4 * *width, 0);
    for (size_t count = 0; count <= 5; count += count == 0 ? 1 : 2) {
      const int status = step_on(halo, me == 0 ? count : 2, arrays);
      if (me == 0 || next == 0 || previous == 0) REFUSED(status, SYMMAP_ERROR_ARGUMENT, "the numbers of arrays differ");
      else OK(status);
      refill(arrays[0], count), refill(arrays[1], count + 1);
      OK(step_on(halo, 2, arrays));
      CHECK(has_its_ghosts(arrays[0], count) && has_its_ghosts(arrays[1], count + 1));
    }
    OK(symmap_exchange_free(halo));
    for (size_t a = 0; a < 5; a++) discard(arrays[a]);
  }
}

static void calls_that_do_not_fit_the_exchange(void) {
  long cells[3] = {0};
  char long_name[102] = {0};
  symmap_exchange *x = symmap_exchange_create_on(team);
  REFUSED(symmap_exchange_set_name(x, memset(long_name, 'n', 101)), SYMMAP_ERROR_ARGUMENT, "100");
  REFUSED(symmap_exchange_set_op(x, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_XOR), SYMMAP_ERROR_ARGUMENT, "integers");
  REFUSED(symmap_exchange_set_op(x, SYMMAP_OP_SUM, SYMMAP_TYPE_DOUBLE), SYMMAP_ERROR_ARGUMENT, "is not an operator");
  REFUSED(symmap_team_allreduce(team, cells, cells, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_REPLACE), SYMMAP_ERROR_ARGUMENT, "exchange");
  OK(symmap_exchange_add(x, SYMMAP_SEND, next, 0, cells, 12) || symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, (char *)cells + 12, 12));
  REFUSED(symmap_exchange_set_base(x, cells), SYMMAP_ERROR_ARGUMENT, "already has pieces");
  CHECK(!symmap_exchange_reverse(x, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM) && strstr(symmap_last_error(), "has runs of 12 bytes"));
  CHECK(!symmap_exchange_reverse(x, SYMMAP_TYPE_FLOAT, me ? SYMMAP_OP_SUM : 0) && strstr(symmap_last_error(), "0 is not an operator"));
  OK(symmap_exchange_commit(x));
  REFUSED(symmap_exchange_set_op(x, SYMMAP_TYPE_INT32, SYMMAP_OP_SUM), SYMMAP_ERROR_ARGUMENT, "Set its operator before the commit");
  REFUSED(symmap_exchange_start_on(x, 1, (void *[]){cells}), SYMMAP_ERROR_ARGUMENT, "is tied to the arrays of its pieces");
  OK(symmap_exchange_start(x) || symmap_exchange_wait(x) || symmap_exchange_free(x));
}

int main(int argc, char **argv) {
  start_team();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  RUN_CASES(argc, argv, CASE(two_time_levels_swap), CASE(arrays_come_and_go), CASE(a_base_need_not_exist),
            CASE(a_sum_has_the_same_bits_in_any_timing), CASE(a_send_carries_the_values_from_before), CASE(bad_halos),
            CASE(a_bad_start_writes_nothing_and_loses_nothing), CASE(numbers_of_arrays_that_differ), CASE(calls_that_do_not_fit_the_exchange));
  end_team();
}
