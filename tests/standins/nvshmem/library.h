/* What the files of the stand-in NVSHMEM share. */
#ifndef STANDIN_NVSHMEM_LIBRARY_H
#define STANDIN_NVSHMEM_LIBRARY_H

#include "../cuda/bridge.h"
#include "../support.h"
#include "api.h"

enum { MAX_PES = 64 };

/* options.c */

struct options {
  size_t granule, symmetric_size, most_memory;
  bool vmm, peer_access, nvls, local_only_proxy, remote_transport, libfabric;
};

extern struct options options;

/* As in the real library, only the first call in a process reads the environment. */
void read_options(void);

/* init.c */

enum network { NETWORK_NONE, NETWORK_PROXIED, NETWORK_GPU_ONLY };

struct job {
  int status;
  int pe, pes;
  int pes_per_node;
  enum network network; /* between nodes */
  CUcontext context;
  uint64_t gpus[MAX_PES]; /* the first word of each PE's UUID */
};

extern struct job job;

/* Ends the process where the real library would exit, hang or do something undefined. */
#define FATAL(format, ...) die("PE %d: " format, job.pe, ##__VA_ARGS__)

const char *begin_call(const char *function);
void end_call(const char **function);
void require_started(const char *function);
void require_context(const char *function);
void require_pe(const char *function, int pe);

/* Opens a call that no other may overlap. */
#define SERIALISED                                                                                 \
  __attribute__((cleanup(end_call), unused)) const char *call_ = begin_call(__func__)

/* Opens a call that also needs a started library, and its context. */
#define ENTER                                                                                      \
  SERIALISED;                                                                                      \
  require_context(__func__)

/* Whether STANDIN_NVSHMEM_FAIL asks for `failure` on this PE. */
bool injected(const char *failure);

static inline bool across_network(int pe) {
  return pe / job.pes_per_node != job.pe / job.pes_per_node || (pe != job.pe && !options.peer_access);
}

/* proxy.c */

void start_proxy(void);
void stop_proxy(void);

/* session.c: the memory that the PEs share, and collectives through it */

/* The largest heap that the shared file has room for. */
#define MAX_HEAP (256 * GIB)

void create_session(struct unique_id *id);
void join_session(const struct unique_id *id);
void leave_session(void);
void *map_heap_of(int pe, size_t bytes, int protection);

/* The shared file, and where a PE's heap starts in it. */
int session_file(void);
static inline size_t heap_offset_of(int pe) { return (size_t)(pe + 1) * MAX_HEAP; }

/* A barrier that returns every PE's `value`, valid until the next one. All PEs must be in the
 * same `function`. */
const uint64_t *gather(const char *function, uint64_t value);

/* A barrier at which all PEs must pass the same `value`, which is `what`. */
void agree(const char *function, const char *what, uint64_t value);

/* heap.c */

/* Returns false if the GPU is too small, or the network can't use such a heap. */
bool open_heap(CUdevice device);
void close_heap(void);
bool heap_grows(void);
bool in_heap(const void *address);

/* Where the CPU finds PE `pe`'s copy of a symmetric range. */
char *remote_view(const char *function, const void *address, size_t bytes, int pe);

/* buffer.c */

bool is_registered(const void *address, size_t bytes);
void unregister_all(void);

/* rma.c */

/* Who issued an operation, and so which quiet completes it. */
enum issuer { BY_HOST = 1, BY_STREAM = 2 };

void complete(unsigned issuers);

/* Whether an incomplete operation still has to read or write any of the range. */
bool in_use(const void *address, size_t bytes);

#endif
