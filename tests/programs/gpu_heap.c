/* The heap on a GPU, from the driver alone. */
#include "gpu.h"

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

static void large_buffers_are_copied_whole(void) {
  const size_t count = 5 * MIB / sizeof(long), rows = count / 1000;
  struct array out = counted(SYMMETRIC_MAP, count, me), in = counted(SYMMETRIC_MAP, count, -5);
  CHECK(counts_up((long *)fetch(in), count, -5));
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
  free(column), discard(in), discard(out);
}

/* Each turn's buffer has the addresses of the one before, which the neighbour has reached. */
static void a_new_buffer_at_an_old_address_is_found(void) {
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
  RUN_CASES(argc, argv, CASE(the_first_map_may_be_asymmetric), CASE(large_buffers_are_copied_whole),
            CASE(a_new_buffer_at_an_old_address_is_found), CASE(a_put_needs_nothing_of_its_target));
  CHECK(symmap_finalize() == 0);
}
