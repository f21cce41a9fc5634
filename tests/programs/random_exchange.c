/* Random graphs, shapes and orders of starting, against a serial model. Every PE draws the whole job from TEST_SEED, and
 * plays its own part. The model of a piece is the list of its elements. */
#include <mpi.h>

#include "arrays.h"
#include "dice.h"

enum { EXCHANGES = 3, MOST_PES = 16, MOST_MESSAGES = 40 };

static int me, pes;
static uint64_t shared, own;

struct piece {
  enum { CONTIGUOUS, BLOCK, INDEXED } form;
  int64_t *elements;
  size_t counts[3];
  ptrdiff_t strides[3];
};

struct message {
  int from, to, tag;
  size_t count;
  struct piece sent, received;
};

struct exchange {
  size_t element_bytes, n_messages;
  struct message messages[MOST_MESSAGES];
  struct array in, out;
  symmap_exchange *x;
};

static size_t divisor_of(size_t count) {
  size_t divisor = 1 + roll(&shared, count < 40 ? count : 40);
  while (count % divisor) divisor--;
  return divisor;
}

/* Lays a piece out from `*end` on, and moves that past it. */
static struct piece draw_piece(size_t count, size_t *end, int may_repeat) {
  struct piece piece = {.form = roll(&shared, 3), .elements = malloc(count * sizeof(int64_t) + 1)};
  int64_t first = (int64_t)(*end + roll(&shared, 3));
  size_t extent = count;
  if (piece.form == BLOCK && count > 0) {
    piece.counts[0] = divisor_of(count), piece.counts[1] = divisor_of(count / piece.counts[0]);
    piece.counts[2] = count / piece.counts[0] / piece.counts[1];
    extent = 1 + roll(&shared, 2);
    /* The dimensions lie in memory in any rotation, and run either way. */
    for (size_t turn = 0, axis = roll(&shared, 3); turn < 3; turn++, axis = (axis + 1) % 3) {
      int is_reversed = roll(&shared, 4) == 0;
      piece.strides[axis] = is_reversed ? -(ptrdiff_t)extent : (ptrdiff_t)extent;
      first += is_reversed * (int64_t)(extent * (piece.counts[axis] - 1));
      extent = extent * piece.counts[axis] + roll(&shared, 2);
    }
  }
  for (size_t i = 0; i < count; i++) {
    size_t *n = piece.counts;
    piece.elements[i] = first + (piece.form == INDEXED ? 2 : 1) * (int64_t)i;
    if (piece.form == BLOCK)
      piece.elements[i] = first + (int64_t)(i % n[0]) * piece.strides[0] + (int64_t)(i / n[0] % n[1]) * piece.strides[1] + (int64_t)(i / n[0] / n[1]) * piece.strides[2];
    if (piece.form == INDEXED) {
      size_t other = roll(&shared, i + 1);
      int64_t element = piece.elements[i];
      piece.elements[i] = piece.elements[other], piece.elements[other] = may_repeat && i % 5 == 4 ? piece.elements[0] : element;
      extent = 2 * count;
    }
  }
  *end += 2 + extent;
  return piece;
}

static void add(struct exchange *e, int side, int pe, int tag, struct piece piece, size_t count) {
  char *base = side == SYMMAP_SEND ? e->out.name : e->in.name;
  size_t size = e->element_bytes, cut = roll(&own, 3) ? count : roll(&own, count + 1);
  char *first = base + (count ? piece.elements[0] * (int64_t)size : 0);
  if (piece.form == BLOCK) {
    symmap_exchange_add_block(e->x, side, pe, tag, first, size, 3, piece.counts, piece.strides);
  } else if (piece.form == INDEXED) {
    symmap_exchange_add_indexed(e->x, side, pe, tag, base, size, piece.elements, cut);
    symmap_exchange_add_indexed(e->x, side, pe, tag, base, size, piece.elements + cut, count - cut);
  } else {
    symmap_exchange_add(e->x, side, pe, tag, first, cut * size);
    symmap_exchange_add(e->x, side, pe, tag, first + cut * size, (count - cut) * size);
  }
}

static struct array draw_array(size_t bytes) {
  /* All PEs make a symmetric array or none, but the others may differ. */
  size_t kind = roll(&shared, 4);
  return make(kind < 2 ? kind : kind == 2 ? SYMMETRIC_MAP : ASYMMETRIC_MAP + roll(&own, 5), bytes);
}

static void build(struct exchange *e) {
  size_t ends[MOST_PES][2] = {0};
  e->element_bytes = (size_t[]){1, 4, 8, 8, 12, 16}[roll(&shared, 6)], e->n_messages = roll(&shared, MOST_MESSAGES);
  for (struct message *m = e->messages; m < e->messages + e->n_messages; m++) {
    m->from = (int)roll(&shared, (size_t)pes), m->to = (int)roll(&shared, (size_t)pes), m->tag = (int)roll(&shared, 12) - 2;
    m->count = roll(&shared, (size_t[]){4, 60, 900, getenv("SMALL") ? 900 : 20000}[roll(&shared, 4)]);
    m->sent = draw_piece(m->count, &ends[m->from][0], 1), m->received = draw_piece(m->count, &ends[m->to][1], 0);
  }
  e->out = draw_array(ends[me][0] * e->element_bytes), e->in = draw_array(ends[me][1] * e->element_bytes);
  e->x = symmap_exchange_create();
  for (struct message *m = e->messages; m < e->messages + e->n_messages; m++) {
    if (m->from == me) add(e, SYMMAP_SEND, m->to, m->tag, m->sent, m->count);
    if (m->to == me) add(e, SYMMAP_RECEIVE, m->from, m->tag, m->received, m->count);
  }
  symmap_exchange_commit(e->x);
}

static char byte_of(int pe, size_t at, size_t turn) { return (char)(((at + 1) * 0x9e3779b97f4a7c15u + (size_t)pe * 77 + turn * 131) * 0xd6e8feb86659fd93u >> 56); }

static void check(struct exchange *e, size_t turn) {
  size_t size = e->element_bytes;
  char *expected = memset(malloc(e->in.bytes + 1), (int)turn, e->in.bytes);
  for (struct message *m = e->messages; m < e->messages + e->n_messages; m++)
    for (size_t i = 0; i < m->count * size && m->to == me; i++)
      expected[(size_t)m->received.elements[i / size] * size + i % size] = byte_of(m->from, (size_t)m->sent.elements[i / size] * size + i % size, turn);
  CHECK(memcmp(fetch(e->in), expected, e->in.bytes) == 0);
  free(expected);
}

static void shuffle(int *order) {
  for (int i = 0; i < EXCHANGES; i++) {
    size_t other = roll(&own, (size_t)i + 1);
    order[i] = order[other], order[other] = i;
  }
}

int main(void) {
  if (getenv("WITH_MPI")) MPI_Init(NULL, NULL);
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes();
  shared = number_in("TEST_SEED"), own = shared + 1 + (uint64_t)me;
  CHECK(pes <= MOST_PES);
  for (size_t round = 0, turn = 0; round < number_in("TEST_STEPS"); round++) {
    static struct exchange all[EXCHANGES];
    int order[EXCHANGES] = {0};
    for (int i = 0; i < EXCHANGES; i++) build(&all[i]);
    for (size_t steps = 1 + roll(&shared, 4); steps > 0; steps--, turn += EXCHANGES) {
      shuffle(order);
      for (int i = 0; i < EXCHANGES; i++) {
        struct exchange *e = &all[order[i]];
        for (size_t at = 0; at < e->out.bytes; at++) e->out.host[at] = byte_of(me, at, turn + (size_t)order[i]);
        memset(e->in.host, (int)turn + order[i], e->in.bytes);
        publish(e->out), publish(e->in);
        if (roll(&own, 8) == 0) usleep(300);
        symmap_exchange_start(e->x);
      }
      shuffle(order);
      for (int i = 0; i < EXCHANGES; i++) {
        struct exchange *e = &all[order[i]];
        int done = 0;
        for (size_t tests = roll(&own, 3) * roll(&own, 40); tests > 0 && !done; tests--) symmap_exchange_test(e->x, &done);
        if (!done || roll(&own, 2)) symmap_exchange_wait(e->x);
        memset(e->out.host, 0, e->out.bytes), publish(e->out);
        check(e, turn + (size_t)order[i]);
      }
    }
    for (struct exchange *e = all; e < all + EXCHANGES; e++) {
      symmap_exchange_free(e->x), discard(e->in), discard(e->out);
      for (size_t i = 0; i < e->n_messages; i++) free(e->messages[i].sent.elements), free(e->messages[i].received.elements);
    }
  }
  symmap_finalize();
  if (getenv("WITH_MPI")) MPI_Finalize();
}
