/* What the programs that need a GPU share. ON_GPU says how many GPUs they spread over. */
#ifndef GPU_H
#define GPU_H

#include "arrays.h"
#include "cuda_calls.h"

static int me, pes, next, previous, gpus;

static inline void start_on_gpus(void) {
  symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  gpus = getenv("ON_GPU") ? atoi(getenv("ON_GPU")) : 1;
  omp_set_default_device(symmap_node_pe() % gpus);
}

static inline void step(symmap_exchange *x) { CHECK(symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0); }

#endif
