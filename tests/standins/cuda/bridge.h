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

/* Makes a range device memory of the current context, with its bytes at `view`. `allocation_at`
 * tells which of the driver's allocations or mappings an address of the range would lie in. */
void standin_cuda_attach(CUdeviceptr address, size_t bytes, void *view,
                         struct extent (*allocation_at)(CUdeviceptr));
void standin_cuda_detach(CUdeviceptr address);

/* Where a unified copy finds a range, which may be pageable; NULL if the copy would fail. */
void *standin_cuda_resolve(CUdeviceptr address, size_t bytes);

/* Queues `run(payload)` on a stream of the current context, and frees `payload` afterwards. */
CUresult standin_cuda_enqueue(CUstream stream, CUresult (*run)(void *), void *payload);

#pragma GCC visibility pop

#endif
