/* The work that is timed both with and without symmap, so that both sides run the same code. */
#ifndef WORK_H
#define WORK_H

#include <malloc.h>
#include <omp.h>
#include <shmem.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

enum { FEW_LIVE = 1000, MANY_LIVE = 100000 };
enum { LARGEST_EXCHANGE = 8 << 20, SMALL_BYTES = 4096, LARGE_BYTES = 64 << 20, TABLE_WORDS = 1 << 20 };

static inline char *filled(size_t bytes) { return memset(aligned_alloc(4096, bytes), 1, bytes); }

static inline uint64_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return *state >> 33;
}

static inline void launch(long count) {
  static char *a;
  if (!a) {
    a = filled(SMALL_BYTES);
#pragma omp target enter data map(to : a[0 : SMALL_BYTES])
  }
  char *data = a;
  for (long i = 0; i < count; i++) {
#pragma omp target map(data[0 : SMALL_BYTES])
    data[0]++;
  }
}

static inline void map_one(long count) {
  static char *one;
  if (!one) one = filled(SMALL_BYTES);
  char *a = one;
  for (long i = 0; i < count; i++) {
#pragma omp target data map(alloc : a[0 : SMALL_BYTES])
    {
    }
  }
}

static inline void map_eight(long count) {
  enum { N = SMALL_BYTES };
  static char *all;
  if (!all) all = filled(8 * N);
  char *a = all, *b = a + N, *c = b + N, *d = c + N, *e = d + N, *f = e + N, *g = f + N, *h = g + N;
  for (long i = 0; i < count; i++) {
#pragma omp target data map(alloc : a[0 : N], b[0 : N], c[0 : N], d[0 : N], e[0 : N], f[0 : N], g[0 : N], h[0 : N])
    {
    }
  }
}

static inline void map_large(long count) {
  static char *all;
  if (!all) all = filled(LARGE_BYTES);
  char *a = all;
  for (long i = 0; i < count; i++) {
#pragma omp target data map(to : a[0 : LARGE_BYTES])
    {
    }
  }
}

/* Every other cell is mapped. Maps and unmaps one of those between, at random. */
static inline double map_among(long live, long count) {
  enum { CELL = 64 };
  static char *cells;
  if (!cells) cells = filled(2 * MANY_LIVE * CELL);
  char *all = cells;
  uint64_t state = 1;
  for (long i = 0; i < live; i++) {
#pragma omp target enter data map(alloc : all[2 * i * CELL : CELL])
  }
  double start = now();
  for (long i = 0; i < count; i++) {
    char *cell = all + (2 * (next_random(&state) % (uint64_t)live) + 1) * CELL;
#pragma omp target data map(alloc : cell[0 : CELL])
    {
    }
  }
  double seconds = now() - start;
  for (long i = 0; i < live; i++) {
#pragma omp target exit data map(delete : all[2 * i * CELL : CELL])
  }
  return seconds;
}

static inline double heap_in_use(void) {
  struct mallinfo2 info = mallinfo2();
  return (double)(info.uordblks + info.hblkhd);
}

/* The growth of the C heap for each of `count` maps, which stay. */
static inline double bytes_for_a_map(long count) {
  enum { CELL = 64 };
  char *cells = filled((size_t)count * CELL);
#ifdef SYMMAP_H
  double before = heap_in_use();
  for (long i = 0; i < count; i++) {
#pragma omp target enter data map(alloc : cells[i * CELL : CELL])
  }
#else
  /* An association makes the same entry in libomptarget's table, with no device copy from the C heap. */
  char *copy = omp_target_alloc(CELL, omp_get_default_device());
  double before = heap_in_use();
  for (long i = 0; i < count; i++) omp_target_associate_ptr(cells + i * CELL, copy, CELL, 0, omp_get_default_device());
#endif
  return (heap_in_use() - before) / (double)count;
}

#ifdef SYMMAP_H
static inline double map_eight_by_shmem_malloc(long count) {
  __tgt_set_device_allocator(omp_get_default_device(), shmem_malloc, shmem_free);
  double seconds = time_of(map_eight, count);
  __tgt_set_device_allocator(omp_get_default_device(), shmem_partition_malloc, shmem_partition_free);
  return seconds;
}
#endif

#endif
