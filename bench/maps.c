/* The targets of the hook and the heap. */
#include <malloc.h>
#include <omp.h>
#include <shmem.h>
#include <symmap.h>

#include "measure.h"
#include "peers/pipes.h"
#include "work.h"

enum { FEW = 1000, MANY = 100000, CELL = 64 };

static int me, peer, device;
static uint64_t *table, random_state;
static void *blocks[MANY];
static struct pipes stock;

static void line_up(void) { symmap_barrier_all(); }

static inline void update(uint64_t *words) {
  uint64_t *word = words + next_random(&random_state) % TABLE_WORDS;
  shmem_uint64_p(word, shmem_uint64_g(word, peer) ^ random_state, peer);
  shmem_quiet();
}

static void update_in_construct(long count) {
  uint64_t *words = table;
  for (long i = 0; i < count; i++) {
#pragma omp target data use_device_ptr(words)
    update(words);
  }
}

static void update_with_no_construct(long count) {
  uint64_t *words = omp_get_mapped_ptr(table, device);
  for (long i = 0; i < count; i++) update(words);
}

static double stock_launch(long count) { return ask(stock, LAUNCH, 0, count); }
static double stock_map_eight(long count) { return ask(stock, MAP_EIGHT, 0, count); }
static double stock_map_large(long count) { return ask(stock, MAP_LARGE, 0, count); }

/* With `live` blocks, frees one at random and allocates another. Both PEs draw the same numbers. */
static double churn(int live, long count) {
  uint64_t state = 1;
  for (int i = 0; i < live; i++) blocks[i] = omp_target_alloc(1 + next_random(&state) % 1024, device);
  double start = now();
  for (long i = 0; i < count; i++) {
    void **block = &blocks[next_random(&state) % (uint64_t)live];
    omp_target_free(*block, device);
    *block = omp_target_alloc(1 + next_random(&state) % 1024, device);
  }
  double seconds = now() - start;
  for (int i = 0; i < live; i++) omp_target_free(blocks[i], device);
  return seconds;
}

static double churn_among_few(long count) { return churn(FEW, count); }
static double churn_among_many(long count) { return churn(MANY, count); }

static double heap_in_use(void) {
  struct mallinfo2 info = mallinfo2();
  return (double)(info.uordblks + info.hblkhd);
}

/* What a mapped block costs in host memory, less libomptarget's own entry, which an association makes too. */
static void measure_bookkeeping(void) {
  char *cells = filled(2 * MANY * CELL), *copy = omp_target_alloc(CELL, device), detail[80];
  double before = heap_in_use();
  for (int i = 0; i < MANY; i++) {
#pragma omp target enter data map(alloc : cells[i * CELL : CELL])
  }
  double mapped = heap_in_use();
  for (int i = MANY; i < 2 * MANY; i++) omp_target_associate_ptr(cells + i * CELL, copy, CELL, 0, device);
  double all = (mapped - before) / MANY, theirs = (heap_in_use() - mapped) / MANY;
  snprintf(detail, sizeof detail, "%.0f bytes, of which %.0f are libomptarget's", all, theirs);
  if (me == 0) report("Bytes of bookkeeping for a mapped block", all - theirs, "<=", 255, detail);
}

int main(void) {
  symmap_init();
  me = symmap_my_pe(), peer = 1 - me, random_state = (uint64_t)me, device = me % omp_get_num_devices();
  omp_set_default_device(device);
  stock = open_pipes("stock", me, 1);
  uint64_t *words = table = (uint64_t *)filled(TABLE_WORDS * sizeof *table);
#pragma omp target enter data map(to : words[0 : TABLE_WORDS])
  /* OpenSHMEM's heap is no memory for a GPU. */
  int on_gpu = getenv("BENCH_GPU") != NULL;

  struct way updates[] = {{.run = update_in_construct}, {.run = update_with_no_construct}};
  struct way launches[] = {{.run = launch}, {.timed = stock_launch}};
  struct way eight[] = {{.run = map_eight}, {.timed = stock_map_eight}, {.timed = map_eight_by_shmem_malloc}};
  struct way large[] = {{.run = map_large}, {.timed = stock_map_large}};
  struct way churns[] = {{.timed = churn_among_many}, {.timed = churn_among_few}};
  race(updates, 2, on_gpu ? 1000 : 100000, line_up);
  race(launches, 2, 10000, line_up);
  race(eight, on_gpu ? 2 : 3, 2000, line_up);
  race(large, 2, 2, line_up);
  race(churns, 2, 20000, line_up);
  if (me == 0) {
    report_cost("Get and put: time in use_device_ptr over no construct", updates[0].seconds, updates[1].seconds, 1.4);
    report_cost("Kernel launch: time over stock", launches[0].seconds, launches[1].seconds, 1.05);
    report_cost("Map and unmap 8 buffers: time over stock", eight[0].seconds, eight[1].seconds, 1.25);
    if (!on_gpu) report_gain("Map and unmap 8 buffers: faster than with shmem_malloc", eight[0].seconds, eight[2].seconds, 1);
    report_gain("map(to:) of 64 MiB: faster than stock", large[0].seconds, large[1].seconds, 4);
    report_cost("Allocation: time with 100,000 blocks live over 1,000", churns[0].seconds, churns[1].seconds, 2);
  }
  measure_bookkeeping();
  symmap_finalize();
}
