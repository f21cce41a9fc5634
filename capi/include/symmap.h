/* symmap: OpenMP-mapped buffers in a symmetric heap. docs/tutorial.md is the place to start.
 *
 * A negative int is an error, and symmap_last_error() tells its cause. As in MPI, a failed call ends the job unless
 * symmap_set_error_mode() says otherwise. Queries, the memory-kind calls and the __tgt_ pair always return. A call that
 * fails has written nothing. A quiet, barrier or finalize that returns a kernel's error has done its own work.
 *
 * Every PE must make each collective call, in the same order and from one thread at a time. All other calls may
 * be made from any number of threads at once, except on one exchange. */
#ifndef SYMMAP_H
#define SYMMAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SYMMAP_VERSION_MAJOR 1
#define SYMMAP_VERSION_MINOR 2
#define SYMMAP_VERSION_PATCH 0

/* Errors. Later releases may add more. */
#define SYMMAP_SUCCESS 0
#define SYMMAP_ERROR_ARGUMENT (-1)
#define SYMMAP_ERROR_NOT_STARTED (-2)
#define SYMMAP_ERROR_FINALIZED (-3)
#define SYMMAP_ERROR_NO_SUCH_PE (-4)
#define SYMMAP_ERROR_NOT_MAPPED (-5)
#define SYMMAP_ERROR_NOT_SYMMETRIC (-6)
#define SYMMAP_ERROR_FREED (-7)
#define SYMMAP_ERROR_OUT_OF_BOUNDS (-8)
#define SYMMAP_ERROR_OVERFLOW (-9)
#define SYMMAP_ERROR_HEAP_FULL (-10)
#define SYMMAP_ERROR_DISAGREEMENT (-11)
#define SYMMAP_ERROR_COLLECTIVE (-12)
#define SYMMAP_ERROR_SETTING (-13)
#define SYMMAP_ERROR_OFFLOAD (-14)
#define SYMMAP_ERROR_LIBRARY (-15)
#define SYMMAP_ERROR_UNSUPPORTED (-16)
#define SYMMAP_ERROR_OUT_OF_MEMORY (-17)

#define SYMMAP_ERRORS_FATAL 0
#define SYMMAP_ERRORS_RETURN 1

/* For the whole process. It may be called before symmap_init(). A failed map ends the job in either mode. */
int symmap_set_error_mode(int mode);
/* This thread's last error, or "". The text stays until the thread's next error. */
const char *symmap_last_error(void);

/* ---- Start and stop ---- */

/* Collective. Joins OpenSHMEM or MPI if one is running, or else starts one, and makes later maps symmetric. It is
 * an error where symmap runs on another communicator than MPI_COMM_WORLD. */
int symmap_init(void);
/* Collective. Ends only what symmap_init() started. Buffers that are still mapped stay usable on their own PE.
 * Starts and finalizes nest, so a library may make its own: an inner finalize is only a barrier. */
int symmap_finalize(void);
int symmap_my_pe(void);
int symmap_n_pes(void);
/* This PE's position among those of its node, from 0. Use it to choose a GPU. */
int symmap_node_pe(void);

/* ---- Which maps are symmetric ---- */

#define SYMMAP_SCOPE_LOCAL 1
#define SYMMAP_SCOPE_SYMMETRIC 2
/* A map that involves no other PE, on any thread. Peers reach it by a reference, or in an exchange. */
#define SYMMAP_SCOPE_ASYMMETRIC 3

/* For the whole process, before or after the start. SYMMAP_DEFAULT_SCOPE overrides it. At first it is symmetric. */
int symmap_set_default_scope(int scope);
/* Overrides the default for this thread's maps, until the matching end. Scopes nest. */
int symmap_scope_begin(int scope);
int symmap_scope_end(void);
/* 1 or 0. Here and below, the host address of a mapped buffer stands for its device copy. */
int symmap_is_symmetric(const void *address);
/* The size on `pe` of the whole buffer that `buffer` points into. */
int symmap_size_on(const void *buffer, int pe, size_t *bytes);
/* An address for any data call, `offset` bytes from `buffer`, that can only mean that symmetric buffer. `buffer + i`
 * may not, where it lies beyond this PE's own section. NULL if no PE's copy reaches that far. */
void *symmap_at(const void *buffer, size_t offset);

/* ---- Which copy an address means ----
 *
 * docs/addresses.md is the manual. Pass either result as any local data argument, in place of `address`. Their failure
 * ends the job by default, and else gives NULL. For NULL they give NULL. */

/* Stands for the host's bytes, mapped or not. An offset may be added, but only symmap can read or write through it. */
void *symmap_host_copy(const void *address);
/* The address of the device's copy. It is an error if there is none. */
void *symmap_device_copy(const void *address);

/* ---- References ----
 *
 * docs/puts.md is the manual. A reference is plain data: send it by any means, to any PE of the job. */

typedef struct symmap_ref {
  uint64_t opaque[4];
} symmap_ref;

/* From `buffer` to the end of its map or block, which is asymmetric or symmetric. It involves no other PE. It is no
 * query, so its failure ends the job by default. */
int symmap_ref_of(const void *buffer, symmap_ref *ref);
/* These complete as symmap_putmem and symmap_getmem do. `offset` counts bytes. They never reach another buffer, and
 * fail once any collective call has followed the unmap. On TCP, the first use of a reference waits until its owner
 * is in some communication call. */
int symmap_ref_put(const symmap_ref *ref, size_t offset, const void *source, size_t bytes);
int symmap_ref_get(void *dest, const symmap_ref *ref, size_t offset, size_t bytes);

/* ---- Teams ----
 *
 * docs/teams.md is the manual. A team is a set of PEs, numbered from 0, with exchanges and collective calls of its own. Only
 * its members take part in those. Threads may use different teams at once. symmap_mpi.h makes a team of a communicator. */

typedef struct symmap_team symmap_team;

/* The PEs of symmap_init(). It, and the teams that are split from it, last until the finalize. */
symmap_team *symmap_team_world(void);
/* Collective on `parent`. The PEs with one `color` become a team, in the order of `key`, and then of their number in
 * `parent`. A PE whose color is negative gets NULL. */
symmap_team *symmap_team_split(symmap_team *parent, int color, int key);
int symmap_team_my_pe(const symmap_team *team);
int symmap_team_n_pes(const symmap_team *team);
/* Never waits. The team's exchanges, and the teams that were split from it, stay usable. NULL and the world team are
 * ignored. It also works after a finalize. */
int symmap_team_free(symmap_team *team);

/* ---- Exchanges ----
 *
 * docs/exchanges.md is the manual. Each PE describes only its own pieces, in any memory. One thread at a time may use
 * an exchange. */

typedef struct symmap_exchange symmap_exchange;

#define SYMMAP_SEND 1
#define SYMMAP_RECEIVE 2

/* Collective. A committed exchange that fills the ghosts of a grid, in the arrays that each start names. `extents` count
 * the ghosts, and the fastest of the 1 to 7 dimensions comes first. widths[d] ghosts lie on either side. neighbours[2 * d]
 * is the lower PE and neighbours[2 * d + 1] the upper, and a negative one is none. With `corners`, edges and corners are
 * filled too. A ghost that no PE owns is left alone. */
symmap_exchange *symmap_halo_create(symmap_team *team, size_t element_bytes, int rank, const size_t *extents,
                                    const size_t *widths, const int *neighbours, int corners);
/* The same, but it fills only the innermost depths[d] of the widths[d] layers of ghosts. */
symmap_exchange *symmap_halo_create_partial(symmap_team *team, size_t element_bytes, int rank, const size_t *extents,
                                            const size_t *widths, const size_t *depths, const int *neighbours,
                                            int corners);
/* Collective. A committed exchange that sends what `x` receives, and applies `op` to what `x` sends, as for adding ghosts
 * onto their owners. `type` and `op` are as for symmap_exchange_set_op(). */
symmap_exchange *symmap_exchange_reverse(const symmap_exchange *x, int type, int op);

/* An exchange on the world team, with no pieces yet. */
symmap_exchange *symmap_exchange_create(void);
/* An exchange whose PEs are the numbers in `team`. */
symmap_exchange *symmap_exchange_create_on(symmap_team *team);
/* Before the first piece. The pieces are then kept as offsets from `base`, which is never accessed, and each start names
 * its arrays. */
int symmap_exchange_set_base(symmap_exchange *x, const void *base);
/* Before the commit. A receive then combines with what is there, and pieces may overlap: sends carry the values from before,
 * and receives are applied in ascending order of PE and tag. For SYMMAP_OP_REPLACE, `type` is ignored. */
int symmap_exchange_set_op(symmap_exchange *x, int type, int op);
/* For messages, the statistics and the trace. The name is copied, and has at most 100 bytes. */
int symmap_exchange_set_name(symmap_exchange *x, const char *name);
/* These add a piece that goes to `pe`, or comes from it. With a negative `pe`, or no bytes, they add nothing.
 * Pieces with the same side, PE and tag are joined in the order of adding. */
int symmap_exchange_add(symmap_exchange *x, int side, int pe, int tag, void *first, size_t bytes);
/* The fastest dimension comes first. Strides count in elements, and may be negative. */
int symmap_exchange_add_block(symmap_exchange *x, int side, int pe, int tag, void *first, size_t element_bytes,
                              int rank, const size_t *counts, const ptrdiff_t *strides);
/* The elements base[indices[i]]. The list is copied. If it is mapped, its two copies must be the same. */
int symmap_exchange_add_indexed(symmap_exchange *x, int side, int pe, int tag, void *base, size_t element_bytes,
                                const int64_t *indices, size_t count);
/* Collective, even with no pieces. Matches them by sender, receiver and tag. The two sides may differ in shape, but
 * not in bytes. Without an operator, no byte that is received may be in another piece. */
int symmap_exchange_commit(symmap_exchange *x);
/* Never waits for another PE. From here to the end of the wait, the pieces are symmap's: an unmap or a
 * free of their buffers is an error, and so is the finalize. */
int symmap_exchange_start(symmap_exchange *x);
/* The start of a halo, or of an exchange with a base, on up to 65,535 different arrays. Neighbours must pass equally many.
 * An array that is too short is refused, and the exchange is then as it was. */
int symmap_exchange_start_on(symmap_exchange *x, size_t count, void *const *arrays);
/* Sets `*done` to 1 if a wait would return at once. The wait may then be left out. */
int symmap_exchange_test(symmap_exchange *x, int *done);
/* Returns when the data is there, and the sources may be reused. It needs no more of the neighbours than their start. */
int symmap_exchange_wait(symmap_exchange *x);
/* Never waits. NULL is ignored. It also works after the finalize. */
int symmap_exchange_free(symmap_exchange *x);

/* ---- Collective calls on data ----
 *
 * docs/collectives.md is the manual. They take any memory. Only a barrier completes puts. Of a mapped scalar, and
 * of a small mapped block that is broadcast, a source must be the same in both copies, and a result goes to both. */

#define SYMMAP_TYPE_INT32 11
#define SYMMAP_TYPE_INT64 12
#define SYMMAP_TYPE_UINT64 13
#define SYMMAP_TYPE_FLOAT 14
#define SYMMAP_TYPE_DOUBLE 15
/* These two are for the sums of reductions and exchanges. */
#define SYMMAP_TYPE_COMPLEX_FLOAT 16
#define SYMMAP_TYPE_COMPLEX_DOUBLE 17

#define SYMMAP_OP_SUM 21
#define SYMMAP_OP_MIN 22
#define SYMMAP_OP_MAX 23
/* These three are for integers. */
#define SYMMAP_OP_AND 24
#define SYMMAP_OP_OR 25
#define SYMMAP_OP_XOR 26
/* This one is for exchanges. */
#define SYMMAP_OP_REPLACE 27

/* Waits for every PE of the team. On the world team and those split from it, it first completes this PE's puts. */
int symmap_team_barrier(symmap_team *team);
/* `dest` may be `source`. The result has the same bits on every PE, and in every run on as many PEs. */
int symmap_team_allreduce(symmap_team *team, void *dest, const void *source, size_t count, int type, int op);
/* The same, with the result on `root` alone. Elsewhere `dest` is ignored. */
int symmap_team_reduce(symmap_team *team, void *dest, const void *source, size_t count, int type, int op, int root);
int symmap_team_broadcast(symmap_team *team, void *data, size_t bytes, int root);
/* `bytes` from each PE. `source` may be this PE's part of `dest`. */
int symmap_team_allgather(symmap_team *team, void *dest, const void *source, size_t bytes);
/* `bytes` for each pair of PEs. `dest` may be `source`. */
int symmap_team_alltoall(symmap_team *team, void *dest, const void *source, size_t bytes);
/* The same two for parts that differ in size. Each list is in host memory, and has a number of bytes for each PE. A part
 * may be empty. No byte that is received may be in another part, except as for the calls above. */
int symmap_team_allgatherv(symmap_team *team, void *dest, const size_t *dest_bytes, const size_t *dest_offsets,
                           const void *source, size_t bytes);
int symmap_team_alltoallv(symmap_team *team, void *dest, const size_t *dest_bytes, const size_t *dest_offsets,
                          const void *source, const size_t *source_bytes, const size_t *source_offsets);

/* These are on the world team. */
int symmap_allreduce(void *dest, const void *source, size_t count, int type, int op);
int symmap_broadcast(void *data, size_t bytes, int root);
int symmap_allgather(void *dest, const void *source, size_t bytes);
int symmap_alltoall(void *dest, const void *source, size_t bytes);
/* Does table[indices[i]] op= values[i] on pes[i]. `table` is a mapped buffer or a symmetric block, and may be empty.
 * Counts may differ between PEs, and be 0. On return, this PE's table has the updates of all. If an index is outside its
 * table, none has. */
int symmap_update(void *table, int type, int op, const int *pes, const int64_t *indices, const void *values,
                  size_t count);

/* ---- One-sided communication ----
 *
 * The remote side must lie within one symmetric buffer, as large as that is on `pe`. The local side may also be
 * a local buffer or plain host memory. No call waits for nowait tasks. */

/* Returns when `source` may be reused. The data is visible on `pe` after a quiet or a barrier. */
int symmap_putmem(void *dest, const void *source, size_t bytes, int pe);
/* Returns when the data is in `dest`. */
int symmap_getmem(void *dest, const void *source, size_t bytes, int pe);
/* These two are complete, on both sides, after a quiet or a barrier. */
int symmap_putmem_nbi(void *dest, const void *source, size_t bytes, int pe);
int symmap_getmem_nbi(void *dest, const void *source, size_t bytes, int pe);
/* Blocking, as putmem and getmem. A pitch is the distance in bytes from one row's start to the next.
 * On TCP, a put of many short rows may wait until `pe` is in some communication call. */
int symmap_put2d(void *dest, size_t dest_pitch, const void *source, size_t source_pitch, size_t row_bytes,
                 size_t rows, int pe);
int symmap_get2d(void *dest, size_t dest_pitch, const void *source, size_t source_pitch, size_t row_bytes,
                 size_t rows, int pe);

/* Earlier puts, atomics and signals reach each PE before later ones. */
int symmap_fence(void);
/* Completes this PE's earlier puts, gets, atomics and signals. */
int symmap_quiet(void);
/* Collective. A quiet, and then a wait for every PE. */
int symmap_barrier_all(void);

#define SYMMAP_SIGNAL_SET 1
#define SYMMAP_SIGNAL_ADD 2

#define SYMMAP_CMP_EQ 1
#define SYMMAP_CMP_NE 2
#define SYMMAP_CMP_GT 3
#define SYMMAP_CMP_GE 4
#define SYMMAP_CMP_LT 5
#define SYMMAP_CMP_LE 6

/* Collective. Symmetric words in host memory, zero on every PE on return. symmap_free() releases them. */
uint64_t *symmap_signal_alloc(size_t count);
/* A blocking put, and then an update of `signal` on `pe`, which is seen only after the data.
 * With 0 bytes, `dest` and `source` are ignored, and the signal follows this thread's earlier puts to `pe`. */
int symmap_putmem_signal(void *dest, const void *source, size_t bytes, uint64_t *signal, uint64_t value, int op,
                         int pe);
/* Waits until this PE's `*signal` compares with `value` as `cmp` says. `observed` may be NULL. */
int symmap_signal_wait_until(uint64_t *signal, int cmp, uint64_t value, uint64_t *observed);
/* Sets `*holds` to whether it does now, and makes progress. */
int symmap_signal_test(uint64_t *signal, int cmp, uint64_t value, int *holds);
/* Waits until one of `count` signals does. `*which` gets the lowest index of one that does. */
int symmap_signal_wait_any(uint64_t *signals, size_t count, int cmp, uint64_t value, size_t *which);

/* Atomic with each other and with signals, from any PE and thread. The first two are complete after a quiet or a
 * barrier, and the others on return. `old` gets the word's previous value, and may be NULL. They fail on GPU memory.
 *
 * Over MPI on several nodes, that holds within each of three families: additions; xor; and set, swap and
 * compare_swap. Between two synchronisations, use one family on a word. */
int symmap_uint64_atomic_add(uint64_t *dest, uint64_t value, int pe);
int symmap_uint64_atomic_xor(uint64_t *dest, uint64_t value, int pe);
int symmap_uint64_atomic_fetch_add(uint64_t *dest, uint64_t value, int pe, uint64_t *old);
int symmap_uint64_atomic_swap(uint64_t *dest, uint64_t value, int pe, uint64_t *old);
int symmap_uint64_atomic_compare_swap(uint64_t *dest, uint64_t expected, uint64_t value, int pe, uint64_t *old);
/* Does *dest op= *value on `pe`, for any real or integer SYMMAP_TYPE_, and any SYMMAP_OP_ but REPLACE. With `old` it is
 * complete on return, and else after a quiet or a barrier. A sum of 64-bit integers is of the first family above, and all
 * others are of the last. */
int symmap_atomic(void *dest, int type, int op, const void *value, int pe, void *old);

/* The device address at which this PE's kernels reach `address` on `pe`, or NULL if they can't. */
void *symmap_ptr(const void *address, int pe);

/* ---- Communication inside kernels ----
 *
 * docs/kernels.md is the manual, and symmap_device.h has the calls that kernels make. */

/* Plain data, for this PE's kernels: pass it by firstprivate or map(to:). */
typedef struct symmap_peers {
  uint64_t opaque[8];
} symmap_peers;

/* It holds for the symmetric buffers that exist now, each until its unmap, and for all device signals. It involves no
 * other PE. */
int symmap_get_peers(symmap_peers *peers);
/* Collective. Symmetric words at a device address, zero on every PE on return. Kernels and the host may both signal them and
 * wait for them, but on a GPU the host can't add to them. symmap_free() releases them. */
uint64_t *symmap_device_signal_alloc(size_t count);

/* ---- Memory kinds ----
 *
 * docs/memory-kinds.md is the manual. These calls involve no other PE, and need no symmap_init(). A `device` is an
 * OpenMP device number where the program has offload devices, and else a CUDA ordinal. -1 is the default device. */

#define SYMMAP_KIND_HOST 1
#define SYMMAP_KIND_PINNED 2
#define SYMMAP_KIND_DEVICE 3
#define SYMMAP_KIND_MANAGED 4
#define SYMMAP_KIND_UNIFIED 5
/* What symmap_kind_of() says of signals and of device addresses in the heap. Not for symmap_alloc(). */
#define SYMMAP_KIND_SYMMETRIC 6

/* NULL always means failure: a block of 0 bytes has an address too. */
void *symmap_alloc(size_t bytes, int kind, int device);
/* Frees a block of any kind, signals or a symmetric block, on this PE, and never waits for another. NULL is ignored.
 * It refuses a block that is pinned, or that the OpenMP runtime holds. */
int symmap_free(void *address);
/* The kind of the live block that `address` points into, or SYMMAP_ERROR_ARGUMENT if there is none. */
int symmap_kind_of(const void *address);
/* Returns a new kind, whose blocks come from `alloc` and go back to `dealloc`. Any thread may call the two. */
int symmap_register_kind(void *(*alloc)(size_t bytes, int device), void (*dealloc)(void *address, int device));

/* Page-locks a range, or adds a pin to the pinned range that holds it. Any other overlap is an error.
 * `accessible` gets the address at which the device's kernels reach `host`, and may be NULL. */
int symmap_pin(void *host, size_t bytes, int device, void **accessible);
/* Takes one pin from the range that `host` points into. */
int symmap_unpin(void *host, int device);

/* ---- Statistics ---- */

/* Later releases may add members at the end. */
typedef struct symmap_stats {
  uint64_t heap_bytes;
  uint64_t used_bytes;
  uint64_t high_water_bytes;
  uint64_t suggested_heap_bytes;
  uint64_t allocations;
  /* The bytes that this PE has put and got by each path. They are counted only under SYMMAP_STATS=1. */
  uint64_t shared_memory_bytes;
  uint64_t network_bytes;
  uint64_t gpu_bytes;
} symmap_stats;

/* Long names are cut. */
typedef struct symmap_buffer_stats {
  uint64_t bytes;
  char name[124];
  char place[124];
} symmap_buffer_stats;

#define SYMMAP_BUFFERS_LARGEST 1
#define SYMMAP_BUFFERS_LIVE 2

/* This PE's figures. Pass sizeof *stats as `size`. These two also work after the finalize. */
int symmap_get_stats(symmap_stats *stats, size_t size);
/* Writes up to `capacity` buffers of the list `which`, and returns how many the list has. */
int symmap_get_buffers(int which, symmap_buffer_stats *buffers, size_t capacity);

/* ---- The hook, and the proof of concept's interface ---- */

/* Sends every device allocation on `device` to `alloc`, a void *(size_t, int device), and each block back to
 * `dealloc`, a void (void *, int device). */
int __tgt_set_device_allocator(int64_t device, void *alloc, void *dealloc);
int __tgt_reset_device_allocator(int64_t device);

/* The allocator that symmap_init() sets. Called directly, it is collective, and sizes may differ between PEs. */
void *shmem_partition_malloc(size_t size, int device);
void shmem_partition_free(void *address, int device);

#ifdef __cplusplus
}
#endif

#endif
