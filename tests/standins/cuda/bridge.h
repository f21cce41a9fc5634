/* What the stand-in driver offers the stand-in NVSHMEM, in place of virtual memory management and
 * kernels of its own. */
#ifndef STANDIN_CUDA_BRIDGE_H
#define STANDIN_CUDA_BRIDGE_H

#include <stdbool.h>

#include "api.h"

#pragma GCC visibility push(default)

/* The driver's recursive lock. Queued work runs under it. */
int standin_cuda_lock(void);
void standin_cuda_unlock(int *token);

/* Holds the lock to the end of the scope. */
#define DRIVER_LOCKED                                                                              \
  __attribute__((cleanup(standin_cuda_unlock), unused)) int lock_token_ = standin_cuda_lock()

/* Takes memory from the current device, or with a negative count gives it back. */
bool standin_cuda_charge(ptrdiff_t bytes);

struct extent {
  CUdeviceptr start;
  size_t bytes;
};

struct attachment {
  CUdeviceptr address;
  size_t bytes;
  void *view; /* where its bytes are */
  /* Tells which of the driver's mappings an address would lie in. NULL makes it one allocation. */
  struct extent (*allocation_at)(CUdeviceptr);
  int file; /* that holds the bytes, at `file_offset`, if they can be exported; or else -1 */
  size_t file_offset;
  bool is_on_another_gpu;
};

/* Makes a range device memory of the current context. */
void standin_cuda_attach(struct attachment attachment);
void standin_cuda_detach(CUdeviceptr address);

/* Where a unified copy finds a range, which may be pageable; NULL if the copy would fail. */
void *standin_cuda_resolve(CUdeviceptr address, size_t bytes);

/* Queues `run(payload)` on a stream of the current context, and frees `payload` afterwards. */
CUresult standin_cuda_enqueue(CUstream stream, CUresult (*run)(void *), void *payload);

#pragma GCC visibility pop

#endif
