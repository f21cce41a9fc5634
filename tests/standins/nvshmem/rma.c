/* Puts, gets and signals. Each takes effect as late as the interface allows. */
#include <stdlib.h>
#include <string.h>

#include "library.h"

enum { PUT = 0, GET = 1, NBI = 2, ON_STREAM = 4 };

struct transfer {
  struct transfer *older, *newer;
  const char *function;
  unsigned form;
  void *local;
  char *remote; /* as the CPU finds it */
  size_t bytes;
  int pe;
  char *staged;          /* the data of a blocking put, whose source is free again */
  unsigned completed_by; /* the issuers whose quiet completes it; 0 until its stream reaches it */
  uint64_t fences;       /* before it was issued */
};

/* Incomplete transfers. Streams reach these from any thread, so the driver's lock guards them. */
static struct transfer *oldest, *newest;
static uint64_t fences;

static char *local_view(const struct transfer *transfer) {
  char *view = standin_cuda_resolve((uintptr_t)transfer->local, transfer->bytes);
  if (!view)
    FATAL("%s: the %zu local bytes at %p are not in one live allocation", transfer->function,
          transfer->bytes, transfer->local);
  return view;
}

/* On libfabric, a complete put has only reached the far network card. The next get from there pushes it on. */
static struct held_put {
  struct held_put *newer;
  char *remote;
  size_t bytes;
  char data[];
} *held[MAX_PES];

static void hold(const struct transfer *transfer, const char *data) {
  struct held_put **last = &held[transfer->pe];
  while (*last) last = &(*last)->newer;
  *last = allocate(sizeof **last + transfer->bytes);
  **last = (struct held_put){NULL, transfer->remote, transfer->bytes};
  memcpy((*last)->data, data, transfer->bytes);
}

static void release_held(int pe) {
  for (struct held_put *put; (put = held[pe]); free(put)) {
    memcpy(put->remote, put->data, put->bytes);
    held[pe] = put->newer;
  }
}

static void deliver(struct transfer *transfer) {
  char *local = transfer->staged ? transfer->staged : local_view(transfer);
  if (transfer->form & GET) {
    release_held(transfer->pe);
    memmove(local, transfer->remote, transfer->bytes);
  } else if (options.libfabric && across_network(transfer->pe)) {
    hold(transfer, local);
  } else {
    memmove(transfer->remote, local, transfer->bytes);
  }
  *(transfer->older ? &transfer->older->newer : &oldest) = transfer->newer;
  *(transfer->newer ? &transfer->newer->older : &newest) = transfer->older;
  free(transfer->staged);
  free(transfer);
}

/* Nothing orders the transfers between two fences, so they land newest first. */
void complete(unsigned issuers) {
  DRIVER_LOCKED;
  for (struct transfer *first = oldest, *after; first; first = after) {
    struct transfer *last = first, *before = first->older;
    while (last->newer && last->newer->fences == first->fences) last = last->newer;
    after = last->newer;
    for (struct transfer *transfer = last, *older; transfer != before; transfer = older) {
      older = transfer->older;
      if (transfer->completed_by & issuers) deliver(transfer);
    }
  }
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

bool in_use(const void *address, size_t bytes) {
  DRIVER_LOCKED;
  for (const struct transfer *transfer = oldest; transfer; transfer = transfer->newer)
    if (!transfer->staged && (uintptr_t)transfer->local - (uintptr_t)address < bytes) return true;
  return false;
}

/* Does what the call itself promises: a blocking get ends, and a blocking put frees its source. */
static void start(struct transfer *transfer) {
  if (transfer->form & NBI) {
    transfer->completed_by = transfer->form & ON_STREAM ? BY_STREAM : BY_HOST;
  } else if (transfer->form & GET) {
    deliver(transfer);
  } else {
    transfer->staged = memcpy(allocate(transfer->bytes), local_view(transfer), transfer->bytes);
    transfer->completed_by = transfer->form & ON_STREAM ? BY_STREAM | BY_HOST : BY_HOST;
  }
}

/* Checks a transfer, and lists it as incomplete. Returns NULL for an empty one. */
static struct transfer *admit(const char *function, unsigned form, const void *local,
                              const void *remote, size_t bytes, int pe) {
  require_pe(function, pe);
  if (across_network(pe) && job.network == NETWORK_GPU_ONLY && !(form & ON_STREAM))
    FATAL("%s: only calls on a stream reach PE %d", function, pe);
  if (bytes == 0) return NULL;
  struct transfer *transfer = allocate(sizeof *transfer);
  *transfer = (struct transfer){.older = newest,
                                .function = function,
                                .form = form,
                                .local = (void *)local,
                                .remote = remote_view(function, remote, bytes, pe),
                                .bytes = bytes,
                                .pe = pe,
                                .fences = fences};
  if (in_heap(local))
    remote_view(function, local, bytes, job.pe);
  else if (across_network(pe) && !is_registered(local, bytes))
    FATAL("%s: PE %d is across the network, and the %zu local bytes at %p are neither symmetric "
          "nor registered",
          function, pe, bytes, local);
  local_view(transfer);
  *(newest ? &newest->newer : &oldest) = transfer;
  return newest = transfer;
}

/* What a stream does when it reaches a call. */
struct step {
  struct transfer *transfer;
  uint64_t *signal; /* as the CPU finds it */
  uint64_t value;
  int operation;
  bool quiet;
};

static CUresult run_step(void *payload) {
  const struct step *step = payload;
  if (step->quiet) complete(BY_STREAM);
  /* A signal follows its own data, and nothing else. */
  if (step->transfer) (step->signal ? deliver : start)(step->transfer);
  if (step->operation == NVSHMEM_SIGNAL_SET)
    __atomic_store_n(step->signal, step->value, __ATOMIC_SEQ_CST);
  if (step->operation == NVSHMEM_SIGNAL_ADD)
    __atomic_fetch_add(step->signal, step->value, __ATOMIC_SEQ_CST);
  return CUDA_SUCCESS;
}

static void enqueue_step(const char *function, struct step step, CUstream stream) {
  struct step *payload = allocate(sizeof *payload);
  *payload = step;
  if (standin_cuda_enqueue(stream, run_step, payload))
    FATAL("%s: the stream is not usable", function);
}

static void issue(const char *function, unsigned form, const void *local, const void *remote,
                  size_t bytes, int pe, CUstream stream) {
  DRIVER_LOCKED;
  struct transfer *transfer = admit(function, form, local, remote, bytes, pe);
  if (form & ON_STREAM)
    enqueue_step(function, (struct step){.transfer = transfer}, stream);
  else if (transfer)
    start(transfer);
}

void nvshmem_putmem(void *dest, const void *source, size_t bytes, int pe) {
  ENTER;
  issue(__func__, PUT, source, dest, bytes, pe, NULL);
}

void nvshmem_putmem_nbi(void *dest, const void *source, size_t bytes, int pe) {
  ENTER;
  issue(__func__, PUT | NBI, source, dest, bytes, pe, NULL);
}

void nvshmemx_putmem_on_stream(void *dest, const void *source, size_t bytes, int pe,
                               CUstream stream) {
  ENTER;
  issue(__func__, PUT | ON_STREAM, source, dest, bytes, pe, stream);
}

void nvshmemx_putmem_nbi_on_stream(void *dest, const void *source, size_t bytes, int pe,
                                   CUstream stream) {
  ENTER;
  issue(__func__, PUT | NBI | ON_STREAM, source, dest, bytes, pe, stream);
}

void nvshmem_getmem(void *dest, const void *source, size_t bytes, int pe) {
  ENTER;
  issue(__func__, GET, dest, source, bytes, pe, NULL);
}

void nvshmem_getmem_nbi(void *dest, const void *source, size_t bytes, int pe) {
  ENTER;
  issue(__func__, GET | NBI, dest, source, bytes, pe, NULL);
}

void nvshmemx_getmem_on_stream(void *dest, const void *source, size_t bytes, int pe,
                               CUstream stream) {
  ENTER;
  issue(__func__, GET | ON_STREAM, dest, source, bytes, pe, stream);
}

void nvshmemx_getmem_nbi_on_stream(void *dest, const void *source, size_t bytes, int pe,
                                   CUstream stream) {
  ENTER;
  issue(__func__, GET | NBI | ON_STREAM, dest, source, bytes, pe, stream);
}

void nvshmem_fence(void) {
  ENTER;
  fences++;
}

void nvshmem_quiet(void) {
  ENTER;
  complete(BY_HOST);
}

void nvshmemx_quiet_on_stream(CUstream stream) {
  ENTER;
  enqueue_step(__func__, (struct step){.quiet = true}, stream);
}

void nvshmem_barrier_all(void) {
  ENTER;
  complete(BY_HOST);
  gather(__func__, 0);
}

static uint64_t *signal_view(const char *function, const uint64_t *signal, int pe) {
  if ((uintptr_t)signal % sizeof *signal)
    FATAL("%s: the signal at %p is misaligned", function, (void *)signal);
  return (uint64_t *)remote_view(function, signal, sizeof *signal, pe);
}

static struct step signal_step(const char *function, uint64_t *signal, uint64_t value,
                               int operation, int pe) {
  if (operation != NVSHMEM_SIGNAL_SET && operation != NVSHMEM_SIGNAL_ADD)
    FATAL("%s: %d is no signal operation", function, operation);
  return (struct step){
      .signal = signal_view(function, signal, pe), .value = value, .operation = operation};
}

void nvshmemx_signal_op_on_stream(uint64_t *signal, uint64_t value, int operation, int pe,
                                  CUstream stream) {
  ENTER;
  enqueue_step(__func__, signal_step(__func__, signal, value, operation, pe), stream);
}

void nvshmemx_putmem_signal_on_stream(void *dest, const void *source, size_t bytes,
                                      uint64_t *signal, uint64_t value, int operation, int pe,
                                      CUstream stream) {
  ENTER;
  DRIVER_LOCKED;
  struct step step = signal_step(__func__, signal, value, operation, pe);
  step.transfer = admit(__func__, PUT | ON_STREAM, source, dest, bytes, pe);
  enqueue_step(__func__, step, stream);
}

/* The real one is a copy on the null stream. */
uint64_t nvshmem_signal_fetch(uint64_t *signal) {
  ENTER;
  if (cuStreamSynchronize(NULL)) FATAL("%s: the device failed", __func__);
  return __atomic_load_n(signal_view(__func__, signal, job.pe), __ATOMIC_SEQ_CST);
}
