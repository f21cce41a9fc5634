/* Arrays in each kind of memory that an exchange or a collective call takes. Only data directives reach their device
 * copies, so they serve on the stand-in GPU too. */
#ifndef ARRAYS_H
#define ARRAYS_H

#include <omp.h>
#include <symmap.h>

#include "check.h"

enum kind { SYMMETRIC_MAP, SYMMETRIC_BLOCK, ASYMMETRIC_MAP, ASYMMETRIC_BLOCK, LOCAL_MAP, LOCAL_BLOCK, PLAIN, KINDS };

struct array {
  enum kind kind;
  size_t bytes;
  /* What the program passes to symmap, and the host's copy. They differ where the name is a device address. */
  char *name, *host;
};

static inline int is_block(struct array a) { return a.kind < PLAIN && a.kind % 2; }

static inline void *on_device(struct array a) {
  char *host = a.host, *device = a.name;
  if (is_block(a)) return device;
#pragma omp target data use_device_ptr(host)
  device = host;
  return device;
}

/* The first two kinds are collective. With BY_DEVICE_ADDRESS set, a map goes by the address of its device copy. */
static inline struct array make(enum kind kind, size_t bytes) {
  char *host = calloc(bytes + 1, 1);
  struct array a = {kind, bytes, host, host};
  const int scopes[] = {SYMMAP_SCOPE_SYMMETRIC, SYMMAP_SCOPE_ASYMMETRIC, SYMMAP_SCOPE_LOCAL, SYMMAP_SCOPE_LOCAL};
  CHECK(host && symmap_scope_begin(scopes[kind / 2]) == 0);
  if (is_block(a)) {
    a.name = omp_target_alloc(bytes ? bytes : 1, omp_get_default_device());
  } else if (kind != PLAIN) {
#pragma omp target enter data map(alloc : host[0 : bytes ? bytes : 1])
    if (getenv("BY_DEVICE_ADDRESS")) a.name = on_device(a);
  }
  symmap_scope_end();
  return a;
}

static inline void discard(struct array a) {
  char *host = a.host;
  if (is_block(a)) omp_target_free(a.name, omp_get_default_device());
#pragma omp target exit data map(release : host[0 : a.bytes ? a.bytes : 1])
  free(host);
}

/* Moves the host's copy to where symmap looks. A stale copy on the host would otherwise pass for the right data. */
static inline void publish(struct array a) {
  char *host = a.host;
  if (is_block(a)) CHECK(!a.bytes || !omp_target_memcpy(a.name, host, a.bytes, 0, 0, omp_get_default_device(), omp_get_initial_device()));
#pragma omp target update to(host[0 : a.bytes])
  if (a.kind != PLAIN) memset(host, 0xEE, a.bytes);
}

static inline char *fetch(struct array a) {
  char *host = a.host;
  if (is_block(a)) CHECK(!a.bytes || !omp_target_memcpy(host, a.name, a.bytes, 0, 0, omp_get_initial_device(), omp_get_default_device()));
#pragma omp target update from(host[0 : a.bytes])
  return host;
}

/* An array of longs that count up from `first`. */
static inline struct array counted(enum kind kind, size_t count, long first) {
  struct array a = make(kind, count * sizeof(long));
  for (size_t i = 0; i < count; i++) ((long *)a.host)[i] = first + (long)i;
  publish(a);
  return a;
}

#endif
