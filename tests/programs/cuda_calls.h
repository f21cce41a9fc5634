/* Calls of the CUDA driver, from programs that aren't linked with it. */
#ifndef CUDA_CALLS_H
#define CUDA_CALLS_H

#include <dlfcn.h>
#include <omp.h>

#include "check.h"

#define MIB ((size_t)1 << 20)

/* A function of the driver's that gives a status, and one that only the stand-in has. */
#define DRIVER(function, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))
#define STANDIN(function) ((__typeof__(function) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))

/* Makes the context of the default device current. */
static inline void enter_context(void) {
  void *context;
  CHECK(DRIVER(cuInit, unsigned)(0) == 0);
  CHECK(DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, omp_get_default_device()) == 0);
  CHECK(DRIVER(cuCtxSetCurrent, void *)(context) == 0);
}

#endif
