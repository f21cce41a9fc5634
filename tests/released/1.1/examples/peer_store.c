/* A kernel stores its results straight into the next PE's mapped buffer. */
#include <omp.h>
#include <stdio.h>
#include <symmap.h>

enum { N = 100000 };
static long inbox[N], outbox[N];

/* `results` is a device address. The kernel can't tell whose memory it is. */
static void compute(long *results, long pe) {
#pragma omp target teams distribute parallel for is_device_ptr(results)
  for (long i = 0; i < N; i++) results[i] = i * i + pe;
}

int main(void) {
  symmap_init();
  omp_set_default_device(symmap_node_pe() % omp_get_num_devices());
  int me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;

#pragma omp target data map(from : inbox) map(alloc : outbox)
  {
    long *theirs = symmap_ptr(inbox, next);
    if (theirs) {
      compute(theirs, me);
    } else { /* Out of reach of stores, as on another node. */
      compute(symmap_ptr(outbox, me), me);
      symmap_putmem(inbox, outbox, sizeof outbox, next);
    }
    printf("PE %d reached PE %d by %s\n", me, next, theirs ? "stores from its kernel" : "a put");
    symmap_barrier_all(); /* The end of the region copies `inbox` out, so it must be complete. */
  }

  long wrong = 0;
  for (long i = 0; i < N; i++) wrong += inbox[i] != i * i + previous;
  if (wrong) fprintf(stderr, "peer_store: %ld wrong values on PE %d.\n", wrong, me);
  symmap_finalize();
  return wrong != 0;
}
