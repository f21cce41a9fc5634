/* Exchanges of many elements, maps or pieces, on one PE. COUNT says how many. */
#include <sys/resource.h>

#include "arrays.h"

static size_t count;

static size_t peak_bytes(void) {
  struct rusage usage;
  CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
  return (size_t)usage.ru_maxrss << 10;
}

/* The two pieces interleave, so only a look at each element shows that they are apart. The second time they are not. */
static void a_commit_takes_no_memory_for_each_element(void) {
  short *pairs = calloc(2 * count, sizeof *pairs);
  const size_t before = peak_bytes();
  for (size_t overlap = 0; overlap <= 1; overlap++) {
    symmap_exchange *x = symmap_exchange_create();
    symmap_exchange_add_block(x, SYMMAP_SEND, 0, 0, pairs, 2, 1, &count, (ptrdiff_t[]){2});
    symmap_exchange_add_block(x, SYMMAP_RECEIVE, 0, 0, pairs + 1, 2, 1, (size_t[]){count - 1}, (ptrdiff_t[]){2});
    symmap_exchange_add(x, SYMMAP_RECEIVE, 0, 0, pairs + 2 * count - 1 - overlap, 2);
    if (overlap) REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_ARGUMENT, "a send overlaps a receive");
    else CHECK(symmap_exchange_commit(x) == 0);
    symmap_exchange_free(x);
  }
  CHECK(peak_bytes() - before < 2 * count * sizeof *pairs);
}

/* Callgrind counts the instructions of these two. */

__attribute__((noinline)) void counted_adds(symmap_exchange *x, long *patches) {
  for (size_t i = 0; i < count; i++) {
    CHECK(symmap_exchange_add(x, SYMMAP_SEND, 0, 0, patches + 4 * i, 8) == 0);
    CHECK(symmap_exchange_add(x, SYMMAP_RECEIVE, 0, 0, patches + 4 * i + 2, 8) == 0);
  }
}

__attribute__((noinline)) void counted_step(symmap_exchange *x) {
  CHECK(symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
}

static void each_piece_has_a_map(void) {
  long *patches = counting(4 * count, 0);
  for (size_t i = 0; i < count; i++) {
#pragma omp target enter data map(to : patches[4 * i : 4])
  }
  counted_adds(symmap_exchange_create(), patches);
}

/* Between two steps, `other` comes and goes. */
static void step_beside(enum kind other, long *pieces) {
  symmap_exchange *x = symmap_exchange_create();
  counted_adds(x, pieces);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
  for (int step = 0; step < 4; step++) discard(make(other, 8)), counted_step(x);
}

static void steps_alone(void) { step_beside(PLAIN, (long *)counted(LOCAL_MAP, 4 * count, 0).name); }
static void steps_between_maps(void) { step_beside(LOCAL_MAP, (long *)counted(LOCAL_MAP, 4 * count, 0).name); }
static void steps_by_device_address(void) { step_beside(LOCAL_MAP, on_device(counted(LOCAL_MAP, 4 * count, 0))); }
static void steps_in_plain_memory(void) { step_beside(LOCAL_MAP, counting(4 * count, 0)); }

int main(int argc, char **argv) {
  symmap_set_default_scope(SYMMAP_SCOPE_LOCAL), symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  count = (size_t)atol(getenv("COUNT"));
  RUN_CASES(argc, argv, CASE(a_commit_takes_no_memory_for_each_element), CASE(each_piece_has_a_map), CASE(steps_alone),
            CASE(steps_between_maps), CASE(steps_by_device_address), CASE(steps_in_plain_memory));
  return symmap_finalize();
}
