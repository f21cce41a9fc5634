/* The heap on a GPU, from the driver alone. */
#include "gpu.h"

/* What this PE's GPU has free, once every PE is here. */
static size_t free_bytes(void) {
  size_t bytes, total;
  enter_context();
  symmap_barrier_all();
  CHECK(DRIVER(cuMemGetInfo_v2, size_t *, size_t *)(&bytes, &total) == 0);
  symmap_barrier_all();
  return bytes;
}

static long word_at(struct array a, size_t offset) {
  long *word = (long *)(a.host + offset);
#pragma omp target update from(word[0 : 1])
  return *word;
}

/* It comes first: the other PEs have mapped nothing, and no buffer is symmetric. */
static void the_first_map_may_be_asymmetric(void) {
  symmap_ref ref;
  struct array a = me == 0 ? counted(ASYMMETRIC_MAP, 8 + (size_t)pes, 3) : make(PLAIN, 0);
  if (me == 0) CHECK(symmap_ref_of(a.name, &ref) == 0);
  symmap_broadcast(&ref, sizeof ref, 0);
  long got[8], mine = 100 + me;
  CHECK(symmap_ref_get(got, &ref, 0, sizeof got) == 0 && counts_up(got, 8, 3));
  CHECK(symmap_ref_put(&ref, sizeof got + (size_t)me * sizeof mine, &mine, sizeof mine) == 0);
  symmap_barrier_all();
  if (me == 0) CHECK(counts_up((long *)fetch(a) + 8, (size_t)pes, 100));
  discard(a);
}

/* The second buffer begins in memory that the first has brought, and ends in new memory. SKIP_MIB moves both further on. */
static void copies_cross_seams(void) {
  const size_t count = 5 * MIB / sizeof(long), rows = count / 1000;
  struct array skipped = make(SYMMETRIC_MAP, getenv("SKIP_MIB") ? (size_t)atoi(getenv("SKIP_MIB")) * MIB : 1);
  struct array out = counted(SYMMETRIC_MAP, count, me), in = counted(SYMMETRIC_MAP, count, -5);
  CHECK(counts_up((long *)fetch(in), count, -5));
  char *start;
  size_t bytes;
  enter_context();
  CHECK(DRIVER(cuMemGetAddressRange_v2, char **, size_t *, void *)(&start, &bytes, on_device(in)) == 0);
  if (start + bytes < (char *)on_device(in) + in.bytes) puts("there is a seam");
  const int device = omp_get_default_device();
  CHECK(omp_target_memcpy(on_device(in), on_device(out), in.bytes, 0, 0, device, device) == 0);
  CHECK(counts_up((long *)fetch(in), count, me));
  symmap_barrier_all();
  CHECK(symmap_putmem(in.name, out.name, in.bytes, next) == 0);
  symmap_barrier_all();
  CHECK(counts_up((long *)fetch(in), count, previous));
  long *column = counting(rows, 0);
  CHECK(symmap_get2d(column, sizeof(long), in.name, 1000 * sizeof(long), sizeof(long), rows, next) == 0);
  for (size_t row = 0; row < rows; row++) CHECK(column[row] == me + 1000 * (long)row);
  symmap_barrier_all();
  free(column), discard(in), discard(out), discard(skipped);
}

/* A real GPU counts the memory of all the PEs that share it. */
static void it_takes_what_is_used_and_gives_it_back(void) {
  const size_t bytes = 600 * MIB, slack = 24 * MIB * (size_t)pes;
  discard(make(SYMMETRIC_MAP, 1));
  const size_t before = free_bytes();
  for (enum kind kind = SYMMETRIC_MAP; kind <= ASYMMETRIC_MAP; kind += 2) {
    /* Only PE 0's is large. */
    struct array a = make(kind, me == 0 ? bytes : 8);
    symmap_ref ref;
    CHECK(symmap_ref_of(a.name, &ref) == 0 && symmap_broadcast(&ref, sizeof ref, 0) == 0);
    for (size_t offset = 0; offset < bytes; offset += 100 * MIB)
      CHECK(symmap_ref_put(&ref, offset + 8 * (size_t)me, &(long){me + 1}, 8) == 0);
    const size_t during = free_bytes();
    CHECK(during + bytes + slack >= before);
    if (me == 0) CHECK(during + bytes <= before + slack && word_at(a, 500 * MIB + 8 * (size_t)previous) == pes);
    discard(a);
    CHECK(free_bytes() + slack >= before);
  }
}

/* Each small block begins in the memory that has come for a large one. */
static void small_blocks_that_are_freed_keep_no_memory(void) {
  const size_t before = free_bytes();
  struct array large[3], small[3];
  for (int i = 0; i < 3; i++) large[i] = make(ASYMMETRIC_BLOCK, 100 * MIB + 4096), small[i] = make(ASYMMETRIC_BLOCK, 64);
  for (int i = 0; i < 3; i++) discard(small[i]);
  for (int i = 0; i < 3; i++) discard(large[i]);
  CHECK(free_bytes() + 24 * MIB * (size_t)pes >= before);
}

/* Each turn's buffer has the addresses of the one before, which the neighbour has mapped, and other memory. */
static void new_memory_at_an_old_address_is_found(void) {
  for (long turn = 0; turn < 6; turn++) {
    struct array a = make(turn < 3 ? ASYMMETRIC_MAP : SYMMETRIC_MAP, 80 * MIB);
    symmap_ref mine, all[pes];
    CHECK(symmap_ref_of(a.name, &mine) == 0 && symmap_allgather(all, &mine, sizeof mine) == 0);
    CHECK(symmap_ref_put(&all[next], 40 * MIB, &turn, sizeof turn) == 0);
    symmap_barrier_all();
    CHECK(word_at(a, 40 * MIB) == turn);
    discard(a);
    symmap_barrier_all();
  }
}

/* The owner is in no call of symmap's, or of its library's, until the data is there. */
static void a_put_needs_nothing_of_its_target(void) {
  struct array a = counted(SYMMETRIC_MAP, 1, 0);
  symmap_barrier_all();
  if (me == 0) CHECK(symmap_putmem(a.name, &(long){7}, 8, next) == 0 && symmap_quiet() == 0);
  while (me == 1 && word_at(a, 0) != 7) usleep(1000);
  symmap_barrier_all();
  discard(a);
}

int main(int argc, char **argv) {
  start_on_gpus();
  RUN_CASES(argc, argv, CASE(the_first_map_may_be_asymmetric), CASE(copies_cross_seams),
            CASE(it_takes_what_is_used_and_gives_it_back), CASE(small_blocks_that_are_freed_keep_no_memory),
            CASE(new_memory_at_an_old_address_is_found), CASE(a_put_needs_nothing_of_its_target));
  CHECK(symmap_finalize() == 0);
}
