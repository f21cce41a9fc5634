/* A little of everything, for the statistics and the trace to report. */
#include <symmap.h>

#include "check.h"

int main(void) {
  symmap_init();
  int next = (symmap_my_pe() + 1) % symmap_n_pes();
  size_t n = 1 << 18;
  long *big = counting(n, 0), *kept = counting(16, 0);
  uint64_t *signal = symmap_signal_alloc(1);
#line 20 "a \"quoted\" <name>\\.c"
#pragma omp target enter data map(to : kept[0 : 16])
#line 30 "observed.c"
  for (uint64_t step = 1; step <= 3; step++) {
#pragma omp target data map(to : big[0 : n])
    {
      symmap_barrier_all();
      /* The second call finds both sides remembered, and counts all the same. */
      for (int i = 0; i < 2; i++) symmap_putmem(big, big + n / 2, 1 << 18, next);
      symmap_putmem_signal(big, big + n / 2, 1 << 19, signal, step, SYMMAP_SIGNAL_SET, next);
      symmap_signal_wait_until(signal, SYMMAP_CMP_GE, step, NULL);
    }
  }
  for (int i = 0; i < atoi(getenv("BARRIERS") ? getenv("BARRIERS") : "0"); i++) symmap_barrier_all();

  symmap_stats stats;
  symmap_buffer_stats buffers[2];
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0);
  CHECK(stats.heap_bytes == 1 << 30 && stats.used_bytes == 256 && stats.high_water_bytes == 256 + (2 << 20));
  CHECK(stats.suggested_heap_bytes == 3 << 20 && stats.allocations == 4 && stats.gpu_bytes == 0);
  CHECK((getenv("UCX_TLS") ? stats.network_bytes : stats.shared_memory_bytes) == (getenv("SYMMAP_STATS") ? 3 << 20 : 0));
  CHECK(symmap_get_buffers(SYMMAP_BUFFERS_LARGEST, buffers, 1) == 2 && buffers[0].bytes == 2 << 20);
  CHECK(strcmp(buffers[0].name, "`big[0:n]`") == 0 && strcmp(buffers[0].place, "observed.c:31") == 0);
  CHECK(symmap_get_buffers(SYMMAP_BUFFERS_LIVE, buffers, 2) == 1 && buffers[0].bytes == 128);
  REFUSED(symmap_get_stats(NULL, 8), SYMMAP_ERROR_ARGUMENT, "null");
  REFUSED(symmap_get_buffers(0, buffers, 2), SYMMAP_ERROR_ARGUMENT, "SYMMAP_BUFFERS_");
  symmap_finalize();
}
