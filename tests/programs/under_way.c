/* Exchanges whose wait is forgotten. PE 0 receives from PE 1, which starts late. With ERRORS_RETURN set, errors return.
 * With WITH_BASE, the start names the array. */
#include "arrays.h"

/* GCC 12 takes a variable that only a data directive names for unused. */
#pragma GCC diagnostic ignored "-Wunused-variable"

enum { COUNT = 4096 };

static int me;
static void *array;

static int start(symmap_exchange *x) { return getenv("WITH_BASE") ? symmap_exchange_start_on(x, 1, &array) : symmap_exchange_start(x); }

static symmap_exchange *to_pe_0(void *piece) {
  symmap_exchange *x = symmap_exchange_create();
  if (getenv("WITH_BASE")) CHECK(symmap_exchange_set_base(x, piece) == 0);
  CHECK(symmap_exchange_add(x, me ? SYMMAP_SEND : SYMMAP_RECEIVE, 1 - me, 0, piece, COUNT * sizeof(long)) == 0);
  CHECK(symmap_exchange_commit(x) == 0);
  array = piece;
  if (me == 0) CHECK(start(x) == 0);
  return x;
}

static void start_late(symmap_exchange *x) {
  symmap_barrier_all();
  if (me == 1) CHECK(start(x) == 0 && symmap_exchange_wait(x) == 0);
  symmap_barrier_all();
}

/* Where errors return, the old memory must go to no new buffer, which the late neighbour would overwrite. */
static void end_a_buffer(enum kind kind) {
  struct array old = counted(kind, COUNT, 7);
  symmap_exchange *x = to_pe_0(old.name);
  char *host = old.host;
  if (me == 0 && is_block(old)) omp_target_free(old.name, omp_get_default_device());
#pragma omp target exit data map(delete : host[0 : old.bytes]) if (me == 0)
  symmap_barrier_all();
  struct array new = counted(kind, COUNT, -COUNT);
  start_late(x);
  if (me == 0) REFUSED(symmap_exchange_wait(x), SYMMAP_ERROR_FREED, "has been unmapped or freed");
  CHECK(counts_up((long *)fetch(new), COUNT, -COUNT) && symmap_exchange_free(x) == 0);
}

static void unmap_a_symmetric_buffer(void) { end_a_buffer(SYMMETRIC_MAP); }
static void unmap_an_asymmetric_buffer(void) { end_a_buffer(ASYMMETRIC_MAP); }
static void unmap_a_local_buffer(void) { end_a_buffer(LOCAL_MAP); }
static void free_an_asymmetric_block(void) { end_a_buffer(ASYMMETRIC_BLOCK); }
static void free_a_local_block(void) { end_a_buffer(LOCAL_BLOCK); }

static void free_a_block_of_a_kind(void) {
  long *block = symmap_alloc(COUNT * sizeof *block, SYMMAP_KIND_HOST, -1);
  for (long i = 0; i < COUNT; i++) block[i] = me * i;
  symmap_exchange *x = to_pe_0(block);
  if (me == 0) REFUSED(symmap_free(block), SYMMAP_ERROR_ARGUMENT, "under way");
  start_late(x);
  if (me == 0) CHECK(symmap_exchange_wait(x) == 0);
  CHECK(counts_up(block, COUNT, 0) && symmap_free(block) == 0 && symmap_exchange_free(x) == 0);
}

static void finalize(void) {
  start_late(to_pe_0(counting(COUNT, 0)));
  const int status = symmap_finalize();
  CHECK(status == (me ? 0 : SYMMAP_ERROR_ARGUMENT) && (me || strstr(symmap_last_error(), "under way at the finalize")));
  exit(0);
}

int main(int argc, char **argv) {
  symmap_init();
  if (getenv("ERRORS_RETURN")) symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe();
  CHECK(symmap_n_pes() == 2);
  RUN_CASES(argc, argv, CASE(unmap_a_symmetric_buffer), CASE(unmap_an_asymmetric_buffer), CASE(unmap_a_local_buffer),
            CASE(free_an_asymmetric_block), CASE(free_a_local_block), CASE(free_a_block_of_a_kind), CASE(finalize));
  return symmap_finalize();
}
