/* An exchange of data that is written and read, against MPI on the faster of its two routes. With BENCH_OVER_MPI,
 * symmap runs on its MPI transport. */
#include <mpi.h>
#include <symmap.h>

#include "exchange.h"
#include "used.h"

static struct pipes ob1, ucx;

static void exchange_used(long count) {
  char *from = symmap_ptr(out, 1 - peer), *to = symmap_ptr(in, 1 - peer);
  for (long i = 0; i < count; i++) {
    write_lines(from, bytes, (long)step + 1);
    exchange(1);
    check_lines(to + step % 2 * LARGEST_EXCHANGE, bytes, (long)step);
  }
}

static double by_ob1(long count) { return ask(ob1, EXCHANGE, (long)bytes, count); }
static double by_ucx(long count) { return ask(ucx, EXCHANGE, (long)bytes, count); }

int main(void) {
  int over_mpi = getenv("BENCH_OVER_MPI") != NULL;
  if (over_mpi) MPI_Init(NULL, NULL);
  symmap_init();
  prepare_exchange();
  ob1 = open_pipes("ob1", 1 - peer, 1), ucx = open_pipes("ucx", 1 - peer, 1);
  int on_tcp = !symmap_ptr(in, peer);

  const struct {
    const char *name;
    size_t bytes;
    long count, count_on_tcp;
    double gain;
  } sizes[] = {{"8 B", 8, 20000, 300, 2}, {"4 KiB", 4096, 5000, 300, 1.25}, {"256 KiB", 256 << 10, 200, 30, 1.25},
               {"8 MiB", 8 << 20, 10, 2, 1.25}};
  for (int s = 0; s < 4; s++) {
    struct way ways[] = {{.run = exchange_used}, {.timed = by_ob1}, {.timed = by_ucx}};
    bytes = sizes[s].bytes;
    race(ways, 3, on_tcp ? sizes[s].count_on_tcp : sizes[s].count, line_up);
    int best = ways[1].seconds < ways[2].seconds ? 1 : 2;
    char what[96];
    snprintf(what, sizeof what, "%s of used data%s: faster than MPI (%s)", sizes[s].name,
             on_tcp ? " on TCP" : over_mpi ? " over MPI" : "", best == 1 ? "ob1" : "ucx");
    if (peer == 1) report_gain(what, ways[0].seconds, ways[best].seconds, on_tcp ? 1 : sizes[s].gain);
  }
  symmap_finalize();
  if (over_mpi) MPI_Finalize();
}
