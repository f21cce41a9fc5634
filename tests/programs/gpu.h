/* What the programs that need a GPU share. ON_GPU says how many GPUs they spread over. */
#ifndef GPU_H
#define GPU_H

#include <dlfcn.h>

#include "arrays.h"

#define MIB ((size_t)1 << 20)

/* A function of the driver's that gives a status, and one that only the stand-in has. */
#define DRIVER(function, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))
#define STANDIN(function) ((__typeof__(function) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))

static int me, pes, next, previous, gpus;

static inline void start_on_gpus(void) {
  symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  gpus = getenv("ON_GPU") ? atoi(getenv("ON_GPU")) : 1;
  omp_set_default_device(symmap_node_pe() % gpus);
}

/* Makes the context of this PE's GPU current, for calls of the driver. */
static inline void enter_context(void) {
  void *context;
  CHECK(DRIVER(cuInit, unsigned)(0) == 0);
  CHECK(DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, omp_get_default_device()) == 0);
  CHECK(DRIVER(cuCtxSetCurrent, void *)(context) == 0);
}

static inline void step(symmap_exchange *x) { CHECK(symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0); }

#endif
