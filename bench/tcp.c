/* The targets over TCP, on loopback. */
#include <shmem.h>
#include <symmap.h>

#include "exchange.h"
#include "loopback.h"

static void exchange_by_openshmem(long count) {
  char *from = omp_get_mapped_ptr(out, 0), *to = omp_get_mapped_ptr(in, 0);
  for (long i = 0; i < count; i++) {
    step++;
    shmem_putmem(to + step % 2 * LARGEST_EXCHANGE, from, bytes, peer);
    shmem_fence();
    shmem_uint64_p(arrived, step, peer);
    shmem_uint64_wait_until(arrived, SHMEM_CMP_GE, step);
  }
}

int main(void) {
  if (getenv("BENCH_GPU")) return fputs("skipped on a GPU: the targets over TCP\n", stderr), 0;
  symmap_init();
  prepare_exchange();

  const char *names[] = {"8 B exchange on TCP: time over OpenSHMEM", "4 KiB exchange on TCP: time over OpenSHMEM",
                         "8 MiB exchange on TCP: time over OpenSHMEM"};
  const size_t sizes[] = {8, 4096, 8 << 20};
  for (int s = 0; s < 3; s++) {
    struct way ways[] = {{.run = exchange}, {.run = exchange_by_openshmem}};
    bytes = sizes[s];
    race_on_tcp(ways, 2, s < 2 ? 500 : 3, (long)bytes, line_up);
    if (peer == 1) report_cost(names[s], ways[0].seconds, ways[1].seconds, 1.1);
  }
  struct way eight[] = {{.run = map_eight}, {.timed = map_eight_by_shmem_malloc}};
  race_on_tcp(eight, 2, 200, 0, line_up);
  if (peer == 1) report_gain("Map and unmap 8 buffers on TCP: faster than with shmem_malloc", eight[0].seconds, eight[1].seconds, 1);
  symmap_finalize();
}
