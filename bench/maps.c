/* The targets of the hook and the heap. */
#include <omp.h>
#include <shmem.h>
#include <symmap.h>

#include "measure.h"
#include "peers/pipes.h"
#include "work.h"

static int me, peer, device;
static uint64_t *table, random_state;
static void *blocks[MANY_LIVE];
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

static double churn_among_few(long count) { return churn(FEW_LIVE, count); }
static double churn_among_many(long count) { return churn(MANY_LIVE, count); }

/* What a mapped block costs in host memory, less what it costs with no symmap. */
static void measure_bookkeeping(void) {
  double all = bytes_for_a_map(MANY_LIVE), theirs = ask(stock, BYTES_FOR_A_MAP, 0, MANY_LIVE);
  char detail[80];
  snprintf(detail, sizeof detail, "%.0f bytes, of which %.0f are libomptarget's", all, theirs);
  if (me == 0) report("Bytes of bookkeeping for a mapped block", all - theirs, "<=", 255, detail);
}

static void put_words(long count) {
  for (long i = 0; i < count; i++) symmap_putmem(table, table + 64, sizeof *table, me);
}

static double put_beside_a_task(long count) {
  /* The task sleeps until the puts are over, so it takes no time from them. */
  int wake[2];
  demand(pipe(wake) == 0, "a pipe can't be made");
  int sleeper = wake[0];
#pragma omp target nowait
  (void)!read(sleeper, &(char){0}, 1);
  usleep(2000);
  double seconds = time_of(put_words, count);
  close(wake[1]);
#pragma omp taskwait
  close(sleeper);
  return seconds;
}

static double put_with_no_task(long count) { return usleep(2000), time_of(put_words, count); }

int main(void) {
  symmap_init();
  me = symmap_my_pe(), peer = 1 - me, random_state = (uint64_t)me, device = me % omp_get_num_devices();
  omp_set_default_device(device);
  stock = open_pipes("stock", me, 1);
  /* In a job of its own, where no earlier buffer has left spare capacity in the registry. */
  if (getenv("BENCH_BOOKKEEPING")) return measure_bookkeeping(), symmap_finalize();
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
  /* Last, since libomp's helper threads stay. A GPU's kernel can't sleep on a pipe. */
  struct way puts[] = {{.timed = put_beside_a_task}, {.timed = put_with_no_task}};
  if (!on_gpu) race(puts, 2, 200000, line_up);
  if (!on_gpu && me == 0) report_cost("Put: time beside a nowait task over none", puts[0].seconds, puts[1].seconds, 1.2);
  symmap_finalize();
}
