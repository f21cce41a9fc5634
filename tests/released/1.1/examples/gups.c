/* Random access (GUPS): each PE xors random values into random words of tables that lie on the devices.
 * The time is that of one update.
 *
 * There are two cases: single updates, and batches of 1024, the most that the HPC Challenge rules let a program look
 * ahead. A single one is an atomic, except that STAGED and MPI can't reach a peer's device alone, and send it to the
 * table's owner. A batch is one call of symmap_update, or two all-to-alls of MPI's. POC has only its atomics.
 *
 * --size: the words in each PE's table. --steps: the updates by each PE. */
#include "example.h"

enum { LARGE_BATCH = 1024 };

static uint64_t *table, *inbox, *device_table, *device_inbox, *expected;
static long words, slice, batch, batches;

/* A value tells its sender, and its word. Each PE keeps to its own slice of every table, so a get and a put are as
 * exact as an atomic. */
static uint64_t value_of(int sender, long i) { return noise(sender, i) / pes / 2 * pes + sender; }
static long word_for(uint64_t value, int pes, long slice) { return value % pes * slice + ((value >> 31) * slice >> 32); }

/* How far ahead of its sender the owner of update `i` is. It is the same for all, so each PE receives one. */
static int distance(long i) { return (noise(pes, i) >> 32) * pes >> 32; }
static int owner_of(long i) { return (me + distance(i)) % pes; }

/* ---- A batch with symmap ---- */

static void batch_with_symmap(const int *owners, const uint64_t *values) {
  int64_t indices[LARGE_BATCH];
  for (long i = 0; i < batch; i++) indices[i] = word_for(values[i], pes, slice);
  symmap_update(table, SYMMAP_TYPE_UINT64, SYMMAP_OP_XOR, owners, indices, values, batch);
}

/* ---- A batch with MPI, into the device's inbox or staged through the host's ---- */

static void apply(long count) {
#pragma omp target parallel for if (parallel : count > 1)
  for (long i = 0; i < count; i++) {
#pragma omp atomic
    table[word_for(inbox[i], pes, slice)] ^= inbox[i];
  }
}

static void batch_with_mpi(const int *owners, const uint64_t *values, int is_staged) {
  int counts[pes], starts[pes], next[pes], their_counts[pes], their_starts[pes], received = 0;
  uint64_t sorted[LARGE_BATCH];
  memset(counts, 0, sizeof counts);
  for (long i = 0; i < batch; i++) counts[owners[i]]++;
  MPI_Alltoall(counts, 1, MPI_INT, their_counts, 1, MPI_INT, MPI_COMM_WORLD);
  for (int pe = 0, sent = 0; pe < pes; sent += counts[pe], received += their_counts[pe], pe++)
    next[pe] = starts[pe] = sent, their_starts[pe] = received;
  for (long i = 0; i < batch; i++) sorted[next[owners[i]]++] = values[i];
  MPI_Alltoallv(sorted, counts, starts, MPI_UINT64_T, is_staged ? inbox : device_inbox, their_counts, their_starts,
                MPI_UINT64_T, MPI_COMM_WORLD);
#pragma omp target update if (is_staged) to(inbox[0 : received])
  apply(received);
}

/* ---- Single updates ---- */

static void update_directly(enum way way, uint64_t value, int owner) {
  long word = word_for(value, pes, slice);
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

static void update_through_owner(enum way way, long i) {
  uint64_t value = value_of(me, i), *received = inbox + i % 2; /* Two inboxes take turns. */
  if (way == MPI) {
    MPI_Sendrecv(&value, 1, MPI_UINT64_T, owner_of(i), 0, device_inbox, 1, MPI_UINT64_T, (me + pes - distance(i)) % pes, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    apply(1);
    return;
  }
  shmem_putmem(received, &value, sizeof value, owner_of(i));
  shmem_barrier_all();
  /* Two small copies cost less than a copy and a kernel. */
  uint64_t *word = table + word_for(*received, pes, slice);
#pragma omp target update from(word[0 : 1])
  *word ^= *received;
#pragma omp target update to(word[0 : 1])
}

static void run(enum way way) {
  for (long first = 0; first < batches * batch; first += batch) {
    int owners[LARGE_BATCH];
    uint64_t values[LARGE_BATCH];
    for (long i = 0; i < batch; i++) owners[i] = owner_of(first + i), values[i] = value_of(me, first + i);
    if (way == POC || (way == SYMMAP && batch == 1)) for (long i = 0; i < batch; i++) update_directly(way, values[i], owners[i]);
    else if (batch == 1) update_through_owner(way, first);
    else if (way == SYMMAP) batch_with_symmap(owners, values);
    else batch_with_mpi(owners, values, way == STAGED);
  }
  if (way == POC) shmem_quiet();
}

static void reset(void) {
  for (long i = 0; i < words; i++) table[i] = expected[i] = i;
#pragma omp target update to(table[0 : words])
}

static long count_wrong(void) {
  for (long i = 0; i < batches * batch; i++) {
    uint64_t value = value_of((me + pes - distance(i)) % pes, i);
    expected[word_for(value, pes, slice)] ^= value;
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
  inbox = host_memory(pes * LARGE_BATCH, sizeof *inbox, 1);

#pragma omp target data map(alloc : table[0 : words], inbox[0 : pes * LARGE_BATCH])
  {
    device_table = on_device(table), device_inbox = on_device(inbox);
    batch = 1, batches = options.steps;
    race("single updates", batches, reset, run, count_wrong);
    batch = LARGE_BATCH, batches = (options.steps + batch - 1) / batch;
    race("batches of 1024", batches * batch, reset, run, count_wrong);
  }
  finish(0, NULL);
}
