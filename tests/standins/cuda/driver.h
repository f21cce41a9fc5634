/* What the files of the stand-in driver share. One recursive lock guards all of it. */
#ifndef STANDIN_CUDA_DRIVER_H
#define STANDIN_CUDA_DRIVER_H

#include <sys/types.h>

#include "../standins.h"
#include "../support.h"
#include "api.h"
#include "bridge.h"

/* entry.c */

enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT, NEEDS_VMM };

/* The entry point that holds the lock, for messages. */
extern _Thread_local const char *current_call;
extern bool initialised;
extern bool in_callback;

CUresult enter(const char *function, enum needs needs);

/* Lets other threads into the driver for a moment. */
void pause_unlocked(void);

/* The same, for as long as `run` takes. */
void run_unlocked(void (*run)(void *), void *payload);

#define TRY(call)                                                                                  \
  do {                                                                                             \
    CUresult failure_ = (call);                                                                    \
    if (failure_) return failure_;                                                                 \
  } while (0)

/* Opens an entry point: locks until it returns, counts the call, and checks what it needs. */
#define ENTER(needs)                                                                               \
  DRIVER_LOCKED;                                                                                   \
  TRY(enter(__func__, needs))

/* A failure that only a bug in the caller explains, and so is printed too. */
#define MISUSE(error, format, ...)                                                                 \
  refuse(CUDA_ERROR_##error, "%s: " format, current_call, ##__VA_ARGS__)

#define REQUIRE(condition) TRY((condition) ? 0 : MISUSE(INVALID_VALUE, "needs %s", #condition))

/* Handles are never freed, so a stale one is told by its tag. */
enum tag { TAG_DEAD, TAG_CONTEXT = 0x51c0de01, TAG_STREAM, TAG_EVENT, TAG_MODULE, TAG_FUNCTION };

/* device.c */

enum { MAX_DEVICES = 16 };

struct device {
  int ordinal;
  int number; /* among the GPUs of the node */
  size_t total, used;
  CUcontext primary; /* NULL while nobody retains it */
  unsigned primary_references, primary_flags;
  /* Device addresses lie in `arena`, which faults. `arena_view` maps the same bytes. */
  char *arena, *arena_view;
  size_t arena_bytes, cursor;
  int arena_file;
  /* In exclusive-process mode, its contexts in this process, and the file that they keep locked. */
  unsigned contexts;
  int claim;
};

/* What all devices have in common. */
struct model {
  int architecture;      /* 52 for compute capability 5.2 */
  bool alias_registered; /* registered host memory has a device address of its own */
  bool has_peer_access, has_peer_atomics, has_vmm;
  bool drops_peer_writes;
  const char *exclusive_folder; /* NULL unless the devices are in exclusive-process mode */
};

extern struct model model;

CUresult find_device(CUdevice ordinal, struct device **device);

/* NULL if this process can't see that GPU of the node. */
struct device *device_numbered(int number);

/* Whether `address` lies in a device's arena, allocated or not. */
bool in_arena(CUdeviceptr address);

/* context.c */

struct context {
  enum tag tag;
  struct device *device;
  CUresult fault; /* once set, every use of the context returns it */
  CUstream null_stream, streams;
  size_t limits[3];
  unsigned peers; /* a bit for each device that peer access is on for */
};

/* The top of this thread's stack, or NULL. */
CUcontext current_context(void);
CUresult check_context(CUcontext context);

/* stream.c */

/* The context whose queued work is running, or NULL. */
extern _Thread_local CUcontext running_context;

CUstream new_stream(CUcontext context, bool blocking);

/* Validates a handle, or replaces a null one by the current context's null stream. */
CUresult resolve_stream(CUstream *stream);
CUcontext stream_context(CUstream stream);

/* Queues `run(payload)`, and frees `payload` afterwards. A result from `run` poisons the context.
 */
void enqueue(CUstream stream, CUresult (*run)(void *), void *payload);
CUresult finish_stream(CUstream stream);
CUresult finish_context(CUcontext context);

/* Has the work that is in the stream now run before long, even if nobody waits for it. */
void run_in_background(CUstream stream);

/* copy.c */

extern struct standin_cuda_traffic traffic;

/* region.c */

enum { KIND_ALIAS = STANDIN_CUDA_IMPORTED + 1, KIND_ATTACHED, KIND_VARIABLE, KINDS };

/* A range of addresses that the driver knows. No two overlap. */
struct region {
  CUdeviceptr start;
  size_t bytes;
  int kind;
  char *view; /* where the CPU finds the bytes */
  CUcontext context; /* NULL for a mapping, which outlives contexts */
  struct device *device;
  uint64_t id;
  unsigned readers, writers; /* of a mapping or an import: a bit for each device */
  struct extent (*allocation_at)(CUdeviceptr); /* of an attached range */
  struct region *alias; /* of a registered range, if it has one */
  struct region *previous, *next;
  int file; /* that holds an exportable allocation, at `file_offset`; or -1 */
  size_t file_offset;
  bool is_exported;
  struct import *import;
  char *sink; /* where writes go instead, if they are dropped */
};

/* The new region belongs to the current context. */
struct region *add_region(int kind, CUdeviceptr start, size_t bytes, void *view);
void remove_region(struct region *region);
/* Notes that the region is in another GPU than the one that will access it. */
void make_peer_memory(struct region *region);
struct region *region_overlapping(CUdeviceptr start, size_t bytes);
struct region *region_at(CUdeviceptr address);
struct region *newest_region(void);
struct region *any_region_of(CUcontext context);

/* Whether the CPU faults on the region's own addresses. */
bool device_only(const struct region *region);
bool is_host_memory(const struct region *region);

/* What a kernel would use for `address`, which lies in `region`. */
CUdeviceptr device_address(const struct region *region, CUdeviceptr address);

/* The allocation or mapping that the driver reports for `address`, which lies in `region`. */
struct extent extent_of(const struct region *region, CUdeviceptr address);

enum access { READS, WRITES };

/* The view of a range that starts in `region`. NULL if it runs past the region and the mappings
 * that adjoin it, or if `device` lacks access to one of those. A NULL device stands for any. */
char *view_within(const struct region *region, CUdeviceptr address, size_t bytes,
                  const struct device *device, enum access access);

/* The view of a range for a kernel of `context`, or NULL if that would fault. */
char *kernel_view(CUcontext context, CUdeviceptr address, size_t bytes);

/* memory.c and host_memory.c */

/* Frees whatever stands behind a region, and the region. */
void release_region(struct region *region);
void release_host_region(struct region *region);
CUresult allocate_device_region(int kind, size_t bytes, CUdeviceptr *address);
CUresult allocate_host_region(int kind, size_t bytes, CUdeviceptr *address);

/* physical.c */

#define GRANULE (2 * MIB)

/* A handle to memory that has no address yet. */
struct physical {
  struct physical *next;
  CUmemGenericAllocationHandle handle;
  int file;
  size_t bytes;
  struct device *device;
  bool exportable;
};

CUresult find_physical(CUmemGenericAllocationHandle handle, struct physical **physical);

/* What is free on a device, once the memory that every process has let go of is back. */
size_t available_on(struct device *device);

/* Whether another description of the file has a lock on `byte`. */
bool is_locked(int file, off_t byte);

/* Counts `bytes` against the device for as long as `byte` of the file `watch` is locked. */
void charge_while_locked(int watch, off_t byte, size_t bytes, struct device *device);

/* ipc.c */

bool is_exportable(const struct region *region);

/* Call it before an allocation is freed. Its memory counts as used until no importer has it. */
void end_export(const struct region *region);
void release_import(struct region *region);

/* mapping.c */

bool in_reservation(CUdeviceptr address);

#endif
