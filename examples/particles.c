/* Particles that migrate between PEs. The time is that of one step.
 *
 * They start evenly spread over a ring, of which each PE has a stretch, and drift so as to meet in one place halfway
 * through. So one PE's buffers grow many times over, and the others' not at all. Every map here is asymmetric, and
 * involves no other PE.
 *
 * --size: the particles that each PE starts with. */
#include "example.h"

enum { RING = 1 << 30 };

struct particle {
  long id, place, speed;
};

/* A mapped array that grows. It always has capacity for one more. */
static struct list {
  struct particle *data;
  long count, capacity;
} own, leaving;

static struct particle first_state(long id) {
  const long place = (long)(noise(0, id) % RING);
  return (struct particle){id, place, RING + (RING / 5 - place) / (options.steps / 2 + 1)};
}

static long owner_of(long place, int pes) { return place * pes / RING; }

static void unmap(struct list *list) {
  struct particle *data = list->data;
#pragma omp target exit data map(delete : data[0 : list->capacity])
  free(data);
}

/* Adds `count` particles to the list, and gives the host address of the first. */
static struct particle *extend(struct list *list, long count) {
  const long kept = list->count, capacity = 2 * (kept + count) + 1;
  if ((list->count += count) >= list->capacity) {
    struct particle *old = list->data, *new = host_memory(capacity, sizeof *new, 0);
#pragma omp target enter data map(alloc : new[0 : capacity])
#pragma omp target teams distribute parallel for
    for (long i = 0; i < kept; i++) new[i] = old[i];
    unmap(list);
    list->data = new, list->capacity = capacity;
  }
  return list->data + kept;
}

/* Moves the particles, and sorts them into `leaving` by their owners, of which this PE is one. */
static void move(int *counts, int *starts) {
  const int n_pes = pes;
  const long count = own.count;
  int next[pes];
  own.count = leaving.count = 0;
  struct particle *from = own.data, *to = extend(&leaving, count);
  memset(counts, 0, sizeof next);
#pragma omp target teams distribute parallel for map(counts[0 : n_pes])
  for (long i = 0; i < count; i++) {
    from[i].place = (from[i].place + from[i].speed) % RING;
#pragma omp atomic
    counts[owner_of(from[i].place, n_pes)]++;
  }
  for (int pe = 0, sum = 0; pe < pes; sum += counts[pe++]) next[pe] = starts[pe] = sum;
#pragma omp target teams distribute parallel for map(to : next[0 : n_pes])
  for (long i = 0; i < count; i++) {
    int slot;
#pragma omp atomic capture
    slot = next[owner_of(from[i].place, n_pes)]++;
    to[slot] = from[i];
  }
}

/* ---- The migration with symmap ---- */

static void migrate_with_symmap(const int *counts, const int *starts) {
  struct { symmap_ref ref; long count; } notes[pes];
  for (int pe = 0; pe < pes; pe++) symmap_ref_of(leaving.data + starts[pe], &notes[pe].ref), notes[pe].count = counts[pe];
  symmap_alltoall(notes, notes, sizeof *notes);
  for (int pe = 0; pe < pes; pe++)
    symmap_ref_get(extend(&own, notes[pe].count), &notes[pe].ref, 0, notes[pe].count * sizeof *own.data);
  symmap_barrier_all(); /* Every PE has fetched, so `leaving` may change. */
}

/* ---- The migration with MPI ---- */

static void migrate_with_mpi(const int *counts, const int *starts) {
  static MPI_Datatype type = MPI_DATATYPE_NULL;
  if (type == MPI_DATATYPE_NULL) MPI_Type_contiguous(sizeof *own.data, MPI_BYTE, &type), MPI_Type_commit(&type);
  int their_counts[pes], their_starts[pes], arriving = 0;
  MPI_Alltoall(counts, 1, MPI_INT, their_counts, 1, MPI_INT, MPI_COMM_WORLD);
  for (int pe = 0; pe < pes; arriving += their_counts[pe++]) their_starts[pe] = arriving;
  struct particle *from = leaving.data, *to = extend(&own, arriving);
#pragma omp target data use_device_ptr(from, to)
  MPI_Alltoallv(from, counts, starts, type, to, their_counts, their_starts, type, MPI_COMM_WORLD);
}

static void run(enum way way) {
  for (long step = 0; step < options.steps; step++) {
    int counts[pes], starts[pes];
    move(counts, starts);
    (way == SYMMAP ? migrate_with_symmap : migrate_with_mpi)(counts, starts);
  }
}

static void reset(void) {
  unmap(&own), unmap(&leaving);
  own = leaving = (struct list){0};
  long count = 0;
  for (long id = 0; id < options.size * pes; id++) count += owner_of(first_state(id).place, pes) == me;
  struct particle *data = extend(&own, count);
  for (long id = 0, i = 0; i < count; id++)
    if (owner_of(first_state(id).place, pes) == me) data[i++] = first_state(id);
#pragma omp target update to(data[0 : count])
}

/* The PE must have each particle whose path ends in its stretch, once, and no other. */
static long count_wrong(void) {
  const long all = options.size * pes;
  struct particle *data = own.data;
  long wrong = 0, *places = host_memory(all, sizeof *places, 0);
#pragma omp target update from(data[0 : own.count])
  for (long i = 0; i < own.count; i++) {
    if (data[i].id < 0 || data[i].id >= all || places[data[i].id]) wrong++;
    else places[data[i].id] = data[i].place + 1;
  }
  for (long id = 0; id < all; id++) {
    const long place = (first_state(id).place + options.steps * first_state(id).speed) % RING;
    wrong += places[id] != (owner_of(place, pes) == me ? place + 1 : 0);
  }
  free(places);
  return wrong;
}

int main(int argc, char **argv) {
  symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC);
  start(argc, argv, "particles", 1000, 1 << 24, 100);
  if (options.size * pes > 1 << 30) finish(2, "there are too many particles for MPI's counts. Lower --size.");
  options.skips[STAGED] = options.skips[POC] = 1;
  /* Between nodes, a heap on a GPU comes from NVSHMEM, which all PEs must start together. This does that. */
  shmem_partition_free(shmem_partition_malloc(1, omp_get_default_device()), omp_get_default_device());
  char label[32];
  snprintf(label, sizeof label, "%ld on each PE", options.size);
  race(label, options.steps, reset, run, count_wrong);
  finish(0, NULL);
}
