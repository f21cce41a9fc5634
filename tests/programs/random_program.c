/* A random program of TEST_STEPS phases, checked against a model of every PE's buffers.
 *
 * All PEs roll the same dice for what all do, so each knows what the others wrote. Each rolls dice of its own for
 * when it frees, when it dawdles, what it maps locally or asymmetrically, and what its second thread does meanwhile. */
#include <omp.h>
#include <pthread.h>
#include <shmem.h>
#include <symmap.h>

#include "dice.h"

enum { MAX_PES = 16, SLOTS = 24, MAX_BYTES = 1 << 17, ACTIONS_IN_A_PHASE = 30 };

enum origin { MAPPED, STATIC, BESIDE_EMPTY, THROUGH_POINTER, MEMBERS, TARGET_ALLOC, PARTITION, ORIGINS };

/* A peer may touch a NEW buffer only after a barrier. Each PE frees a DOOMED one when it likes. */
enum state { FREED, NEW, LIVE, DOOMED };

/* libomptarget pads a map of its last two members, by an amount that depends on the host address. */
struct record {
  unsigned char skipped[5], first, rest[MAX_BYTES];
};

struct buffer {
  enum state state;
  enum origin origin;
  size_t bytes[MAX_PES];
  unsigned char *model[MAX_PES];
  unsigned char *allocation, *host, *device;
  /* For THROUGH_POINTER. */
  struct view {
    long tag;
    unsigned char *data;
  } view;
  /* In this phase, PE p alone writes on PE (p + shift) % pes. */
  int shift;
};

static struct buffer buffers[SLOTS];
static unsigned char noise[2 * MAX_BYTES], seen[MAX_BYTES], statics[SLOTS][MAX_BYTES];
static uint64_t shared, own, *arrivals, expected_arrivals, *neighbours_offsets, offsets;
static unsigned char *anchor;
/* The latest buffer, until the next free or barrier. */
static const struct buffer *newest;
static int me, pes;

static size_t some_bytes(void) { return 2 + roll(&shared, (size_t)(MAX_BYTES - 1) >> roll(&shared, 17)); }

static int is_mapped(const struct buffer *buffer) { return buffer->origin <= MEMBERS; }

static void release(struct buffer *buffer) {
  unsigned char *host = buffer->host;
  struct view *view = &buffer->view;
  if (buffer->origin == THROUGH_POINTER) {
#pragma omp target exit data map(delete : view->data[0 : buffer->bytes[me]])
  } else if (is_mapped(buffer)) {
#pragma omp target exit data map(delete : host[0 : buffer->bytes[me]])
  } else if (buffer->origin == TARGET_ALLOC) {
    omp_target_free(buffer->device, 0);
  } else {
    shmem_partition_free(buffer->device, 0);
  }
  free(buffer->allocation);
  buffer->device = NULL, newest = NULL;
}

static void create(struct buffer *buffer) {
  const size_t even = roll(&shared, 2) ? some_bytes() : 0;
  for (int pe = 0; pe < pes; pe++) {
    buffer->bytes[pe] = even ? even : some_bytes();
    buffer->model[pe] = realloc(buffer->model[pe], buffer->bytes[pe]);
    memcpy(buffer->model[pe], noise + roll(&shared, MAX_BYTES), buffer->bytes[pe]);
  }
  const size_t bytes = buffer->bytes[me];
  buffer->allocation = malloc(sizeof(struct record) + 16);
  struct record *record = (struct record *)(buffer->allocation + roll(&own, 16));
  buffer->origin = (enum origin)roll(&shared, ORIGINS);
  unsigned char *host = buffer->host = buffer->origin == STATIC ? statics[buffer - buffers] : &record->first;
  struct view *view = &buffer->view;
  view->data = memcpy(host, buffer->model[me], bytes);
  if (buffer->origin == MAPPED || buffer->origin == STATIC) {
#pragma omp target enter data map(to : host[0 : bytes])
  } else if (buffer->origin == BESIDE_EMPTY) {
    /* An item that is empty on every PE, which in a later pass is the one that isn't. */
    const int second = (int)roll(&shared, 2);
    unsigned char *a = second ? seen : host, *b = second ? host : seen;
#pragma omp target enter data map(to : a[0 : second ? 0 : bytes], b[0 : second ? bytes : 0])
  } else if (buffer->origin == THROUGH_POINTER) {
#pragma omp target enter data map(to : view->data[0 : bytes])
  } else if (buffer->origin == MEMBERS) {
#pragma omp target enter data map(to : record->first, record->rest[0 : bytes - 1])
  } else {
    buffer->device = buffer->origin == TARGET_ALLOC ? omp_target_alloc(bytes, 0) : shmem_partition_malloc(bytes, 0);
    CHECK(omp_target_memcpy(buffer->device, host, bytes, 0, 0, 0, omp_get_initial_device()) == 0);
  }
  if (is_mapped(buffer)) buffer->device = omp_get_mapped_ptr(host, 0);
  CHECK(symmap_is_symmetric(buffer->device));
  offsets = offsets * 1000003 + (uint64_t)(buffer->device - anchor);
  buffer->state = NEW, newest = buffer;
}

/* The host address where there is one that reaches `end`, and else the device's. */
static unsigned char *name_of(const struct buffer *buffer, size_t end) {
  return is_mapped(buffer) && end <= buffer->bytes[me] && roll(&own, 4) ? buffer->host : buffer->device;
}

static void put(struct buffer *buffer, int writer) {
  enum { BLOCKING, DEFERRED, SIGNALLED, BY_OPENSHMEM, ROWS, WAYS };
  const int pe = (writer + buffer->shift) % pes, way = (int)roll(&shared, WAYS);
  const size_t start = roll(&shared, buffer->bytes[pe]), room = buffer->bytes[pe] - start;
  const size_t bytes = 1 + roll(&shared, room), pitch = bytes + roll(&shared, 9);
  const size_t rows = way == ROWS ? 1 + roll(&shared, 1 + (room - bytes) / pitch) : 1;
  const unsigned char *source = noise + roll(&shared, MAX_BYTES);
  for (size_t row = 0; row < rows; row++) memcpy(buffer->model[pe] + start + row * pitch, source + row * bytes, bytes);
  expected_arrivals += way == SIGNALLED && pe == me;
  if (writer != me) return;

  unsigned char *dest = name_of(buffer, start + (rows - 1) * pitch + bytes) + start;
  if (way == BLOCKING) symmap_putmem(dest, source, bytes, pe);
  if (way == DEFERRED) symmap_putmem_nbi(dest, source, bytes, pe);
  if (way == SIGNALLED) symmap_putmem_signal(dest, source, bytes, arrivals, 1, SYMMAP_SIGNAL_ADD, pe);
  if (way == ROWS) symmap_put2d(dest, pitch, source, bytes, bytes, rows, pe);
  /* A later put may overlap this one. */
  if (way == BY_OPENSHMEM) {
    shmem_putmem_nbi(buffer->device + start, source, bytes, pe);
    shmem_quiet();
  } else {
    symmap_fence();
  }
}

/* Origins that share a line of `create` give the same value. */
static enum origin line_of(const struct buffer *buffer) {
  return buffer->origin == STATIC ? MAPPED : buffer->origin == PARTITION ? TARGET_ALLOC : buffer->origin;
}

/* If every PE follows an allocation by freeing a different buffer from the same line, symmap takes them for containers that have grown
 * out of step, and refuses the program. pairs.c tests that. Here PE 0 leaves such a free for later, and the others go ahead. */
static int must_put_off_free(const struct buffer *buffer) { return me == 0 && newest && line_of(newest) == line_of(buffer); }

/* The target may have freed the buffer long ago. The put must not land in a newer one. */
static void put_late_or_free(struct buffer *buffer) {
  const int pe = (int)roll(&own, pes);
  if (roll(&own, 2)) symmap_putmem_nbi(buffer->device, noise, buffer->bytes[pe], pe);
  if (roll(&own, 2)) shmem_putmem_nbi(buffer->device, noise, buffer->bytes[pe], pe);
  if (roll(&own, 3) == 0 && !must_put_off_free(buffer)) release(buffer);
}

static void work_alone(void) {
  const size_t n = 1 + roll(&own, 2000);
  long *values = counting(n, me);
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target data map(values[0 : n]) if (n % 2)
  {
    symmap_scope_end();
#pragma omp target map(values[0 : n])
    for (size_t i = 0; i < n; i++) values[i]++;
    CHECK(!symmap_is_symmetric(values));
  }
  CHECK(counts_up(values, n, me + 1));
  free(values);
}

/* Involves no other PE: the data is present, and the section empty. */
static void look_up_alone(struct buffer *buffer) {
  struct view alias = {0, buffer->host};
  unsigned char *host = buffer->host, *nothing = seen;
#pragma omp target data map(alloc : alias.data[0 : 1], nothing[0 : 0])
#pragma omp target data map(alloc : host[0 : 0])
  CHECK(symmap_is_symmetric(host));
}

/* Both threads' kernels take copies of `table`, and the second thread sends that to a buffer of its own on a peer. */
static long table[64], *side_inbox;
static int is_phase_over;

static void read_table_in_kernel(void) {
  long sum = 0;
#pragma omp target map(to : table) map(sum)
  for (int i = 0; i < 64; i++) sum += table[i];
  CHECK(sum == 64 * table[0] + 2016);
}

/* Each PE has one asymmetric buffer that its previous PE writes in this phase, by a reference. At any time it may put a
 * new one in that one's place, which takes over in the next phase. The writer keeps the references of earlier phases. */
static struct {
  unsigned char *host, *model;
  size_t bytes;
} offered, successor;
static struct note {
  symmap_ref ref;
  size_t bytes;
  uint64_t dice;
} notes[MAX_PES];
static symmap_ref stale[8];
static size_t stales;

static unsigned char *map_alone(size_t bytes) {
  unsigned char *host = calloc(bytes, 1);
  symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC);
#pragma omp target enter data map(to : host[0 : bytes])
  symmap_scope_end();
  return host;
}

static void unmap_alone(unsigned char *host, size_t bytes) {
#pragma omp target exit data map(delete : host[0 : bytes])
  free(host);
}

static void replace_offer(void) {
  unmap_alone(successor.host, successor.bytes);
  successor.bytes = 1 + roll(&own, MAX_BYTES >> roll(&own, 17));
  successor.host = map_alone(successor.bytes);
}

/* The writer and the owner both make these rolls: the one for its puts, and the other for its model. */
static void write_by_reference(struct note note, unsigned char *model) {
  for (size_t puts = roll(&note.dice, 4); puts > 0; puts--) {
    const size_t start = roll(&note.dice, note.bytes), bytes = 1 + roll(&note.dice, note.bytes - start);
    const unsigned char *source = noise + roll(&note.dice, MAX_BYTES);
    if (model) memcpy(model + start, source, bytes);
    else symmap_ref_put(&note.ref, start, source, bytes), symmap_fence();
  }
}

static void try_stale_references(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  for (size_t i = 0; i < stales && i < 8; i++) REFUSED(symmap_ref_put(&stale[i], 0, noise, 1), SYMMAP_ERROR_FREED, "stale");
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
}

/* Between two barriers. */
static void renew_offers(void) {
  const int next = (me + 1) % pes;
  if (offered.host) {
    write_by_reference(notes[me], offered.model);
    symmap_ref_get(seen, &notes[me].ref, 0, offered.bytes);
    CHECK(memcmp(seen, offered.model, offered.bytes) == 0);
  }
  if (!offered.host && !successor.host) replace_offer();
  if (successor.host) {
    unmap_alone(offered.host, offered.bytes), free(offered.model);
    offered = successor, offered.model = calloc(offered.bytes, 1), successor.host = NULL, successor.bytes = 0;
  }
  const struct note old = notes[next];
  notes[me] = (struct note){.bytes = offered.bytes, .dice = roll(&own, 1u << 31)};
  symmap_ref_of(offered.host, &notes[me].ref), symmap_allgather(notes, &notes[me], sizeof *notes);
  if (old.bytes && memcmp(&old.ref, &notes[next].ref, sizeof old.ref)) stale[stales++ % 8] = old.ref;
}

static void *work_aside(void *dice) {
  do {
    const int pe = (int)roll(dice, pes);
    long back[64], *mine = side_inbox + 64 * me;
    if (roll(dice, 2)) read_table_in_kernel();
    const size_t bytes = 1 + roll(dice, MAX_BYTES);
    unsigned char *scratch = map_alone(bytes);
    symmap_ref ref;
    symmap_ref_of(scratch, &ref), symmap_ref_put(&ref, 0, noise, bytes), unmap_alone(scratch, bytes);
    symmap_putmem(mine, table, sizeof table, pe);
    symmap_quiet();
    symmap_getmem(back, mine, sizeof back, pe);
    CHECK(counts_up(back, 64, table[0]));
    usleep((useconds_t)roll(dice, 100 * pes));
  } while (!__atomic_load_n(&is_phase_over, __ATOMIC_ACQUIRE));
  return NULL;
}

static void act(void) {
  struct buffer *buffer = &buffers[roll(&shared, SLOTS)];
  if (buffer->state == FREED) {
    create(buffer);
  } else if (buffer->state == LIVE && roll(&shared, 4) == 0) {
    buffer->state = DOOMED;
  } else if (buffer->state == LIVE) {
    for (int writer = 0; writer < pes; writer++) put(buffer, writer);
  }
  for (int tries = 0; tries < 4; tries++) {
    buffer = &buffers[roll(&own, SLOTS)];
    if (buffer->state == DOOMED && buffer->device) put_late_or_free(buffer);
    if (buffer->state == LIVE && is_mapped(buffer) && roll(&own, 30) == 0) look_up_alone(buffer);
  }
  if (roll(&own, 20) == 0) work_alone();
  if (roll(&own, 20) == 0) replace_offer();
  if (roll(&own, 30) == 0) try_stale_references();
  if (roll(&own, 10) == 0) read_table_in_kernel();
  if (roll(&own, 20 * pes) == 0) usleep((useconds_t)roll(&own, 2000));
}

static void compare(const struct buffer *buffer) {
  const int pe = (int)roll(&own, pes);
  size_t bytes;
  CHECK(omp_target_memcpy(seen, buffer->device, buffer->bytes[me], 0, 0, omp_get_initial_device(), 0) == 0);
  CHECK(memcmp(seen, buffer->model[me], buffer->bytes[me]) == 0);
  CHECK(symmap_size_on(name_of(buffer, 1), pe, &bytes) == 0 && bytes == buffer->bytes[pe]);
  symmap_getmem(seen, name_of(buffer, bytes), bytes, pe);
  CHECK(memcmp(seen, buffer->model[pe], bytes) == 0);
  symmap_ref refs[MAX_PES];
  if (roll(&shared, 8)) return;
  symmap_ref_of(name_of(buffer, 1), &refs[me]), symmap_allgather(refs, &refs[me], sizeof *refs);
  memset(seen, 0, bytes), symmap_ref_get(seen, &refs[pe], 0, bytes);
  CHECK(memcmp(seen, buffer->model[pe], bytes) == 0);
}

static void end_phase(void) {
  symmap_putmem_signal(NULL, NULL, 0, neighbours_offsets, offsets, SYMMAP_SIGNAL_SET, (me + 1) % pes);
  symmap_barrier_all();
  newest = NULL;
  CHECK(*neighbours_offsets == offsets && *arrivals == expected_arrivals);
  for (struct buffer *buffer = buffers; buffer < buffers + SLOTS; buffer++) {
    if (buffer->state == NEW) buffer->state = LIVE;
    if (buffer->state == LIVE) compare(buffer);
    if (buffer->state == DOOMED && roll(&shared, 2)) {
      if (buffer->device) release(buffer);
      buffer->state = FREED;
    }
    buffer->shift = (int)roll(&shared, pes);
  }
  renew_offers();
  symmap_barrier_all();
}

int main(void) {
  int level;
  /* The second thread may be in the library while this one calls it directly. */
  CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0 && level == SHMEM_THREAD_MULTIPLE);
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes();
  CHECK(pes <= MAX_PES);
  shared = number_in("TEST_SEED"), own = ~shared + 7919u * me;
  for (size_t i = 0; i < sizeof noise; i++) noise[i] = (unsigned char)roll(&shared, 256);
  arrivals = symmap_signal_alloc(1), neighbours_offsets = symmap_signal_alloc(1);
  anchor = shmem_partition_malloc(1, 0);
  side_inbox = shmem_partition_malloc(MAX_PES * sizeof table, 0);
  const uint64_t phases = number_in("TEST_STEPS");
  for (uint64_t phase = 0; phase < phases; phase++) {
    /* The hook takes another path once a second thread has made a construct, so the first third has none. */
    const int has_thread = phase >= phases / 3 && roll(&own, 2);
    uint64_t dice = roll(&own, 1u << 31);
    pthread_t thread;
    for (int i = 0; i < 64; i++) table[i] = (long)phase * 100 + i;
    is_phase_over = 0;
    if (has_thread) CHECK(pthread_create(&thread, NULL, work_aside, &dice) == 0);
    for (size_t action = 0, moment = roll(&own, ACTIONS_IN_A_PHASE); action < ACTIONS_IN_A_PHASE; action++) {
      if (phase > 0 && action == moment) write_by_reference(notes[(me + 1) % pes], NULL);
      act();
    }
    __atomic_store_n(&is_phase_over, 1, __ATOMIC_RELEASE);
    if (has_thread) CHECK(pthread_join(thread, NULL) == 0);
    end_phase();
  }

  /* Whatever the order of the frees, the heap is whole again. */
  for (struct buffer *buffer = buffers; buffer < buffers + SLOTS; buffer++)
    if (buffer->device) release(buffer);
  unmap_alone(offered.host, offered.bytes);
  shmem_partition_free(anchor, 0), shmem_partition_free(side_inbox, 0);
  symmap_stats stats;
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0 && stats.used_bytes == 0);
  CHECK(shmem_partition_malloc(stats.heap_bytes, 0) == anchor);
  symmap_finalize();
  shmem_finalize();
}
