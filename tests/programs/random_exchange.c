/* Random graphs, shapes, operators, arrays and orders of starting, against a serial model. Every PE draws the whole job from
 * TEST_SEED, and plays its own part. The model of a piece is the list of its elements. */
#include "arrays.h"
#include "dice.h"
#include "either_team.h"

enum { EXCHANGES = 3, MOST_PES = 16, MOST_MESSAGES = 40, MOST_ARRAYS = 3, NO_OP = 0 };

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
  /* With a base, each array has the sends and the receives. Without, there may be one array for each side. */
  int has_base, has_two_sides;
  size_t n_arrays;
  struct array arrays[MOST_ARRAYS];
  /* For the exchange and for its reverse. */
  int ops[2];
  symmap_exchange *x[2];
  /* The present step. */
  int is_reversed;
  size_t count, turn;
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
  char *base = e->arrays[e->has_two_sides && side == SYMMAP_RECEIVE].name;
  size_t size = e->element_bytes, cut = roll(&own, 3) ? count : roll(&own, count + 1);
  char *first = base + (count ? piece.elements[0] * (int64_t)size : 0);
  if (piece.form == BLOCK) {
    symmap_exchange_add_block(e->x[0], side, pe, tag, first, size, 3, piece.counts, piece.strides);
  } else if (piece.form == INDEXED) {
    symmap_exchange_add_indexed(e->x[0], side, pe, tag, base, size, piece.elements, cut);
    symmap_exchange_add_indexed(e->x[0], side, pe, tag, base, size, piece.elements + cut, count - cut);
  } else {
    symmap_exchange_add(e->x[0], side, pe, tag, first, cut * size);
    symmap_exchange_add(e->x[0], side, pe, tag, first + cut * size, (count - cut) * size);
  }
}

static struct array draw_array(size_t bytes) {
  /* All PEs make a symmetric array or none, but the others may differ. */
  size_t kind = roll(&shared, 4);
  return make(kind < 2 ? kind : kind == 2 ? SYMMETRIC_MAP : ASYMMETRIC_MAP + roll(&own, 5), bytes);
}

static int draw_op(const struct exchange *e) {
  return e->element_bytes == 1 ? SYMMAP_OP_REPLACE : (int[]){SYMMAP_OP_SUM, SYMMAP_OP_SUM, SYMMAP_OP_MIN, SYMMAP_OP_MAX, SYMMAP_OP_REPLACE}[roll(&shared, 5)];
}

static size_t number_bytes(const struct exchange *e) { return e->element_bytes % 8 ? sizeof(float) : sizeof(double); }

/* Draws a piece after those that end at `*end`. With an operator, it may lie on top of them. */
static struct piece place_piece(const struct exchange *e, size_t count, size_t *end, int is_sent) {
  size_t start = e->ops[0] != NO_OP && roll(&shared, 2) ? roll(&shared, *end + 1) : *end;
  struct piece piece = draw_piece(count, &start, is_sent || e->ops[0] != NO_OP);
  *end = start > *end ? start : *end;
  return piece;
}

static void build(struct exchange *e) {
  size_t ends[MOST_PES][2] = {0};
  e->element_bytes = (size_t[]){1, 4, 8, 8, 12, 16}[roll(&shared, 6)], e->n_messages = roll(&shared, MOST_MESSAGES);
  e->has_base = (int)roll(&shared, 2), e->has_two_sides = !e->has_base && roll(&shared, 3);
  e->ops[0] = roll(&shared, 2) ? NO_OP : draw_op(e), e->ops[1] = draw_op(e);
  for (struct message *m = e->messages; m < e->messages + e->n_messages; m++) {
    m->from = (int)roll(&shared, (size_t)pes), m->to = (int)roll(&shared, (size_t)pes), m->tag = (int)roll(&shared, 12) - 2;
    m->count = roll(&shared, (size_t[]){4, 60, 900, getenv("SMALL") ? 900 : 20000}[roll(&shared, 4)]);
    m->sent = place_piece(e, m->count, &ends[m->from][0], 1);
    m->received = place_piece(e, m->count, &ends[m->to][e->has_two_sides], 0);
  }
  e->n_arrays = e->has_base ? MOST_ARRAYS : 1 + (size_t)e->has_two_sides;
  for (size_t a = 0; a < e->n_arrays; a++) e->arrays[a] = draw_array(ends[me][e->has_two_sides * a] * e->element_bytes);
  const int type = number_bytes(e) == sizeof(float) ? SYMMAP_TYPE_FLOAT : SYMMAP_TYPE_DOUBLE;
  e->x[0] = symmap_exchange_create_on(team);
  if (e->has_base) symmap_exchange_set_base(e->x[0], e->arrays[0].name);
  if (e->ops[0] != NO_OP) symmap_exchange_set_op(e->x[0], type, e->ops[0]);
  for (struct message *m = e->messages; m < e->messages + e->n_messages; m++) {
    if (m->from == me) add(e, SYMMAP_SEND, m->to, m->tag, m->sent, m->count);
    if (m->to == me) add(e, SYMMAP_RECEIVE, m->from, m->tag, m->received, m->count);
  }
  symmap_exchange_commit(e->x[0]);
  e->x[1] = symmap_exchange_reverse(e->x[0], type, e->ops[1]);
}

/* The byte at `at` of an array, before the step. The numbers have both signs and many sizes, so the order of a sum shows. */
static char byte_of(const struct exchange *e, int pe, size_t array, size_t at) {
  const char byte = (char)(((at + 1) * 0x9e3779b97f4a7c15u + (size_t)pe * 77 + (e->turn + array) * 131) * 0xd6e8feb86659fd93u >> 56);
  return (at + 1) % number_bytes(e) ? byte : (char)((byte & 0x81) | 0x40);
}

#define COMBINE(type, op, to, from, bytes)                                                                   \
  for (type *a = (type *)(to), *b = (type *)(from); (char *)a < (to) + (bytes); a++, b++)                    \
  *a = op == SYMMAP_OP_SUM ? *a + *b : (op == SYMMAP_OP_MIN) == (*b < *a) ? *b : *a

/* Applies a message to the model of the array that receives it. */
static void receive(const struct exchange *e, const struct message *m, size_t source_array, char *expected) {
  const size_t size = e->element_bytes;
  const int op = e->ops[e->is_reversed], sender = e->is_reversed ? m->to : m->from;
  const int64_t *from = (e->is_reversed ? m->received : m->sent).elements, *to = (e->is_reversed ? m->sent : m->received).elements;
  for (size_t i = 0; i < m->count; i++) {
    _Alignas(double) char element[16];
    char *target = expected + (size_t)to[i] * size;
    for (size_t at = 0; at < size; at++) element[at] = byte_of(e, sender, source_array, (size_t)from[i] * size + at);
    if (op == NO_OP || op == SYMMAP_OP_REPLACE) memcpy(target, element, size);
    else if (number_bytes(e) == sizeof(float)) COMBINE(float, op, target, element, size);
    else COMBINE(double, op, target, element, size);
  }
}

static void check(const struct exchange *e) {
  for (size_t a = 0; a < e->n_arrays; a++) {
    char *expected = malloc(e->arrays[a].bytes + 1);
    for (size_t at = 0; at < e->arrays[a].bytes; at++) expected[at] = byte_of(e, me, a, at);
    const int receives = e->has_two_sides ? a != (size_t)e->is_reversed : a < e->count;
    for (int sender = 0; sender < pes && receives; sender++)
      for (int tag = -2; tag < 10; tag++)
        for (const struct message *m = e->messages; m < e->messages + e->n_messages; m++)
          if (m->tag == tag && (e->is_reversed ? m->from == me && m->to == sender : m->to == me && m->from == sender))
            receive(e, m, e->has_two_sides ? 1 - a : a, expected);
    CHECK(memcmp(fetch(e->arrays[a]), expected, e->arrays[a].bytes) == 0);
    free(expected);
  }
}

/* Draws what the next step is, and fills its arrays. One of them may be new, and they may change places. Collective. */
static void prepare(struct exchange *e, size_t turn) {
  e->turn = turn, e->is_reversed = roll(&shared, 3) == 0, e->count = e->has_base ? roll(&shared, MOST_ARRAYS + 1) : 1;
  if (e->has_base) {
    const size_t other = roll(&shared, MOST_ARRAYS);
    const struct array first = e->arrays[0];
    e->arrays[0] = e->arrays[other];
    if (other == 0) discard(first);
    e->arrays[other] = other == 0 ? draw_array(first.bytes) : first;
  }
  for (size_t a = 0; a < e->n_arrays; a++) {
    for (size_t at = 0; at < e->arrays[a].bytes; at++) e->arrays[a].host[at] = byte_of(e, me, a, at);
    publish(e->arrays[a]);
  }
}

static void start(struct exchange *e) {
  void *names[MOST_ARRAYS] = {e->arrays[0].name, e->arrays[1].name, e->arrays[2].name};
  if (roll(&own, 8) == 0) usleep(300);
  OK(e->has_base ? symmap_exchange_start_on(e->x[e->is_reversed], e->count, names) : symmap_exchange_start(e->x[e->is_reversed]));
}

static void finish(struct exchange *e) {
  int done = 0;
  for (size_t tests = roll(&own, 3) * roll(&own, 40); tests > 0 && !done; tests--) symmap_exchange_test(e->x[e->is_reversed], &done);
  if (!done || roll(&own, 2)) symmap_exchange_wait(e->x[e->is_reversed]);
  check(e);
  /* A neighbour that still read the sends would now find zeros. */
  for (size_t a = 0; a < e->n_arrays; a++) memset(e->arrays[a].host, 0, e->arrays[a].bytes), publish(e->arrays[a]);
}

static void shuffle(int *order) {
  for (int i = 0; i < EXCHANGES; i++) {
    size_t other = roll(&own, (size_t)i + 1);
    order[i] = order[other], order[other] = i;
  }
}

int main(void) {
  start_team();
  shared = number_in("TEST_SEED"), own = shared + 1 + (uint64_t)me;
  CHECK(pes <= MOST_PES);
  for (size_t round = 0, turn = 0; round < number_in("TEST_STEPS"); round++) {
    static struct exchange all[EXCHANGES];
    int order[EXCHANGES] = {0};
    for (int i = 0; i < EXCHANGES; i++) build(&all[i]);
    for (size_t steps = 1 + roll(&shared, 4); steps > 0; steps--) {
      for (int i = 0; i < EXCHANGES; i++) prepare(&all[i], turn += MOST_ARRAYS);
      shuffle(order);
      for (int i = 0; i < EXCHANGES; i++) start(&all[order[i]]);
      shuffle(order);
      for (int i = 0; i < EXCHANGES; i++) finish(&all[order[i]]);
    }
    for (struct exchange *e = all; e < all + EXCHANGES; e++) {
      symmap_exchange_free(e->x[0]), symmap_exchange_free(e->x[1]);
      for (size_t a = 0; a < e->n_arrays; a++) discard(e->arrays[a]);
      for (size_t i = 0; i < e->n_messages; i++) free(e->messages[i].sent.elements), free(e->messages[i].received.elements);
    }
  }
  end_team();
}
