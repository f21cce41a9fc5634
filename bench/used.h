/* Communication whose data is used: each step writes every cache line of what it sends, and checks every cache line of
 * what it receives. Without that, the data would stay in the sender's cache, and never reach the other core. symmap and
 * MPI share these functions, so that both do the same work around their calls. */
#ifndef USED_H
#define USED_H

#include "peers/pipes.h"
#include "work.h"

enum { LINE = 64, SIDE = 128, FACE_CELLS = SIDE * SIDE, CUBE_BYTES = SIDE * FACE_CELLS * 8, LISTED = 4096, BATCH = 1024 };

static inline void write_lines(char *data, size_t bytes, long step) {
  for (size_t at = 0; at < bytes; at += LINE) *(long *)(data + at) = step;
}

static inline void check_lines(const char *data, size_t bytes, long step) {
  long wrong = 0;
  for (size_t at = 0; at < bytes; at += LINE) wrong |= *(const long *)(data + at) ^ step;
  demand(wrong == 0, "an exchange gave wrong data");
}

/* For a sum on receipt, both terms are written. The other words of each line stay 0. */
static inline void write_terms(char *out, char *in, size_t bytes, long step) {
  for (size_t at = 0; at < bytes; at += LINE) *(double *)(out + at) = *(double *)(in + at) = (double)step;
}

static inline void check_sums(const char *in, size_t bytes, long step) {
  const double sum = 2 * (double)step;
  long bits;
  memcpy(&bits, &sum, sizeof bits);
  check_lines(in, bytes, bits);
}

static inline char *new_zeros(size_t bytes) { return memset(omp_target_alloc(bytes, 0), 0, bytes); }

static inline long *new_cube(void) {
  /* Both ways get the place in a page that malloc gives, which decides how many cache lines the two faces share. */
  return (long *)(((uintptr_t)omp_target_alloc(CUBE_BYTES + 8192, 0) | 4095) + 17);
}

/* The faces are the two across the fastest dimension, so each cell is in a cache line of its own. */
static inline long *sent_face(long *cube) { return cube + SIDE - 2; }
static inline long *received_face(long *cube) { return cube; }

static inline void write_face(long *cube, long step) {
  for (long i = 0; i < FACE_CELLS; i++) sent_face(cube)[i * SIDE] = step;
}

static inline void check_face(long *cube, long step) {
  long wrong = 0;
  for (long i = 0; i < FACE_CELLS; i++) wrong |= received_face(cube)[i * SIDE] ^ step;
  demand(wrong == 0, "a face is wrong");
}

/* As in a mesh: the list names one cell in eight, in rising order, and the ghosts are contiguous, after the PE's own cells. */
static int listed[LISTED];
static inline long *ghosts(long *cells) { return cells + 8 * LISTED; }

static inline void draw_list(void) {
  uint64_t state = 1;
  for (int i = 0; i < LISTED; i++) listed[i] = 8 * i + (int)(next_random(&state) % 8);
}

static inline void write_list(long *cells, long step) {
  for (int i = 0; i < LISTED; i++) cells[listed[i]] = step;
}

/* A batch adds 1 to random words of both PEs' tables. */
static int owners[BATCH];
static int64_t indices[BATCH];
static uint64_t values[BATCH], updates;

static inline void draw_batch(int me) {
  static uint64_t state;
  state += (uint64_t)me, updates += BATCH;
  for (int i = 0; i < BATCH; i++) {
    uint64_t bits = next_random(&state);
    owners[i] = bits & 1, indices[i] = (bits >> 1) % TABLE_WORDS, values[i] = 1;
  }
}

/* The sum of this over the PEs is 0. */
static inline int64_t surplus(const uint64_t *table) {
  uint64_t sum = 0;
  for (long i = 0; i < TABLE_WORDS; i++) sum += table[i];
  return (int64_t)(sum - updates);
}

#endif
