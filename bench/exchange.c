/* The targets of communication on one node. With BENCH_OVER_MPI, symmap runs on its MPI transport. */
#include <mpi.h>
#include <omp.h>
#include <shmem.h>
#include <stdatomic.h>
#include <symmap.h>

#include "exchange.h"
#include "peers/pipes.h"

enum { MANY = 1000 };

static int me, over_mpi, on_gpu;
static char *others;
static uint64_t *table, random_state;
static struct pipes stock, rust;

/* The machine's limit: the same memory, with every address looked up beforehand and nothing checked. */
static void exchange_bare(long count) {
  char *from = symmap_ptr(out, me), *to = symmap_ptr(in, peer);
  _Atomic uint64_t *ours = (_Atomic uint64_t *)arrived, *theirs = symmap_ptr(arrived, peer);
  for (long i = 0; i < count; i++) {
    step++;
    memcpy(to + step % 2 * LARGEST_EXCHANGE, from, bytes);
    atomic_store_explicit(theirs, step, memory_order_release);
    while (atomic_load_explicit(ours, memory_order_acquire) < step) {
    }
  }
}

static double exchange_staged(long count) { return ask(stock, EXCHANGE_STAGED, (long)bytes, count); }
static double exchange_in_rust(long count) { return ask(rust, EXCHANGE, (long)bytes, count); }

static double exchange_among_many(long count) {
  char *a = others;
  for (int i = 0; i < MANY - 2; i++) {
#pragma omp target enter data map(alloc : a[64 * i : 64])
  }
  double seconds = time_of(exchange, count);
  for (int i = 0; i < MANY - 2; i++) {
#pragma omp target exit data map(delete : a[64 * i : 64])
  }
  return seconds;
}

static void xor_by_symmap(long count) {
  uint64_t *words = table, state = random_state;
  for (long i = 0; i < count; i++) {
    uint64_t *word = words + next_random(&state) % TABLE_WORDS;
    symmap_uint64_atomic_xor(word, state, peer);
  }
  symmap_quiet();
  random_state = state;
}

static void xor_by_openshmem(long count) {
  uint64_t *words = symmap_ptr(table, me), state = random_state;
  for (long i = 0; i < count; i++) {
    uint64_t *word = words + next_random(&state) % TABLE_WORDS;
    shmem_uint64_atomic_xor(word, state, peer);
  }
  shmem_quiet();
  random_state = state;
}

static double xor_in_rust(long count) { return ask(rust, XOR, 0, count); }

static const char *named(const char *size, const char *what) {
  static char text[160];
  snprintf(text, sizeof text, "%s exchange%s: %s", size, over_mpi ? " over MPI" : "", what);
  return text;
}

static void report_likeness(const char *what, double in_rust, double in_c) {
  report_times(what, in_rust > in_c ? in_rust / in_c : in_c / in_rust, "<=", 1.1, in_rust, in_c);
}

static void race_exchanges(void) {
  const struct {
    const char *name;
    size_t bytes;
    long count;
    double over_staging, over_bare;
  } sizes[] = {{"8 B", 8, 20000, 10, 1.3}, {"4 KiB", 4096, 5000, 10, 1.3}, {"8 MiB", 8 << 20, 10, 2.8, 1.05}};
  for (int s = 0; s < 3; s++) {
    struct way ways[] = {{.run = exchange}, {.timed = exchange_staged}, {.run = exchange_bare},
                         {.timed = exchange_among_many}, {.timed = exchange_in_rust}};
    const char *size = sizes[s].name;
    bytes = sizes[s].bytes;
    /* On a GPU, the CPU can't make the bare copy. */
    race(ways, on_gpu ? 2 : over_mpi ? 3 : 5, sizes[s].count, line_up);
    double ours = ways[0].seconds;
    if (me != 0) continue;
    report_gain(named(size, "faster than staging"), ours, ways[1].seconds, sizes[s].over_staging);
    if (on_gpu) continue;
    report_cost(named(size, "time over memcpy and flag"), ours, ways[2].seconds, sizes[s].over_bare);
    if (over_mpi) continue;
    report_cost(named(size, "time with 1,000 buffers over two"), ways[3].seconds, ours, 1.2);
    report_likeness(named(size, "Rust and C, slower over faster"), ways[4].seconds, ours);
  }
}

static void race_atomics(void) {
  uint64_t *words = table = (uint64_t *)filled(TABLE_WORDS * sizeof *table);
#pragma omp target enter data map(to : words[0 : TABLE_WORDS])
  struct way ways[] = {{.run = xor_by_symmap}, {.run = xor_by_openshmem}, {.timed = xor_in_rust}};
  race(ways, 3, 2000000, line_up);
  if (me != 0) return;
  report_gain("Random atomic xor: faster than OpenSHMEM's", ways[0].seconds, ways[1].seconds, 2);
  report_likeness("Random atomic xor: Rust and C, slower over faster", ways[2].seconds, ways[0].seconds);
}

int main(void) {
  over_mpi = getenv("BENCH_OVER_MPI") != NULL, on_gpu = getenv("BENCH_GPU") != NULL;
  if (over_mpi) MPI_Init(NULL, NULL);
  symmap_init();
  me = symmap_my_pe(), random_state = (uint64_t)me;
  omp_set_default_device(me % omp_get_num_devices());
  stock = open_pipes("stock", me, 1);
  if (!over_mpi) rust = open_pipes("rust", me, 1);
  others = filled(64 * 1024);
  prepare_exchange();

  race_exchanges();
  if (!over_mpi && !on_gpu) race_atomics();
  if (on_gpu && me == 0) fputs("skipped on a GPU: the targets against memcpy, Rust and atomics\n", stderr);
  symmap_finalize();
  if (over_mpi) MPI_Finalize();
}
