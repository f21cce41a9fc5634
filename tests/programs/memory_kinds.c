/* The registry and the unified heap. Every case holds without CUDA, on the stand-in and on a GPU. No OpenMP. */
#include <pthread.h>

#include "memory_check.h"

static const int kinds[] = {SYMMAP_KIND_HOST, SYMMAP_KIND_PINNED, SYMMAP_KIND_UNIFIED, SYMMAP_KIND_MANAGED,
                            SYMMAP_KIND_DEVICE};

static int n_kinds(void) { return has_cuda() ? 5 : 3; }

static void *unified(size_t bytes) { return symmap_alloc(bytes, SYMMAP_KIND_UNIFIED, -1); }

static void manual(void) {
  double *field = symmap_alloc(1000 * sizeof *field, SYMMAP_KIND_UNIFIED, -1);
  if (!field) fprintf(stderr, "%s\n", symmap_last_error());
  int kind = symmap_kind_of(field + 500); /* SYMMAP_KIND_UNIFIED */
  symmap_free(field);
  CHECK(kind == SYMMAP_KIND_UNIFIED);
}

static void every_byte_of_a_block_has_its_kind(void) {
  const size_t sizes[] = {64, 4096, MIB};
  for (int k = 0; k < n_kinds(); k++) {
    for (int s = 0; s < 3; s++) {
      size_t bytes = sizes[s];
      char *block = symmap_alloc(bytes, kinds[k], s - 1 < 0 ? -1 : 0);
      CHECK(block);
      if (kinds[k] != SYMMAP_KIND_DEVICE) memset(block, 7, bytes);
      CHECK(symmap_kind_of(block) == kinds[k] && symmap_kind_of(block + bytes - 1) == kinds[k]);
      CHECK(symmap_kind_of(block - 1) < 0 && symmap_kind_of(block + bytes) < 0);
      CHECK(symmap_free(block) == 0);
      REFUSED(symmap_kind_of(block), SYMMAP_ERROR_ARGUMENT, "no live block");
    }
  }
}

static void each_kind_is_what_it_says(void) {
  char *blocks[5];
  for (int k = 0; k < n_kinds(); k++) CHECK((blocks[k] = symmap_alloc(10000, kinds[k], -1)));
  CHECK(!is_locked(blocks[0]) && is_locked(blocks[1]) && is_locked(blocks[1] + 9999));
  if (has_cuda()) {
    CHECK(attribute(IS_MANAGED, blocks[2]) && attribute(IS_MANAGED, blocks[3]));
    CHECK(!attribute(IS_MANAGED, blocks[4]) && attribute(MEMORY_TYPE, blocks[4]) == TYPE_DEVICE);
  } else {
    NO_BLOCK(symmap_alloc(8, SYMMAP_KIND_MANAGED, -1), "managed memory needs CUDA");
    NO_BLOCK(symmap_alloc(8, SYMMAP_KIND_DEVICE, -1), "no offload device and no CUDA GPU");
  }
  for (int k = 0; k < n_kinds(); k++) CHECK(symmap_free(blocks[k]) == 0);
  CHECK(!is_locked(blocks[1]));
}

static void empty_blocks_have_addresses_of_their_own(void) {
  for (int k = 0; k < n_kinds(); k++) {
    void *first = symmap_alloc(0, kinds[k], -1), *second = symmap_alloc(0, kinds[k], -1);
    CHECK(first && second && first != second && symmap_kind_of(first) == kinds[k]);
    CHECK(symmap_free(first) == 0 && symmap_free(second) == 0);
  }
}

static void a_bad_free_changes_nothing(void) {
  int local = 0;
  CHECK(symmap_free(NULL) == 0);
  REFUSED(symmap_free(&local), SYMMAP_ERROR_ARGUMENT, "didn't come from symmap");
  for (int k = 0; k < n_kinds(); k++) {
    for (size_t bytes = 256; bytes <= MIB; bytes *= 4096) {
      char *block = symmap_alloc(bytes, kinds[k], -1), *other = symmap_alloc(bytes, kinds[k], -1);
      REFUSED(symmap_free(block + 64), SYMMAP_ERROR_ARGUMENT, "is inside the");
      CHECK(symmap_kind_of(block) == kinds[k] && symmap_free(block) == 0);
      int code = kinds[k] == SYMMAP_KIND_UNIFIED ? SYMMAP_ERROR_FREED : SYMMAP_ERROR_ARGUMENT;
      REFUSED(symmap_free(block), code, "Free a block once");
      char *first = symmap_alloc(bytes, kinds[k], -1), *second = symmap_alloc(bytes, kinds[k], -1);
      CHECK(first != second && first != other && second != other);
      CHECK(symmap_free(first) == 0 && symmap_free(second) == 0 && symmap_free(other) == 0);
    }
  }
}

static void sizes_near_the_largest_give_null(void) {
  for (int k = 0; k < n_kinds(); k++) {
    for (size_t less = 0; less < 2 * GIB; less = 2 * less + 1) {
      NO_BLOCK(symmap_alloc(SIZE_MAX - less, kinds[k], -1), "overflows");
      NO_BLOCK(symmap_alloc(SIZE_MAX / 2 - less, kinds[k], -1), "can't allocate");
    }
    void *block = symmap_alloc(8, kinds[k], -1);
    CHECK(block && symmap_free(block) == 0);
  }
}

static void bad_kinds_and_devices_give_null(void) {
  const int bad[] = {0, -1, 7, 63, 5000, INT32_MIN, INT32_MAX};
  for (int i = 0; i < 7; i++) NO_BLOCK(symmap_alloc(8, bad[i], -1), "is not a kind");
  NO_BLOCK(symmap_alloc(8, SYMMAP_KIND_SYMMETRIC, -1), "collective");
  for (int k = 1; k < 5; k++) NO_BLOCK(symmap_alloc(8, kinds[k], 99), "no device 99");
  REFUSED(symmap_register_kind(NULL, NULL), SYMMAP_ERROR_ARGUMENT, "null");
}

static void *aligned_allocate(size_t bytes, int device) {
  (void)device;
  void *block;
  return posix_memalign(&block, 4096, bytes) == 0 ? block : NULL;
}

static void aligned_free(void *block, int device) {
  (void)device;
  free(block);
}

static void a_registered_pair_is_a_kind(void) {
  int aligned = symmap_register_kind(aligned_allocate, aligned_free);
  char *block = symmap_alloc(100, aligned, -1);
  CHECK(aligned > SYMMAP_KIND_SYMMETRIC && symmap_register_kind(aligned_allocate, aligned_free) == aligned);
  CHECK(block && (uintptr_t)block % 4096 == 0 && symmap_kind_of(block + 99) == aligned);
  CHECK(symmap_free(block) == 0 && symmap_free(block) < 0);
  NO_BLOCK(symmap_alloc(SIZE_MAX / 2, aligned, -1), "gave NULL");
}

static int inner_kind, freed_on;

static void *wrap_allocate(size_t bytes, int device) { return device == 42 ? symmap_alloc(bytes, inner_kind, -1) : NULL; }

static void wrap_free(void *block, int device) {
  CHECK(symmap_kind_of(block) == inner_kind && symmap_free(block) == 0);
  freed_on = device;
}

static void a_registered_pair_may_use_the_other_kinds(void) {
  int wrapped = symmap_register_kind(wrap_allocate, wrap_free);
  for (int k = 0; k < n_kinds(); k++) {
    inner_kind = kinds[k], freed_on = 0;
    void *block = symmap_alloc(100, wrapped, 42);
    CHECK(symmap_kind_of(block) == wrapped && symmap_free(block) == 0);
    CHECK(freed_on == 42 && symmap_kind_of(block) < 0);
  }
}

static void *always_the_same(size_t bytes, int device) {
  static char place[64];
  (void)bytes, (void)device;
  return place;
}

static void keep(void *block, int device) { (void)block, (void)device; }

static char *pool;

static void *carve(size_t bytes, int device) {
  (void)device;
  return (pool += bytes) - bytes;
}

static void a_double_free_of_a_piece_spares_its_pool(void) {
  int piece = symmap_register_kind(carve, keep);
  char *whole = pool = symmap_alloc(128, SYMMAP_KIND_HOST, -1);
  void *first = symmap_alloc(64, piece, -1), *second = symmap_alloc(64, piece, -1);
  CHECK(first == whole && symmap_free(first) == 0);
  REFUSED(symmap_free(first), SYMMAP_ERROR_ARGUMENT, "blocks of a custom kind lie in it");
  CHECK(symmap_free(second) == 0 && symmap_free(whole) == 0);
}

static void a_pair_that_repeats_an_address_is_refused(void) {
  int broken = symmap_register_kind(always_the_same, keep);
  void *block = symmap_alloc(8, broken, -1);
  NO_BLOCK(symmap_alloc(8, broken, -1), "overlaps a live block");
  CHECK(symmap_free(block) == 0);
}

static void freed_slabs_coalesce_and_the_heap_grows(void) {
  enum { COUNT = 20000 };
  static char *blocks[COUNT];
  char *base = unified(GIB);
  CHECK(base && (uintptr_t)base % PAGE == 0 && symmap_free(base) == 0);
  for (size_t i = 0; i < COUNT; i++) {
    blocks[i] = unified(1 + (i * 2654435761u % 400000 >> i % 16));
    CHECK(base <= blocks[i] && blocks[i] < base + GIB && (uintptr_t)blocks[i] % 64 == 0);
  }
  for (size_t i = 0; i < COUNT; i++) CHECK(symmap_free(blocks[i * 7919 % COUNT]) == 0);
  CHECK(unified(GIB) == base);
  char *more = unified(GIB + GIB / 2 + 1);
  CHECK(more && (more >= base + GIB || more + GIB + GIB / 2 < base));
  more[0] = more[GIB + GIB / 2] = 1;
  CHECK(symmap_kind_of(more + GIB + GIB / 2) == SYMMAP_KIND_UNIFIED);
  CHECK(symmap_free(base) == 0 && symmap_free(more) == 0);
}

static void *churn(void *number) {
  unsigned seed = (unsigned)(uintptr_t)number;
  uintptr_t *live[64] = {0};
  for (int step = 0; step < 20000; step++) {
    uintptr_t **slot = &live[rand_r(&seed) % 64];
    if (*slot) CHECK(**slot == (uintptr_t)slot && symmap_free(*slot) == 0);
    int kind = step % 4 ? SYMMAP_KIND_UNIFIED : SYMMAP_KIND_HOST;
    CHECK((*slot = symmap_alloc(8 + (size_t)(rand_r(&seed) % 300000 >> step % 15), kind, -1)));
    CHECK(symmap_kind_of(*slot) == kind);
    **slot = (uintptr_t)slot;
  }
  for (int i = 0; i < 64; i++) CHECK(symmap_free(live[i]) == 0);
  return NULL;
}

static void threads_never_get_the_same_block(void) {
  pthread_t threads[4];
  for (uintptr_t i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(manual), CASE(every_byte_of_a_block_has_its_kind), CASE(each_kind_is_what_it_says),
            CASE(empty_blocks_have_addresses_of_their_own), CASE(a_bad_free_changes_nothing),
            CASE(sizes_near_the_largest_give_null), CASE(bad_kinds_and_devices_give_null),
            CASE(a_registered_pair_is_a_kind), CASE(a_registered_pair_may_use_the_other_kinds),
            CASE(a_pair_that_repeats_an_address_is_refused),
            CASE(a_double_free_of_a_piece_spares_its_pool), CASE(freed_slabs_coalesce_and_the_heap_grows),
            CASE(threads_never_get_the_same_block));
  puts(has_cuda() ? "with CUDA" : "without CUDA");
}
