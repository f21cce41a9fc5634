/* Pinned ranges. Every case holds without CUDA, on the stand-in and on a GPU. No OpenMP. */
#include <pthread.h>

#include "memory_check.h"

static int pin(void *host, size_t bytes) { return symmap_pin(host, bytes, -1, NULL); }
static int unpin(void *host) { return symmap_unpin(host, -1); }

static void pin_outside(void *host, size_t bytes) {
  CHECK((has_cuda() ? CUDA(cuMemHostRegister_v2, void *, size_t, unsigned)(host, bytes, 3) : mlock(host, bytes)) == 0);
}

static void manual(void) {
  char *buffer = new_pages(4);
  void *whole, *part;
  symmap_pin(buffer, 8000, -1, &whole);
  symmap_pin(buffer + 100, 50, -1, &part); /* shares the range: part is whole + 100 */
  symmap_unpin(buffer, -1);
  symmap_unpin(buffer + 100, -1); /* the last pin: the pages are unlocked */
  CHECK(part == (char *)whole + 100 && !is_locked(buffer));
}

static void pins_are_counted(void) {
  char *host = new_pages(4) + 24;
  for (int i = 0; i < 3; i++) CHECK(pin(host, 2 * PAGE) == 0);
  for (int i = 0; i < 3; i++) CHECK(is_locked(host) && is_locked(host + 2 * PAGE - 1) && unpin(host) == 0);
  CHECK(!is_locked(host) && !is_locked(host + PAGE) && !is_locked(host + 2 * PAGE - 1));
  REFUSED(unpin(host), SYMMAP_ERROR_ARGUMENT, "not pinned");
  CHECK(pin(host, 8) == 0 && is_locked(host) && unpin(host) == 0 && !is_locked(host));
}

static void a_part_shares_the_range_at_its_offset(void) {
  char *host = new_pages(4);
  void *whole, *part;
  CHECK(symmap_pin(host, 3 * PAGE, 0, &whole) == 0 && symmap_pin(host + PAGE + 5, 2 * PAGE - 5, 0, &part) == 0);
  CHECK(part == (char *)whole + PAGE + 5);
  CHECK((uintptr_t)part == (has_cuda() ? attribute(DEVICE_POINTER, host + PAGE + 5) : (uintptr_t)host + PAGE + 5));
  CHECK(symmap_unpin(host, 0) == 0 && is_locked(host) && symmap_unpin(host + PAGE + 5, 0) == 0 && !is_locked(host));
}

static void a_partial_overlap_is_refused_and_leaves_nothing(void) {
  char *before = new_pages(6), *host = before + 2 * PAGE, *end = host + 2 * PAGE;
  CHECK(pin(host, 2 * PAGE) == 0);
  void *accessible = &accessible;
  REFUSED(symmap_pin(before, 2 * PAGE + 1, -1, &accessible), SYMMAP_ERROR_ARGUMENT, "overlaps");
  REFUSED(symmap_pin(end - 1, PAGE, -1, &accessible), SYMMAP_ERROR_ARGUMENT, "overlaps");
  REFUSED(symmap_pin(host, 2 * PAGE + 1, -1, &accessible), SYMMAP_ERROR_ARGUMENT, "overlaps");
  REFUSED(symmap_pin(before, 6 * PAGE, -1, &accessible), SYMMAP_ERROR_ARGUMENT, "overlaps");
  CHECK(accessible == &accessible && !is_locked(before) && !is_locked(end) && unpin(before) < 0 && unpin(end) < 0);
  CHECK(unpin(host) == 0 && !is_locked(host) && unpin(host) < 0);
  CHECK(pin(before, 6 * PAGE) == 0 && unpin(before) == 0);
}

static void neighbours_on_a_page_do_not_unlock_each_other(void) {
  char *pages = new_pages(3), *starts[] = {pages, pages + PAGE + 100, pages + PAGE + 200, pages + 3 * PAGE};
  for (int last = 0; last < 3; last++) {
    for (int i = 0; i < 3; i++) CHECK(pin(starts[i], (size_t)(starts[i + 1] - starts[i])) == 0);
    CHECK(unpin(starts[(last + 1) % 3]) == 0 && unpin(starts[(last + 2) % 3]) == 0);
    CHECK(is_locked(starts[last]) && is_locked(starts[last + 1] - 1));
    CHECK(is_locked(pages) == (last == 0) && is_locked(pages + 2 * PAGE) == (last == 2));
    CHECK(unpin(starts[last]) == 0);
    for (int i = 0; i < 3; i++) CHECK(!is_locked(starts[i]));
  }
}

static void an_outside_pin_is_adopted_whole_and_never_undone(void) {
  char *host = new_pages(8) + PAGE;
  pin_outside(host, 4 * PAGE);
  /* These two overlap in part, which only a range that holds both allows. */
  CHECK(pin(host + PAGE, PAGE) == 0 && pin(host + PAGE + 8, 3 * PAGE - 8) == 0);
  REFUSED(pin(host + PAGE, 4 * PAGE), SYMMAP_ERROR_ARGUMENT, "overlaps");
  CHECK(pin(host + 4 * PAGE, PAGE) == 0);
  CHECK(unpin(host + PAGE) == 0 && unpin(host + PAGE + 8) == 0 && unpin(host + PAGE) < 0);
  /* The kernel now sees one locked area, of which the last page is symmap's. */
  CHECK(pin(host, 8) == 0 && unpin(host + 4 * PAGE) == 0 && !is_locked(host + 4 * PAGE) && unpin(host) == 0);
  for (size_t page = 0; page < 4; page++) CHECK(is_locked(host + page * PAGE));
}

static void a_pin_around_an_outside_one_leaves_it(void) {
  char *host = new_pages(5);
  pin_outside(host + 2 * PAGE, PAGE);
  if (has_cuda()) {
    REFUSED(pin(host, 5 * PAGE), SYMMAP_ERROR_ARGUMENT, "overlaps");
    REFUSED(pin(host + 2 * PAGE, 2 * PAGE), SYMMAP_ERROR_ARGUMENT, "overlaps");
  } else {
    CHECK(pin(host, 5 * PAGE) == 0 && is_locked(host) && is_locked(host + 4 * PAGE) && unpin(host) == 0);
  }
  for (size_t page = 0; page < 5; page++) CHECK(is_locked(host + page * PAGE) == (page == 2));
}

static void a_pinned_block_is_an_entry(void) {
  char *block = symmap_alloc(10000, SYMMAP_KIND_PINNED, -1);
  REFUSED(unpin(block), SYMMAP_ERROR_ARGUMENT, "no pin of the program's");
  REFUSED(pin(block + 9000, 1001), SYMMAP_ERROR_ARGUMENT, "overlaps");
  CHECK(pin(block + 100, 100) == 0);
  REFUSED(symmap_free(block), SYMMAP_ERROR_ARGUMENT, "in use (pins: 1");
  CHECK(symmap_kind_of(block) == SYMMAP_KIND_PINNED && unpin(block + 100) == 0 && is_locked(block + 100));
  CHECK(symmap_free(block) == 0);
  REFUSED(unpin(block), SYMMAP_ERROR_ARGUMENT, "not pinned");
}

static void a_block_with_a_pin_is_not_freed(void) {
  /* With CUDA the unified heap is managed memory, which is adopted as a whole. */
  const int kinds[] = {SYMMAP_KIND_HOST, has_cuda() ? SYMMAP_KIND_MANAGED : SYMMAP_KIND_UNIFIED};
  for (int k = 0; k < 2; k++) {
    char *block = symmap_alloc(2 * MIB, kinds[k], -1);
    CHECK(pin(block + 64, 64) == 0);
    REFUSED(symmap_free(block), SYMMAP_ERROR_ARGUMENT, "in use");
    CHECK(unpin(block + 64) == 0 && symmap_free(block) == 0);
  }
}

static void constants_can_be_pinned(void) {
  static const char table[20000] = {1};
  CHECK(pin((void *)table, sizeof table) == 0 && is_locked(table) && unpin((void *)table) == 0 && !is_locked(table));
}

static void bad_ranges_are_refused(void) {
  char *host = new_pages(3);
  REFUSED(pin(NULL, 8), SYMMAP_ERROR_ARGUMENT, "null");
  REFUSED(pin(host, 0), SYMMAP_ERROR_ARGUMENT, "empty");
  REFUSED(pin(host, SIZE_MAX - 100), SYMMAP_ERROR_OVERFLOW, "overflows");
  REFUSED(pin((void *)-100, 50), SYMMAP_ERROR_OVERFLOW, "overflows");
  REFUSED(symmap_pin(host, 8, 99, NULL), SYMMAP_ERROR_ARGUMENT, "no device 99");
  CHECK(pin(host, 8) == 0 && symmap_unpin(host, 99) < 0 && is_locked(host) && unpin(host) == 0);
  CHECK(mprotect(host + PAGE, PAGE, PROT_NONE) == 0 && pin(host, 3 * PAGE) < 0 && !is_locked(host));
  CHECK(munmap(host + PAGE, PAGE) == 0 && pin(host, 3 * PAGE) < 0 && !is_locked(host) && unpin(host) < 0);
  if (has_cuda()) {
    void *on_device = symmap_alloc(64, SYMMAP_KIND_DEVICE, -1);
    REFUSED(pin(on_device, 64), SYMMAP_ERROR_ARGUMENT, "device memory");
    CHECK(symmap_free(on_device) == 0);
  }
}

static void *pin_often(void *host) {
  for (int i = 0; i < 200; i++) CHECK(pin(host, 100) == 0 && unpin(host) == 0);
  return NULL;
}

static void threads_share_ranges_and_pages(void) {
  char *host = new_pages(1);
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, pin_often, host + i / 2 * 100) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  CHECK(!is_locked(host) && !is_locked(host + 100));
}

int main(int argc, char **argv) {
  if (has_cuda()) use_gpu(0);
  RUN_CASES(argc, argv, CASE(manual), CASE(pins_are_counted), CASE(a_part_shares_the_range_at_its_offset),
            CASE(a_partial_overlap_is_refused_and_leaves_nothing), CASE(neighbours_on_a_page_do_not_unlock_each_other),
            CASE(an_outside_pin_is_adopted_whole_and_never_undone), CASE(a_pin_around_an_outside_one_leaves_it),
            CASE(a_pinned_block_is_an_entry), CASE(a_block_with_a_pin_is_not_freed), CASE(constants_can_be_pinned),
            CASE(bad_ranges_are_refused), CASE(threads_share_ranges_and_pages));
  puts(has_cuda() ? "with CUDA" : "without CUDA");
}
