/* symmap inside target regions. docs/kernels.md is the manual. For an NVIDIA GPU, build for sm_70 or later.
 *
 * Any thread of any team may make these calls, and each does all of its work on that thread. They take device addresses,
 * and the result of symmap_get_peers(). The remote side lies within one symmetric buffer, on a PE that loads and stores reach.
 * The local side is not checked.
 *
 * A call that breaks these rules writes nothing. This PE's next quiet, barrier or finalize reports it, and until then its
 * kernels' waits return at once. */
#ifndef SYMMAP_DEVICE_H
#define SYMMAP_DEVICE_H

#include "symmap.h"

/* The two ranges must not overlap. The data is sure to be seen on `pe` only after a later signal, or once the kernel has
 * ended and a barrier has followed. */
static inline void symmap_device_putmem(const symmap_peers *peers, void *dest, const void *source, size_t bytes, int pe);
static inline void symmap_device_getmem(const symmap_peers *peers, void *dest, const void *source, size_t bytes, int pe);
/* A put, and then an update of `signal` on `pe`, which is seen only after this thread's earlier puts and stores. With 0
 * bytes, `dest` and `source` are ignored. */
static inline void symmap_device_putmem_signal(const symmap_peers *peers, void *dest, const void *source, size_t bytes,
                                               uint64_t *signal, uint64_t value, int op, int pe);
/* Waits until this PE's `*signal` compares with `value` as `cmp` says, and gives the value that it saw. */
static inline uint64_t symmap_device_signal_wait_until(const symmap_peers *peers, uint64_t *signal, int cmp,
                                                       uint64_t value);
/* Every PE, and the host, sees this thread's earlier puts and stores before its later ones. */
static inline void symmap_device_fence(const symmap_peers *peers);
/* Gives the word's previous value. It orders as a signal and as a wait do. */
static inline uint64_t symmap_device_uint64_atomic_fetch_add(const symmap_peers *peers, uint64_t *dest, uint64_t value,
                                                             int pe);
/* Where this kernel reaches `address` on `pe`, or NULL where a put would be refused. That is not reported. */
static inline void *symmap_device_ptr(const symmap_peers *peers, const void *address, int pe);

/* ---- The rest is no part of the interface ---- */

/* GCC compiles a function once for the host and the GPU, and knows only afterwards which one it is for. */
#if defined(__NVPTX__)
#define SYMMAP_IMPL_EITHER(on_gpu, on_cpu) on_gpu
#elif defined(__GNUC__) && !defined(__clang__) && defined(_OPENMP)
#define SYMMAP_IMPL_EITHER(on_gpu, on_cpu) if (__builtin_acc_on_device(5)) on_gpu; else on_cpu
#else
#define SYMMAP_IMPL_EITHER(on_gpu, on_cpu) on_cpu
#endif

/* GCC drops the other side only when it optimises. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(__OPTIMIZE__)
#define SYMMAP_IMPL_PRIMITIVE static inline __attribute__((optimize("O2")))
#else
#define SYMMAP_IMPL_PRIMITIVE static inline
#endif

/* GCC keeps __nvptx_uni up to date only in a function that makes some call, so these must stay calls. */
#define SYMMAP_IMPL_SELDOM static __attribute__((noinline, cold, unused))

/* The compilers' own atomics hold only among the threads of one GPU. */
#ifdef __clang__
#define SYMMAP_IMPL_REGISTER "l"
#define SYMMAP_IMPL_ADD "atom.acq_rel.sys.add.u64 %0, [%1], %2;"
#else
#define SYMMAP_IMPL_REGISTER "r"
/* Outside a simd loop, GCC runs a thread on all 32 lanes of a warp, and marks that by a 0 in __nvptx_uni. Then one lane adds. */
#define SYMMAP_IMPL_ADD                                                                                                   \
  "{ .reg .u32 mask, lane, low, high; .reg .u64 place; .reg .pred is_uniform, adds;\n"                                    \
  "mov.u32 lane, %%tid.y; mov.u64 place, __nvptx_uni; mad.wide.u32 place, lane, 4, place; ld.shared.u32 mask, [place];\n" \
  "mov.u32 lane, %%tid.x; setp.eq.u32 is_uniform, mask, 0; setp.eq.or.u32 adds, lane, 0, !is_uniform;\n"                  \
  "@is_uniform bar.warp.sync -1;\n"                                                                                       \
  "@adds atom.acq_rel.sys.add.u64 place, [%1], %2;\n"                                                                     \
  "mov.b64 {low, high}, place;\n"                                                                                         \
  "@is_uniform shfl.sync.idx.b32 low, low, 0, 31, -1;\n"                                                                  \
  "@is_uniform shfl.sync.idx.b32 high, high, 0, 31, -1;\n"                                                                \
  "@is_uniform fence.acq_rel.sys;\n"                                                                                      \
  "mov.b64 %0, {low, high}; }"
#endif

SYMMAP_IMPL_PRIMITIVE uint64_t symmap_impl_load(const uint64_t *word) {
  uint64_t value;
  SYMMAP_IMPL_EITHER(__asm__ __volatile__("ld.acquire.sys.u64 %0, [%1];"
                                          : "=" SYMMAP_IMPL_REGISTER(value)
                                          : SYMMAP_IMPL_REGISTER(word)
                                          : "memory"),
                     value = __atomic_load_n(word, __ATOMIC_ACQUIRE));
  return value;
}

SYMMAP_IMPL_PRIMITIVE void symmap_impl_store(uint64_t *word, uint64_t value) {
  SYMMAP_IMPL_EITHER(__asm__ __volatile__("st.release.sys.u64 [%0], %1;"
                                          :
                                          : SYMMAP_IMPL_REGISTER(word), SYMMAP_IMPL_REGISTER(value)
                                          : "memory"),
                     __atomic_store_n(word, value, __ATOMIC_RELEASE));
}

SYMMAP_IMPL_PRIMITIVE uint64_t symmap_impl_add(uint64_t *word, uint64_t value) {
  uint64_t old;
  SYMMAP_IMPL_EITHER(__asm__ __volatile__(SYMMAP_IMPL_ADD
                                          : "=" SYMMAP_IMPL_REGISTER(old)
                                          : SYMMAP_IMPL_REGISTER(word), SYMMAP_IMPL_REGISTER(value)
                                          : "memory"),
                     old = __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL));
  return old;
}

SYMMAP_IMPL_PRIMITIVE void symmap_impl_fence(void) {
  SYMMAP_IMPL_EITHER(__asm__ __volatile__("fence.sc.sys;" : : : "memory"), __atomic_thread_fence(__ATOMIC_SEQ_CST));
}

/* A GPU's memcpy moves one byte at a time. */
static inline void symmap_impl_copy_by_words(char *to, const char *from, size_t bytes) {
  typedef uint64_t __attribute__((may_alias)) word;
  size_t done = 0;
  if (((uintptr_t)to | (uintptr_t)from) % 8 == 0)
    for (; bytes - done >= 8; done += 8) *(word *)(void *)(to + done) = *(const word *)(const void *)(from + done);
  for (; done < bytes; done++) to[done] = from[done];
}

SYMMAP_IMPL_PRIMITIVE void symmap_impl_copy(void *to, const void *from, size_t bytes) {
  SYMMAP_IMPL_EITHER(symmap_impl_copy_by_words((char *)to, (const char *)from, bytes), __builtin_memcpy(to, from, bytes));
}

#ifndef __NVPTX__
#include <sched.h>
#endif
#ifdef __x86_64__
#define SYMMAP_IMPL_PAUSE "pause"
#else
#define SYMMAP_IMPL_PAUSE ""
#endif

/* Between two polls. A CPU soon gives its core up, since the PE that it waits for may need it. */
SYMMAP_IMPL_PRIMITIVE void symmap_impl_back_off(uint64_t polls) {
  SYMMAP_IMPL_EITHER((void)polls, if (polls < 512) __asm__ __volatile__(SYMMAP_IMPL_PAUSE); else sched_yield());
}

/* Programs hold the layouts below, so the library keeps them in every release: the head of the translation table
 * (src/kernel/table.rs), and the status block (src/kernel/status.rs). The other words of a symmap_peers are 0, and are kept
 * for later releases. */
enum { SYMMAP_IMPL_TABLE_HEAD, SYMMAP_IMPL_STATUS, SYMMAP_IMPL_SERIAL, SYMMAP_IMPL_MY_PE, SYMMAP_IMPL_N_PES };
enum { SYMMAP_IMPL_PUT, SYMMAP_IMPL_GET, SYMMAP_IMPL_SIGNAL, SYMMAP_IMPL_WAIT, SYMMAP_IMPL_FETCH_ADD };
enum { SYMMAP_IMPL_DATA, SYMMAP_IMPL_WORD, SYMMAP_IMPL_ATOMIC, SYMMAP_IMPL_CONSTANT, SYMMAP_IMPL_GIVEN_UP };

struct symmap_impl_table_head {
  uint64_t table, version, errors, waits;
};

struct symmap_impl_status {
  uint64_t has_error, has_lost_signal, call, cause, address, bytes, pe, serial;
  uint64_t wait, signal, cmp, value, seen, give_up;
};

#define SYMMAP_IMPL_AT(type, address) ((type *)(uintptr_t)(address))
#define SYMMAP_IMPL_TABLE_HEAD_OF(peers) SYMMAP_IMPL_AT(struct symmap_impl_table_head, (peers)->opaque[SYMMAP_IMPL_TABLE_HEAD])
#define SYMMAP_IMPL_STATUS_OF(peers) SYMMAP_IMPL_AT(struct symmap_impl_status, (peers)->opaque[SYMMAP_IMPL_STATUS])

/* Where `bytes` at `address` lie on `pe`, or 0. `use` is SYMMAP_IMPL_DATA, _WORD or _ATOMIC. While the host moves the table's
 * rows, one may be half of each of two buffers. So the answer is 0 too unless the table was stable, which `*was_stable` tells. */
static inline uint64_t symmap_impl_search(const symmap_peers *peers, int use, uint64_t address, uint64_t bytes, int pe,
                                          int *was_stable) {
  const struct symmap_impl_table_head *head = SYMMAP_IMPL_TABLE_HEAD_OF(peers);
  const uint64_t version = symmap_impl_load(&head->version), n_pes = peers->opaque[SYMMAP_IMPL_N_PES];
  const uint64_t *table = SYMMAP_IMPL_AT(uint64_t, symmap_impl_load(&head->table));
  *was_stable = 1;
  if ((uint64_t)pe >= n_pes || (use != SYMMAP_IMPL_DATA && address % 8 != 0)) return 0;
  /* A table's row width and its routes never change. The route to `pe` is a shift, a column, and whether it has atomics. */
  const uint64_t *route = table + 2 + 3 * (uint64_t)pe, *row = table + 2 + 3 * n_pes, width = table[1];
  if (route[1] == 0 || (use == SYMMAP_IMPL_ATOMIC && route[2] == 0)) return 0;
  for (uint64_t rows = symmap_impl_load(table); rows > 1; rows -= rows / 2)
    if (symmap_impl_load(row + rows / 2 * width) <= address) row += rows / 2 * width;
  const uint64_t offset = address - symmap_impl_load(row), size = symmap_impl_load(row + route[1]);
  const uint64_t serial = symmap_impl_load(row + 1);
  *was_stable = version % 2 == 0 && version == symmap_impl_load(&head->version);
  if (!*was_stable || serial > peers->opaque[SYMMAP_IMPL_SERIAL] || offset >= size || bytes > size - offset) return 0;
  return address + route[0];
}

SYMMAP_IMPL_SELDOM uint64_t symmap_impl_search_again(const symmap_peers *peers, int use, uint64_t address,
                                                     uint64_t bytes, int pe) {
  for (uint64_t polls = 0;; symmap_impl_back_off(polls++)) {
    int was_stable;
    const uint64_t found = symmap_impl_search(peers, use, address, bytes, pe, &was_stable);
    if (was_stable) return found;
  }
}

/* As symmap_impl_search, but it tries again until the table is stable. */
static inline uint64_t symmap_impl_find(const symmap_peers *peers, int use, uint64_t address, uint64_t bytes, int pe) {
  int was_stable;
  const uint64_t found = symmap_impl_search(peers, use, address, bytes, pe, &was_stable);
  return was_stable ? found : symmap_impl_search_again(peers, use, address, bytes, pe);
}

/* Reports a device error to the host. Only the first is kept, until the host clears the count. */
SYMMAP_IMPL_SELDOM void symmap_impl_report_error(const symmap_peers *peers, int call, int cause, uint64_t address,
                                           uint64_t bytes, int pe) {
  struct symmap_impl_status *status = SYMMAP_IMPL_STATUS_OF(peers);
  if (call == SYMMAP_IMPL_SIGNAL || call == SYMMAP_IMPL_FETCH_ADD) symmap_impl_store(&status->has_lost_signal, 1);
  if (symmap_impl_add(&SYMMAP_IMPL_TABLE_HEAD_OF(peers)->errors, 1) != 0) return;
  status->call = (uint64_t)call, status->cause = (uint64_t)cause, status->address = address, status->bytes = bytes;
  status->pe = (uint64_t)pe, status->serial = peers->opaque[SYMMAP_IMPL_SERIAL];
  symmap_impl_store(&status->has_error, 1);
}

static inline void *symmap_impl_find_or_report(const symmap_peers *peers, int call, int use, const void *start, size_t bytes, int pe) {
  const uint64_t address = (uintptr_t)start, found = symmap_impl_find(peers, use, address, bytes, pe);
  if (found == 0) symmap_impl_report_error(peers, call, use, address, bytes, pe);
  return SYMMAP_IMPL_AT(void, found);
}

static inline int symmap_impl_holds(uint64_t seen, int cmp, uint64_t value) {
  switch (cmp) {
    case SYMMAP_CMP_EQ: return seen == value;
    case SYMMAP_CMP_NE: return seen != value;
    case SYMMAP_CMP_GT: return seen > value;
    case SYMMAP_CMP_GE: return seen >= value;
    case SYMMAP_CMP_LT: return seen < value;
    default: return seen <= value;
  }
}

/* The status block shows the oldest of the long waits, which has the lowest number, for the host to time. */
SYMMAP_IMPL_SELDOM uint64_t symmap_impl_wait_long(const symmap_peers *peers, const uint64_t *signal, int cmp,
                                                  uint64_t value) {
  struct symmap_impl_table_head *head = SYMMAP_IMPL_TABLE_HEAD_OF(peers);
  struct symmap_impl_status *status = SYMMAP_IMPL_STATUS_OF(peers);
  const uint64_t number = symmap_impl_add(&head->waits, 1) + 1;
  uint64_t seen;
  for (uint64_t polls = 512; !symmap_impl_holds(seen = symmap_impl_load(signal), cmp, value); symmap_impl_back_off(polls++)) {
    if (polls % 128 != 127) continue;
    if (symmap_impl_load(&head->errors) != 0) break;
    /* 0, for no wait, wraps to the highest number. */
    if (symmap_impl_load(&status->wait) - 1 < number - 1) continue;
    status->signal = (uintptr_t)signal, status->cmp = (uint64_t)cmp, status->value = value, status->seen = seen;
    symmap_impl_store(&status->wait, number);
    if (symmap_impl_load(&status->give_up) != number) continue;
    symmap_impl_report_error(peers, SYMMAP_IMPL_WAIT, SYMMAP_IMPL_GIVEN_UP, (uintptr_t)signal, 8, 0);
    break;
  }
  if (symmap_impl_load(&status->wait) == number) symmap_impl_store(&status->wait, 0);
  return seen;
}

static inline void symmap_device_putmem(const symmap_peers *peers, void *dest, const void *source, size_t bytes, int pe) {
  void *to = bytes ? symmap_impl_find_or_report(peers, SYMMAP_IMPL_PUT, SYMMAP_IMPL_DATA, dest, bytes, pe) : NULL;
  if (to) symmap_impl_copy(to, source, bytes);
}

static inline void symmap_device_getmem(const symmap_peers *peers, void *dest, const void *source, size_t bytes, int pe) {
  const void *from = bytes ? symmap_impl_find_or_report(peers, SYMMAP_IMPL_GET, SYMMAP_IMPL_DATA, source, bytes, pe) : NULL;
  if (from) symmap_impl_copy(dest, from, bytes);
}

static inline void symmap_device_putmem_signal(const symmap_peers *peers, void *dest, const void *source, size_t bytes,
                                               uint64_t *signal, uint64_t value, int op, int pe) {
  const int adds = op == SYMMAP_SIGNAL_ADD, use = adds ? SYMMAP_IMPL_ATOMIC : SYMMAP_IMPL_WORD;
  if (!adds && op != SYMMAP_SIGNAL_SET) {
    symmap_impl_report_error(peers, SYMMAP_IMPL_SIGNAL, SYMMAP_IMPL_CONSTANT, (uint64_t)op, 0, pe);
    return;
  }
  uint64_t *word = (uint64_t *)symmap_impl_find_or_report(peers, SYMMAP_IMPL_SIGNAL, use, signal, 8, pe);
  if (!word) return;
  if (bytes) {
    void *to = symmap_impl_find_or_report(peers, SYMMAP_IMPL_SIGNAL, SYMMAP_IMPL_DATA, dest, bytes, pe);
    if (!to) return;
    symmap_impl_copy(to, source, bytes);
  }
  if (adds) symmap_impl_add(word, value);
  else symmap_impl_store(word, value);
}

static inline uint64_t symmap_device_signal_wait_until(const symmap_peers *peers, uint64_t *signal, int cmp,
                                                       uint64_t value) {
  const int pe = (int)peers->opaque[SYMMAP_IMPL_MY_PE];
  if (cmp < SYMMAP_CMP_EQ || cmp > SYMMAP_CMP_LE) {
    symmap_impl_report_error(peers, SYMMAP_IMPL_WAIT, SYMMAP_IMPL_CONSTANT, (uint64_t)cmp, 0, pe);
    return 0;
  }
  if (!symmap_impl_find_or_report(peers, SYMMAP_IMPL_WAIT, SYMMAP_IMPL_WORD, signal, 8, pe)) return 0;
  for (uint64_t polls = 0; polls < 512; symmap_impl_back_off(polls++)) {
    const uint64_t seen = symmap_impl_load(signal);
    if (symmap_impl_holds(seen, cmp, value)) return seen;
    if (polls == 0 && symmap_impl_load(&SYMMAP_IMPL_TABLE_HEAD_OF(peers)->errors) != 0) return seen;
  }
  return symmap_impl_wait_long(peers, signal, cmp, value);
}

static inline void symmap_device_fence(const symmap_peers *peers) {
  (void)peers;
  symmap_impl_fence();
}

static inline uint64_t symmap_device_uint64_atomic_fetch_add(const symmap_peers *peers, uint64_t *dest, uint64_t value,
                                                             int pe) {
  uint64_t *word = (uint64_t *)symmap_impl_find_or_report(peers, SYMMAP_IMPL_FETCH_ADD, SYMMAP_IMPL_ATOMIC, dest, 8, pe);
  return word ? symmap_impl_add(word, value) : 0;
}

static inline void *symmap_device_ptr(const symmap_peers *peers, const void *address, int pe) {
  return SYMMAP_IMPL_AT(void, symmap_impl_find(peers, SYMMAP_IMPL_DATA, (uintptr_t)address, 1, pe));
}

#endif
