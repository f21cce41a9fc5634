/* Random access (GUPS): each PE xors random values into random words of tables that lie on the devices.
 * The time is that of one update.
 *
 * One-sided ways update the word themselves. STAGED and MPI can't reach a peer's device alone, so they send the
 * values to the table's owner. They gain from sending many at once, so there are two cases: single updates, and
 * batches of 1024, the most that the HPC Challenge rules let a program look ahead.
 *
 * --size: the words in each PE's table. --steps: the updates by each PE. */
#include "example.h"

enum { LARGE_BATCH = 1024 };

static uint64_t *table, *inbox, *device_table, *device_inbox, *expected;
static long words, slice, batch, batches;

/* Each PE keeps to its own slice of every table, so a get and a put are as exact as an atomic. */
static long word_for(uint64_t value, int sender, long slice) { return sender * slice + ((value >> 32) * slice >> 32); }

/* How far ahead of its sender the owner of batch `b` is. It is the same for all, so each PE receives one batch. */
static int distance(long b) { return (noise(pes, b) >> 32) * pes >> 32; }

/* `values` is mapped. */
static void apply(const uint64_t *values, int sender) {
#pragma omp target parallel for if (parallel : batch > 1)
  for (long i = 0; i < batch; i++) {
#pragma omp atomic
    table[word_for(values[i], sender, slice)] ^= values[i];
  }
}

static void update_directly(enum way way, uint64_t value, int owner) {
  long word = word_for(value, me, slice);
  if (!on_gpu) { /* The host has no atomics on GPU memory. */
    if (way == POC) shmem_uint64_atomic_xor(device_table + word, value, owner);
    else symmap_uint64_atomic_xor(table + word, value, owner);
  } else if (way == POC) {
    shmem_uint64_p(device_table + word, shmem_uint64_g(device_table + word, owner) ^ value, owner);
    shmem_quiet();
  } else {
    uint64_t old;
    symmap_getmem(&old, table + word, sizeof old, owner);
    value ^= old;
    symmap_putmem(table + word, &value, sizeof value, owner);
    symmap_quiet();
  }
}

static void update_through_owner(enum way way, long b, int owner, int sender) {
  uint64_t values[LARGE_BATCH], *received = inbox + b % 2 * LARGE_BATCH; /* Two inboxes take turns. */
  for (long i = 0; i < batch; i++) values[i] = noise(me, b * batch + i);
  if (way == MPI) {
    MPI_Sendrecv(values, batch, MPI_UINT64_T, owner, 0, device_inbox, batch, MPI_UINT64_T, sender, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    apply(inbox, sender);
    return;
  }
  shmem_putmem(received, values, batch * sizeof *values, owner);
  shmem_barrier_all();
  if (batch == 1) { /* Two small copies cost less than a copy and a kernel. */
    uint64_t *word = table + word_for(*received, sender, slice);
#pragma omp target update from(word[0 : 1])
    *word ^= *received;
#pragma omp target update to(word[0 : 1])
  } else {
#pragma omp target update to(received[0 : batch])
    apply(received, sender);
  }
}

static void run(enum way way) {
  for (long b = 0; b < batches; b++) {
    int ahead = distance(b), owner = (me + ahead) % pes;
    if (way == STAGED || way == MPI) update_through_owner(way, b, owner, (me + pes - ahead) % pes);
    else for (long i = 0; i < batch; i++) update_directly(way, noise(me, b * batch + i), owner);
  }
  if (way == POC) shmem_quiet();
}

static void reset(void) {
  for (long i = 0; i < words; i++) table[i] = expected[i] = i;
#pragma omp target update to(table[0 : words])
}

static long count_wrong(void) {
  for (long i = 0; i < batches * batch; i++) {
    int sender = (me + pes - distance(i / batch)) % pes;
    expected[word_for(noise(sender, i), sender, slice)] ^= noise(sender, i);
  }
#pragma omp target update from(table[0 : words])
  long wrong = 0;
  for (long i = 0; i < words; i++) wrong += table[i] != expected[i];
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "gups", 1 << 22, 1L << 31, 1 << 16);
  words = options.size, slice = words / pes;
  if (slice == 0) finish(2, "each PE needs a word of every table. Raise --size.");
  table = host_memory(words, sizeof *table, 0), expected = host_memory(words, sizeof *table, 0);
  inbox = host_memory(2 * LARGE_BATCH, sizeof *inbox, 1);

#pragma omp target data map(alloc : table[0 : words], inbox[0 : 2 * LARGE_BATCH])
  {
    device_table = on_device(table), device_inbox = on_device(inbox);
    batch = 1, batches = options.steps;
    race("single updates", batches, reset, run, count_wrong);
    batch = LARGE_BATCH, batches = (options.steps + batch - 1) / batch;
    race("batches of 1024", batches * batch, reset, run, count_wrong);
  }
  finish(0, NULL);
}
