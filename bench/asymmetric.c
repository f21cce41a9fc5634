/* The targets of asymmetric maps and references. It runs on any even number of PEs, on shared memory or on TCP. */
#include <symmap.h>

#include "loopback.h"
#include "peers/pipes.h"
#include "work.h"

static int me, pes, peer;
static struct pipes stock;
static size_t bytes;
static long *source, *symmetric, *asymmetric, step;
static symmap_ref ref;

static void line_up(void) { symmap_barrier_all(); }

static double our_one(long count) { return cpu_time_of(map_one, count); }
static double our_eight(long count) { return cpu_time_of(map_eight, count); }
static double stock_one(long count) { return ask(stock, MAP_ONE_ALONE, 0, count); }
static double stock_eight(long count) { return ask(stock, MAP_EIGHT_ALONE, 0, count); }

static void compare_maps(void) {
  struct way one[] = {{.timed = our_one}, {.timed = stock_one}}, eight[] = {{.timed = our_eight}, {.timed = stock_eight}};
  race(one, 2, 10000, line_up), race(eight, 2, 2000, line_up);
  char what[96];
  snprintf(what, sizeof what, "Asymmetric map and unmap of 1 buffer, on %d PEs: time over stock", pes);
  if (me == 0) report_cost(what, one[0].seconds, one[1].seconds, 1.05);
  snprintf(what, sizeof what, "Asymmetric map and unmap of 8 buffers, on %d PEs: time over stock", pes);
  if (me == 0) report_cost(what, eight[0].seconds, eight[1].seconds, 1.05);
}

static double map_among_few(long count) { return map_among(FEW_LIVE, count); }
static double map_among_many(long count) { return map_among(MANY_LIVE, count); }
static double stock_among_few(long count) { return ask(stock, MAP_AMONG, FEW_LIVE, count); }
static double stock_among_many(long count) { return ask(stock, MAP_AMONG, MANY_LIVE, count); }

static void compare_crowds(void) {
  struct way ways[] = {{.timed = map_among_many}, {.timed = map_among_few}, {.timed = stock_among_many}, {.timed = stock_among_few}};
  race(ways, 4, 10000, line_up);
  char detail[96];
  snprintf(detail, sizeof detail, "%.4g us against %.4g us; stock has %.4g us against %.4g us", ways[0].seconds * 1e6,
           ways[1].seconds * 1e6, ways[2].seconds * 1e6, ways[3].seconds * 1e6);
  if (me == 0) report("Asymmetric map: time with 100,000 buffers live over 1,000", ways[0].seconds / ways[1].seconds, "<=", 2, detail);
}

static void write_source(void) {
  step++;
  for (size_t word = 0; word < bytes / sizeof *source; word += 8) source[word] = step;
}

static void check_arrival(long *inbox) {
  symmap_barrier_all();
#pragma omp target update from(inbox[0 : 1])
  demand(*inbox == step, "a put was lost");
}

static void put_by_reference(long count) {
  for (long i = 0; i < count; i++) write_source(), symmap_ref_put(&ref, 0, source, bytes);
  check_arrival(asymmetric);
}

static void put_by_address(long count) {
  for (long i = 0; i < count; i++) write_source(), symmap_putmem(symmetric, source, bytes, peer);
  check_arrival(symmetric);
}

static void compare_puts(int on_tcp) {
  long *own = asymmetric = (long *)filled(SMALL_BYTES);
  symmap_ref refs[pes];
#pragma omp target enter data map(to : own[0 : SMALL_BYTES / sizeof *own])
  source = (long *)filled(SMALL_BYTES);
  symmap_ref_of(own, &refs[me]), symmap_allgather(refs, &refs[me], sizeof ref);
  ref = refs[peer];
  for (bytes = 8; bytes <= SMALL_BYTES; bytes *= SMALL_BYTES / 8) {
    struct way ways[] = {{.run = put_by_reference}, {.run = put_by_address}};
    if (on_tcp) race_on_tcp(ways, 2, 500, (long)bytes, line_up);
    else race(ways, 2, 100000, line_up);
    char what[96];
    snprintf(what, sizeof what, "Put of %zu B%s: time by a reference over symmetric", bytes, on_tcp ? " on TCP" : "");
    if (me == 0) report_cost(what, ways[0].seconds, ways[1].seconds, 1.2);
  }
}

int main(void) {
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes(), peer = me ^ 1;
  omp_set_default_device(me % omp_get_num_devices());
  long *shared = symmetric = (long *)filled(SMALL_BYTES);
#pragma omp target enter data map(to : shared[0 : SMALL_BYTES / sizeof *shared])
  symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC);
  int on_tcp = !symmap_ptr(shared, peer);
  if (!on_tcp) stock = open_pipes("stock", me, 1), compare_maps();
  if (pes == 2) compare_puts(on_tcp);
  if (pes == 2 && !on_tcp) compare_crowds();
  symmap_finalize();
}
