/* Each mistake with an exchange gets its own message, and writes nothing. For two PEs or more. */
#include "arrays.h"

static int me, pes, next, previous;

static int add(symmap_exchange *x, int side, int pe, int tag, struct array a, size_t first, size_t count) {
  return symmap_exchange_add(x, side, pe, tag, (long *)a.name + first, count * sizeof(long));
}

static void bad_pieces(void) {
  for (enum kind kind = 0; kind < KINDS; kind++) {
    struct array a = counted(kind, 10, 0);
    long *u = (long *)a.name;
    symmap_exchange *x = symmap_exchange_create();
    if (kind != PLAIN) {
      REFUSED(add(x, SYMMAP_SEND, next, 0, a, 5, 6), SYMMAP_ERROR_OUT_OF_BOUNDS, "48 bytes at offset 40 go past the end");
      REFUSED(symmap_exchange_add_block(x, SYMMAP_SEND, next, 0, u, 8, 1, (size_t[]){3}, (ptrdiff_t[]){5}), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
      REFUSED(symmap_exchange_add_block(x, SYMMAP_SEND, next, 0, u + 3, 8, 1, (size_t[]){3}, (ptrdiff_t[]){-2}), SYMMAP_ERROR_ARGUMENT, "before the start of");
      /* This index would name an element of another buffer. */
      struct array other = counted(kind, 10, 0);
      long *lower = u < (long *)other.name ? u : (long *)other.name;
      const int64_t distance = labs((long)((uintptr_t)other.name - (uintptr_t)u)) / 8;
      REFUSED(symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, next, 0, lower, 8, &distance, 1), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
      discard(other);
      REFUSED(symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, next, 0, u, 8, (int64_t[]){1000000}, 1), SYMMAP_ERROR_OUT_OF_BOUNDS, "offset 8000000");
    }
    REFUSED(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, 8, (int64_t[]){1, -4}, 2), SYMMAP_ERROR_ARGUMENT, "index 1 of the list is -4");
    REFUSED(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, 8, NULL, 2), SYMMAP_ERROR_ARGUMENT, "`indices` is null");
    REFUSED(symmap_exchange_add_block(x, SYMMAP_SEND, next, 0, u, 8, 99, NULL, NULL), SYMMAP_ERROR_ARGUMENT, "can't have rank 99");
    REFUSED(symmap_exchange_add_block(x, SYMMAP_SEND, next, 0, u, 8, 1, (size_t[]){3}, (ptrdiff_t[]){0}), SYMMAP_ERROR_ARGUMENT, "overlap each other");
    REFUSED(symmap_exchange_add(x, SYMMAP_SEND, next, 0, u, (size_t)-8), SYMMAP_ERROR_OVERFLOW, "negative count");
    REFUSED(symmap_exchange_add(x, SYMMAP_SEND, next, 0, NULL, 8), SYMMAP_ERROR_ARGUMENT, "is null");
    REFUSED(add(x, 0, next, 0, a, 0, 1), SYMMAP_ERROR_ARGUMENT, "0 is not a side");
    REFUSED(add(x, SYMMAP_SEND, pes, 0, a, 0, 1), SYMMAP_ERROR_NO_SUCH_PE, "doesn't exist");
    /* None of those was added, and nor are these. */
    CHECK(symmap_exchange_add(x, SYMMAP_SEND, -2, 0, NULL, 8) == 0 && symmap_exchange_add(x, SYMMAP_SEND, next, 0, NULL, 0) == 0);
    CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
    symmap_exchange_free(x), discard(a);
  }
}

/* A failed commit leaves the exchange as it was, so that it can be put right. */
static void bad_partners(void) {
  struct array a = counted(SYMMETRIC_MAP, 10, 10 * me);
  symmap_exchange *x = symmap_exchange_create();
  if (me == 1) add(x, SYMMAP_SEND, 0, 7, a, 0, 3);
  REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_DISAGREEMENT, "no partner: PE 1 sends 24 bytes to PE 0 with tag 7, but PE 0 receives none");
  if (me == 0) add(x, SYMMAP_RECEIVE, 1, 7, a, 0, 2);
  REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_DISAGREEMENT, "differ in size: PE 1 sends 24 bytes to PE 0 with tag 7, but PE 0 receives 16");
  if (me == 0) add(x, SYMMAP_RECEIVE, 1, 7, a, 9, 1), add(x, SYMMAP_RECEIVE, 0, -1, a, 5, 1);
  REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_DISAGREEMENT, "PE 0 receives 8 bytes from PE 0 with tag -1, but PE 0 sends none");
  CHECK(counts_up((long *)fetch(a), 10, 10 * me));
  if (me == 0) add(x, SYMMAP_SEND, 0, -1, a, 4, 1);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
  CHECK(me != 0 || memcmp(fetch(a), (long[]){10, 11, 2, 3, 4, 4, 6, 7, 8, 12}, a.bytes) == 0);
  symmap_exchange_free(x), discard(a);
}

static void overlaps(void) {
  const char *texts[] = {"receive pieces overlap: the receive from PE 0 with tag 1 shares bytes with the receive from PE 0 with tag 2",
                         "with tag 1 shares bytes with itself", "a send overlaps a receive: the send to PE 0 with tag 2"};
  struct array a = counted(SYMMETRIC_MAP, 10, 0);
  for (int kind = 0; kind < 3; kind++) {
    symmap_exchange *x = symmap_exchange_create();
    if (me == 1) symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, 0, 1, a.name, 8, (int64_t[]){6, 0, kind == 1 ? 6 : 3}, 3);
    if (me == 1 && kind != 1) add(x, kind == 0 ? SYMMAP_RECEIVE : SYMMAP_SEND, 0, 2, a, 6, 2);
    REFUSED(symmap_exchange_commit(x), me == 1 ? SYMMAP_ERROR_ARGUMENT : SYMMAP_ERROR_COLLECTIVE, texts[kind]);
    symmap_exchange_free(x);
  }
  discard(a);
}

static symmap_exchange *ring(struct array a) {
  symmap_exchange *x = symmap_exchange_create();
  add(x, SYMMAP_SEND, next, 0, a, 0, 1), add(x, SYMMAP_RECEIVE, previous, 0, a, 1, 1);
  CHECK(symmap_exchange_commit(x) == 0);
  return x;
}

static void calls_out_of_turn(void) {
  struct array a = counted(PLAIN, 2, 10 * me);
  symmap_exchange *x = symmap_exchange_create();
  int done = 0;
  REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_ARGUMENT, "is not committed");
  REFUSED(symmap_exchange_commit(me == 1 ? NULL : x), me == 1 ? SYMMAP_ERROR_ARGUMENT : SYMMAP_ERROR_COLLECTIVE, "the exchange is null");
  REFUSED(me == 1 ? symmap_barrier_all() : symmap_exchange_commit(x), SYMMAP_ERROR_DISAGREEMENT, "PE 0 is in symmap_exchange_commit");
  symmap_exchange_free(x);
  symmap_exchange *stale = x;
  x = ring(a);
  REFUSED(symmap_exchange_start(stale), SYMMAP_ERROR_FREED, "already freed");
  REFUSED(symmap_exchange_free(stale), SYMMAP_ERROR_FREED, "already freed");
  REFUSED(add(x, SYMMAP_SEND, next, 0, a, 0, 1), SYMMAP_ERROR_ARGUMENT, "Add every piece before the commit");
  REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_ARGUMENT, "Commit it once");
  REFUSED(symmap_exchange_wait(x), SYMMAP_ERROR_ARGUMENT, "is not started");
  REFUSED(symmap_exchange_test(x, &done), SYMMAP_ERROR_ARGUMENT, "is not started");
  CHECK(counts_up((long *)a.host, 2, 10 * me) && symmap_exchange_start(x) == 0);
  REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_ARGUMENT, "is already started");
  REFUSED(symmap_exchange_free(x), SYMMAP_ERROR_ARGUMENT, "Wait for it first");
  REFUSED(symmap_exchange_test(x, NULL), SYMMAP_ERROR_ARGUMENT, "`done` is null");
  while (!done) CHECK(symmap_exchange_test(x, &done) == 0);
  CHECK(((long *)a.host)[1] == 10 * previous && symmap_exchange_wait(x) == 0);
  REFUSED(symmap_exchange_wait(x), SYMMAP_ERROR_ARGUMENT, "is not started");
  symmap_exchange_free(x), discard(a);
}

/* The two blocks are neighbours, so a base just before the second lies in the first. */
static void pieces_in_a_block_of_a_memory_kind(void) {
  long *first = symmap_alloc(64, SYMMAP_KIND_UNIFIED, -1), *second = symmap_alloc(64, SYMMAP_KIND_UNIFIED, -1);
  CHECK(second == first + 8);
  symmap_exchange *x = symmap_exchange_create();
  REFUSED(symmap_exchange_add(x, SYMMAP_RECEIVE, me, 0, first, 128), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 64 bytes");
  CHECK(symmap_exchange_set_base(x, second - 1) == 0);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_SEND, me, 0, second - 1, sizeof(long), (int64_t[]){1}, 1) == 0);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, me, 0, second - 1, sizeof(long), (int64_t[]){8}, 1) == 0);
  second[0] = 42, second[7] = 0;
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start_on(x, 1, (void *[]){second - 1}) == 0);
  CHECK(symmap_exchange_wait(x) == 0 && second[7] == 42);
  symmap_exchange_free(x), x = symmap_exchange_create();
  /* From the very start of a block, an index beyond it is a mistake, although it lands in the next one. */
  REFUSED(symmap_exchange_add_indexed(x, SYMMAP_SEND, me, 0, first, sizeof(long), (int64_t[]){8}, 1), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 64 bytes");
  symmap_exchange_free(x), x = symmap_exchange_create();
  long wide[10] = {0};
  CHECK(symmap_exchange_set_base(x, wide) == 0);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_SEND, me, 0, wide, sizeof(long), (int64_t[]){8}, 1) == 0);
  CHECK(symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, me, 0, wide, sizeof(long), (int64_t[]){9}, 1) == 0);
  CHECK(symmap_exchange_commit(x) == 0);
  REFUSED(symmap_exchange_start_on(x, 1, (void *[]){first}), SYMMAP_ERROR_OUT_OF_BOUNDS, "has 64 bytes");
  symmap_exchange_free(x), symmap_free(first), symmap_free(second);
}

static void buffers_that_have_gone(void) {
  for (enum kind kind = 0; kind < PLAIN; kind++) {
    struct array a = counted(kind, 2, 0);
    symmap_exchange *x = ring(a);
    CHECK(symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
    discard(a);
    REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_FREED, is_block(a) ? "has been unmapped or freed" : "a piece lies in `host[0:");
    /* A new buffer in the same place is not the old one. */
    a = counted(kind, 2, 0);
    if (kind < LOCAL_MAP) REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_FREED, "has been unmapped or freed");
    symmap_exchange_free(x), discard(a);
  }
  struct array a = counted(LOCAL_MAP, 2, 0);
  symmap_exchange *x = symmap_exchange_create();
  add(x, SYMMAP_SEND, me, 0, a, 0, 1), add(x, SYMMAP_RECEIVE, me, 0, a, 1, 1);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0);
  discard(a);
  REFUSED(symmap_exchange_wait(x), SYMMAP_ERROR_FREED, "has been unmapped or freed");
  REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_ARGUMENT, "halfway through a step");
  CHECK(symmap_exchange_free(x) == 0);

  a = counted(PLAIN, 2, 0);
  x = ring(a);
  char *host = a.host;
#pragma omp target data map(host[0 : a.bytes])
  REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_ARGUMENT, "has been mapped since");
  symmap_exchange_free(x), discard(a);
}

/* The last PE starts after 4 s. The others look every 3 s, and are never idle. */
static void work_lies_between_the_tests(void) {
  symmap_exchange *x = ring(counted(PLAIN, 2, 0));
  int done;
  if (me == pes - 1) sleep(4);
  CHECK(symmap_exchange_start(x) == 0);
  while (symmap_exchange_test(x, &done) == 0 && !done) sleep(3);
  CHECK(done);
}

/* These end the job. */

static void the_others_test_in_vain(void) {
  symmap_exchange *x = ring(counted(PLAIN, 2, 0));
  if (me == pes - 1) sleep(30);
  symmap_exchange_start(x);
  for (int done = 0; !done;) symmap_exchange_test(x, &done);
  sleep(30);
}

static void the_last_never_starts(void) {
  symmap_exchange *x = ring(counted(PLAIN, 2, 0));
  if (me == pes - 1) sleep(30);
  symmap_exchange_start(x), symmap_exchange_wait(x);
  sleep(30);
}

static void no_room_for_staging(void) {
  struct array a = counted(PLAIN, 1 << 20, 0);
  symmap_exchange *x = symmap_exchange_create();
  add(x, SYMMAP_SEND, next, 0, a, 0, 1 << 19), add(x, SYMMAP_RECEIVE, previous, 0, a, 1 << 19, 1 << 19);
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  symmap_exchange_commit(x);
}

int main(int argc, char **argv) {
  symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  RUN_CASES(argc, argv, CASE(bad_pieces), CASE(bad_partners), CASE(overlaps), CASE(calls_out_of_turn), CASE(buffers_that_have_gone),
            CASE(work_lies_between_the_tests), CASE(the_others_test_in_vain), CASE(the_last_never_starts), CASE(no_room_for_staging),
            CASE(pieces_in_a_block_of_a_memory_kind));
  return symmap_finalize();
}
