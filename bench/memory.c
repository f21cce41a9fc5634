/* The speed targets of memory kinds. They involve no other PE, so all but PE 0 leave at once. */
#include <stdint.h>
#include <symmap.h>

#include "measure.h"

enum { LIVE = 10000, FEW = 100, MANY = 100000, CALLS = 100000 };

static void require(int holds) {
  if (holds) return;
  fprintf(stderr, "bench/memory: %s\n", symmap_last_error());
  exit(1);
}

static uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(*state >> 32);
}

static size_t below(uint64_t *state, size_t bound) { return (size_t)((uint64_t)next_random(state) * bound >> 32); }

/* From 16 bytes up, with each of `doublings` as likely as any other. */
static size_t random_size(uint64_t *state, size_t doublings) {
  size_t least = (size_t)16 << below(state, doublings);
  return least + below(state, least);
}

/* Each step frees one of LIVE blocks, at random, and takes another of 16 bytes to 16 KiB. Both ways take the same. */
static void churn_unified(long count) {
  static void *live[LIVE];
  static uint64_t state;
  while (count--) {
    void **slot = &live[below(&state, LIVE)];
    require(symmap_free(*slot) == 0);
    require((*slot = symmap_alloc(random_size(&state, 10), SYMMAP_KIND_UNIFIED, -1)) != NULL);
  }
}

static void churn_malloc(long count) {
  static void *live[LIVE];
  static uint64_t state;
  while (count--) {
    void **slot = &live[below(&state, LIVE)];
    free(*slot);
    require((*slot = malloc(random_size(&state, 10))) != NULL);
  }
}

/* glibc's best case: a small block that comes straight back from the thread's cache. */
static void *volatile escape;

static void pair_unified(long count) {
  while (count--) require(symmap_free(escape = symmap_alloc(256, SYMMAP_KIND_UNIFIED, -1)) == 0);
}

static void pair_malloc(long count) {
  while (count--) free(escape = malloc(256));
}

static void compare(const char *what, void (*ours)(long), void (*theirs)(long)) {
  struct way ways[] = {{.run = ours}, {.run = theirs}};
  race(ways, 2, CALLS, NULL);
  report_cost(what, ways[0].seconds, ways[1].seconds, 3);
}

static char *ranges[MANY];
/* Made ahead, and read in order, so that the benchmark adds no cache misses of its own. */
static char *points[CALLS];
static int kind;

static char *new_block(uint64_t *state) { return symmap_alloc(random_size(state, 6), kind, -1); }

/* These are 16 to 63 bytes, so that MANY fit under the usual limit of 8 MiB on locked memory. */
static char *new_pin(uint64_t *state) {
  static char buffer[MANY * 64], *next = buffer;
  char *start = next;
  next += random_size(state, 2);
  return symmap_pin(start, (size_t)(next - start), -1, NULL) == 0 ? start : NULL;
}

static void ask_kinds(long count) {
  for (long i = 0; i < count; i++) require(symmap_kind_of(points[i]) == kind);
}

static void pin_again(long count) {
  void *accessible;
  for (long i = 0; i < count; i++) require(symmap_pin(points[i], 8, -1, &accessible) == 0);
}

/* The tables belong to the process, so the two sizes can't take turns. */
static void scale(const char *what, char *(*new_range)(uint64_t *), void (*run)(long)) {
  uint64_t state = 1;
  const size_t sizes[] = {FEW, MANY};
  struct way ways[] = {{.run = run}, {.run = run}};
  for (size_t way = 0, made = 0; way < 2; way++) {
    for (; made < sizes[way]; made++) require((ranges[made] = new_range(&state)) != NULL);
    for (size_t i = 0; i < CALLS; i++) points[i] = ranges[below(&state, made)] + below(&state, 8);
    race(&ways[way], 1, CALLS, NULL);
  }
  report_cost(what, ways[1].seconds, ways[0].seconds, 3);
}

static void scale_kind(const char *what, int which) {
  kind = which;
  scale(what, new_block, ask_kinds);
  for (size_t i = 0; i < MANY; i++) require(symmap_free(ranges[i]) == 0);
}

int main(void) {
  require(symmap_init() == 0);
  int pe = symmap_my_pe();
  require(symmap_finalize() == 0);
  if (pe != 0) return 0;
  scale_kind("kind of a host block, among 100,000 against 100", SYMMAP_KIND_HOST);
  scale_kind("kind of a unified block, among 100,000 against 100", SYMMAP_KIND_UNIFIED);
  compare("unified allocate and free against malloc, 10,000 live blocks of mixed sizes", churn_unified, churn_malloc);
  compare("unified allocate and free against malloc, one small block", pair_unified, pair_malloc);
  scale("repeated pin, among 100,000 ranges against 100", new_pin, pin_again);
}
