/* What the files of the self-test share. */
#ifndef STANDIN_SELFTEST_H
#define STANDIN_SELFTEST_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../cuda/api.h"
#include "../hsa/api.h"
#include "../nvshmem/api.h"
#include "../standins.h"

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                      \
      _exit(1);                                                                                    \
    }                                                                                              \
  } while (0)
#define OK(call) CHECK((call) == 0)

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

struct test {
  const char *name;
  void (*body)(void);
  int pes;
  int ending;           /* of every PE: an exit status, or a signal negated */
  const char *message;  /* that some PE must print; NULL if all must be silent */
  const char *settings; /* with spaces between them */
};

#define CASE(body) #body, body

/* Each list ends with an empty case. */
extern const struct test driver_tests[], virtual_memory_tests[], ipc_tests[], kernel_tests[],
    nvshmem_tests[], hsa_tests[];

extern int me, pes;

/* What the PEs of a case share, apart from the stand-ins. */
extern struct shared {
  pthread_barrier_t barrier;
  struct unique_id id;
  CUipcMemHandle handle;
  char folder[32];
  int sockets[2]; /* a connected pair */
} *shared;

static inline void barrier(void) { pthread_barrier_wait(&shared->barrier); }

static inline CUcontext start_cuda(void) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  return context;
}

static inline CUdeviceptr device_block(size_t bytes) {
  CUdeviceptr block;
  OK(cuMemAlloc_v2(&block, bytes));
  return block;
}

static inline CUstream stream_with(unsigned flags) {
  CUstream stream;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

/* A word of device memory, as it is now. */
static inline uint32_t *word(CUdeviceptr address) {
  uint32_t *view = standin_cuda_view(address, sizeof *view);
  CHECK(view);
  return view;
}

#define WORD(pointer) (*word((uintptr_t)(pointer)))

#endif
