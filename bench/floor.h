/* The floor of an exchange between two PEs of a node: one bare copy between two flags, as a pull and as a push. */
#ifndef FLOOR_H
#define FLOOR_H

#include <symmap.h>

#include "used.h"

/* What one PE sends from, and receives into. */
struct buffers {
  char *out, *in;
  long *cube, *cells;
};

static inline struct buffers new_buffers(void) {
  struct buffers buffers;
  buffers.out = new_zeros(LARGEST_EXCHANGE), buffers.in = new_zeros(LARGEST_EXCHANGE);
  buffers.cube = new_cube(), buffers.cells = omp_target_alloc(9 * LISTED * sizeof(long), 0);
  return buffers;
}

static inline void write_data(const struct buffers *own, enum work work, size_t bytes, long step) {
  if (work == FACE) write_face(own->cube, step);
  else if (work == LIST) write_list(own->cells, step);
  else if (work == SUM_ON_RECEIPT) write_terms(own->out, own->in, bytes, step);
  else write_lines(own->out, bytes, step);
}

static inline void check_data(const struct buffers *own, enum work work, size_t bytes, long step) {
  if (work == FACE) check_face(own->cube, step);
  else if (work == SUM_ON_RECEIPT) check_sums(own->in, bytes, step);
  else check_lines(work == LIST ? (char *)ghosts(own->cells) : own->in, bytes, step);
}

/* Each flag has a pair of cache lines to itself. */
enum { FLAG_WORDS = 16 };

static struct {
  struct buffers own, peer;
  long *own_flags, *peer_flags, step;
} bare;

/* Collective. `own` is symmetric. */
static inline void prepare_floor(struct buffers own, int peer) {
  bare.own = own;
  bare.peer = (struct buffers){symmap_ptr(own.out, peer), symmap_ptr(own.in, peer), symmap_ptr(own.cube, peer), symmap_ptr(own.cells, peer)};
  bare.own_flags = (long *)symmap_signal_alloc(2 * FLAG_WORDS);
  bare.peer_flags = symmap_ptr(bare.own_flags, peer);
}

static inline void meet_at(int flag) {
  __atomic_store_n(&bare.own_flags[flag * FLAG_WORDS], bare.step, __ATOMIC_RELEASE);
  while (__atomic_load_n(&bare.peer_flags[flag * FLAG_WORDS], __ATOMIC_ACQUIRE) < bare.step) {}
}

static inline void copy_bare(const struct buffers *to, const struct buffers *from, enum work work, size_t bytes) {
  if (work == FACE) {
    long *restrict target = received_face(to->cube), *restrict source = sent_face(from->cube);
    for (long i = 0; i < FACE_CELLS; i++) target[i * SIDE] = source[i * SIDE];
  } else if (work == LIST) {
    long *restrict target = ghosts(to->cells), *restrict source = from->cells;
    for (int i = 0; i < LISTED; i++) target[i] = source[listed[i]];
  } else {
    memcpy(to->in, from->out, bytes);
  }
}

static inline void run_floor(int pushes, enum work work, size_t bytes, long count) {
  for (long i = 0; i < count; i++) {
    write_data(&bare.own, work, bytes, ++bare.step);
    meet_at(0);
    copy_bare(pushes ? &bare.peer : &bare.own, pushes ? &bare.own : &bare.peer, work, bytes);
    meet_at(1);
    check_data(&bare.own, work, bytes, bare.step);
  }
}

#endif
