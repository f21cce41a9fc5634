/* What a test can ask of the stand-in libraries, by linking them or through dlsym. */
#ifndef STANDINS_H
#define STANDINS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* libcuda.so.1. A function goes by its exported name, such as "cuMemAlloc_v2". */

/* Calls of `function` so far, failed ones included. */
uint64_t standin_cuda_calls(const char *function);

/* Makes the `nth` call from now return `code` and do nothing. An `nth` of 0 means every call; a
 * `code` of 0 cancels. */
void standin_cuda_fail(const char *function, uint64_t nth, int code);

/* Waits so far: every call that synchronises a stream, a context or an event, and every query that
 * completed pending work. */
uint64_t standin_cuda_waits(void);

/* Bytes so far, of work that has run. */
struct standin_cuda_traffic {
  /* Copied to or from the host's memory, or accessed there by symmap's kernels. */
  uint64_t with_host;
  /* Copied within or between GPUs, and the number of those copies. */
  uint64_t on_gpus, copies_on_gpus;
};

struct standin_cuda_traffic standin_cuda_traffic(void);

/* Lets no queued work complete until `*word` is not 0: queries say CUDA_ERROR_NOT_READY, and calls
 * that wait spin. The driver forgets the word once it has seen it set. NULL cancels. */
void standin_cuda_hold(const volatile uint64_t *word);

enum standin_cuda_kind {
  STANDIN_CUDA_DEVICE,
  STANDIN_CUDA_MANAGED,
  STANDIN_CUDA_PINNED,
  STANDIN_CUDA_REGISTERED,
  STANDIN_CUDA_MAPPED, /* by cuMemMap */
  STANDIN_CUDA_IMPORTED,
};

/* Blocks or ranges of one kind that are live now. */
size_t standin_cuda_live(enum standin_cuda_kind kind);

/* Where the CPU finds the bytes that a kernel sees at `address`, or NULL if a kernel would fault
 * on any of them. Completes no pending work. */
void *standin_cuda_view(uint64_t address, size_t bytes);

/* Runs once for each launch. `parameters[i]` points to a copy of the i-th argument. A non-zero
 * result is a memory fault, which poisons the context. */
typedef int (*standin_cuda_kernel)(void *const *parameters);

/* Gives the kernel `name` a body, and `count` parameters of `sizes[i]` bytes. */
void standin_cuda_define_kernel(const char *name, standin_cuda_kernel body, size_t count,
                                const size_t *sizes);

/* libhsa-runtime64.so.1 */

struct standin_hsa_record {
  void *address;
  size_t bytes;
  uint64_t attribute;
  uint64_t value;
};

/* As for CUDA. */
uint64_t standin_hsa_calls(const char *function);
void standin_hsa_fail(const char *function, uint64_t nth, int code);

/* Copies out the `index`-th attribute that was set, oldest first. Returns 0 past the last. */
int standin_hsa_record(size_t index, struct standin_hsa_record *record);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
