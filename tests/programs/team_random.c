/* team_random SEED TEAMS: draws teams, calls and sizes, and compares each result with MPI's own. */
#include <stdint.h>
#include <symmap_mpi.h>

#include "check.h"

enum { MOST_PES = 16, CALLS_FOR_A_TEAM = 16, BUFFER_BYTES = 16 * 400000 + 4096 };

/* The members of a team draw the same numbers from `shared`. */
static uint64_t shared;
static symmap_team *team;
static MPI_Comm comm;
static int me, pes;
/* `ours` and `theirs` are the two destinations. They start alike, and must end alike, gaps included. */
static char source[BUFFER_BYTES], ours[BUFFER_BYTES], theirs[BUFFER_BYTES];

static uint64_t next(uint64_t *state) {
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

static int below(int limit) { return (int)(next(&shared) % (uint64_t)limit); }

/* Most sizes are small, and some are 0. */
static int draw_size(void) {
  const int limits[] = {1, 20, 20, 300, 5000, 5000, 40000, 140000, 400000};
  return below(limits[below(9)]);
}

static void fill(char *data, int bytes, uint64_t seed) {
  for (int at = 0; at < bytes; at += 8) memcpy(data + at, &(uint64_t){next(&seed)}, 8);
}

static void prepare(int source_bytes, int dest_bytes) {
  fill(source, source_bytes, next(&shared) + (uint64_t)me * 1000003);
  fill(ours, dest_bytes + 64, next(&shared) + (uint64_t)me * 999983);
  memcpy(theirs, ours, (size_t)dest_bytes + 64);
}

#define AGREES(call, bytes) CHECK((call) == 0 && memcmp(ours, theirs, (size_t)(bytes) + 64) == 0)

static void reduce(void) {
  const struct { int ours, bytes, operators; MPI_Datatype theirs; } types[] = {
      {SYMMAP_TYPE_INT32, 4, 6, MPI_INT32_T}, {SYMMAP_TYPE_INT64, 8, 6, MPI_INT64_T}, {SYMMAP_TYPE_UINT64, 8, 6, MPI_UINT64_T},
      {SYMMAP_TYPE_FLOAT, 4, 3, MPI_FLOAT},   {SYMMAP_TYPE_DOUBLE, 8, 3, MPI_DOUBLE},
      {SYMMAP_TYPE_COMPLEX_FLOAT, 8, 1, MPI_C_FLOAT_COMPLEX}, {SYMMAP_TYPE_COMPLEX_DOUBLE, 16, 1, MPI_C_DOUBLE_COMPLEX}};
  const MPI_Op operators[] = {MPI_SUM, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR};
  const int t = below(7), type = types[t].ours, op = below(types[t].operators), count = draw_size() / 4 * (below(8) ? 1 : 4) / 2;
  const int bytes = count * types[t].bytes, root = below(2) ? below(pes) : -1, gets_result = root < 0 || root == me;
  prepare(bytes, bytes);
  /* Whole numbers that are small enough for every order of a sum to give the same bits. */
  for (int at = 0; at < bytes; at += 4) {
    const int whole = (signed char)source[at];
    if (type == SYMMAP_TYPE_INT32) memcpy(source + at, &whole, 4);
    if (type == SYMMAP_TYPE_FLOAT || type == SYMMAP_TYPE_COMPLEX_FLOAT) memcpy(source + at, &(float){(float)whole}, 4);
    if (at % 8 == 0 && (type == SYMMAP_TYPE_DOUBLE || type == SYMMAP_TYPE_COMPLEX_DOUBLE)) memcpy(source + at, &(double){whole}, 8);
    /* Some MPIs compare unsigned numbers as signed ones. */
    if (at % 8 == 0 && type == SYMMAP_TYPE_UINT64) source[at + 7] &= 7;
  }
  const int is_in_place = (below(1 << 16) >> me & 1) && gets_result;
  if (is_in_place) memcpy(ours, source, (size_t)bytes);
  const void *from = is_in_place ? ours : source;
  if (root < 0) {
    MPI_Allreduce(source, theirs, count, types[t].theirs, operators[op], comm);
    AGREES(symmap_team_allreduce(team, ours, from, (size_t)count, type, SYMMAP_OP_SUM + op), bytes);
  } else {
    MPI_Reduce(source, theirs, count, types[t].theirs, operators[op], root, comm);
    AGREES(symmap_team_reduce(team, ours, from, (size_t)count, type, SYMMAP_OP_SUM + op, root), bytes);
  }
}

static void broadcast(void) {
  const int bytes = draw_size(), root = below(pes);
  prepare(0, bytes);
  MPI_Bcast(theirs, bytes, MPI_BYTE, root, comm);
  AGREES(symmap_team_broadcast(team, ours, (size_t)bytes, root), bytes);
}

static void allgather(void) {
  const int bytes = draw_size(), is_in_place = below(2);
  prepare(bytes, pes * bytes);
  MPI_Allgather(is_in_place ? MPI_IN_PLACE : source, bytes, MPI_BYTE, theirs, bytes, MPI_BYTE, comm);
  AGREES(symmap_team_allgather(team, ours, is_in_place ? ours + me * bytes : source, (size_t)bytes), pes * bytes);
}

static void alltoall(void) {
  const int bytes = draw_size(), is_in_place = below(2);
  prepare(pes * bytes, pes * bytes);
  MPI_Alltoall(is_in_place ? MPI_IN_PLACE : source, bytes, MPI_BYTE, theirs, bytes, MPI_BYTE, comm);
  AGREES(symmap_team_alltoall(team, ours, is_in_place ? ours : source, (size_t)bytes), pes * bytes);
}

struct parts {
  int counts[MOST_PES], displacements[MOST_PES], end;
  size_t bytes[MOST_PES], offsets[MOST_PES];
};

/* Places parts of the given counts, from a random PE on, with small gaps. */
static void place(struct parts *parts) {
  const int start = below(pes);
  parts->end = 0;
  for (int i = 0; i < pes; i++) {
    const int pe = (start + i) % pes;
    parts->displacements[pe] = parts->end + below(12);
    parts->end = parts->displacements[pe] + parts->counts[pe];
    parts->bytes[pe] = (size_t)parts->counts[pe];
    parts->offsets[pe] = (size_t)parts->displacements[pe];
  }
}

/* A size up to `most`. It is 0 for a quarter of the parts, and tiny for another. */
static int part_size(int most) { return below(4) ? below(below(3) ? most + 1 : 10) : 0; }

static void allgatherv(void) {
  const int most = draw_size(), is_in_place = below(2);
  struct parts dest;
  for (int pe = 0; pe < pes; pe++) dest.counts[pe] = part_size(most);
  place(&dest);
  prepare(dest.counts[me], dest.end);
  /* On one rank, MPICH 4.0 ignores the displacement. */
  const int shift = pes == 1 ? dest.displacements[0] : 0;
  dest.displacements[0] -= shift;
  MPI_Allgatherv(is_in_place ? MPI_IN_PLACE : source, dest.counts[me], MPI_BYTE, theirs + shift, dest.counts, dest.displacements, MPI_BYTE,
                 comm);
  AGREES(symmap_team_allgatherv(team, ours, dest.bytes, dest.offsets, is_in_place ? ours + dest.offsets[me] : source, dest.bytes[me]),
         dest.end);
}

static void alltoallv(void) {
  const int most = draw_size(), is_in_place = below(2);
  struct parts dest, sent;
  for (int one = 0; one < pes; one++) {
    for (int other = one; other < pes; other++) {
      const int forth = part_size(most), back = is_in_place || one == other ? forth : part_size(most);
      if (me == one) sent.counts[other] = forth, dest.counts[other] = back;
      if (me == other) sent.counts[one] = back, dest.counts[one] = forth;
    }
  }
  place(&dest);
  place(&sent);
  prepare(sent.end, dest.end);
  if (is_in_place) sent = dest, memcpy(source, ours, (size_t)dest.end);
  MPI_Alltoallv(source, sent.counts, sent.displacements, MPI_BYTE, theirs, dest.counts, dest.displacements, MPI_BYTE, comm);
  AGREES(symmap_team_alltoallv(team, ours, dest.bytes, dest.offsets, is_in_place ? ours : source, sent.bytes, sent.offsets), dest.end);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  uint64_t seed = strtoull(argv[1], NULL, 10);
  int rank, ranks;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  CHECK(ranks <= MOST_PES);
  symmap_team *all = symmap_team_from_comm(MPI_COMM_WORLD);
  for (int round = 0; round < atoi(argv[2]); round++) {
    /* Up to three teams, whose ranks are in order or shuffled. Some ranks may be in none. */
    shared = next(&seed);
    const int colors = 1 + below(2) * below(3), keys = 1 + 3 * below(2), leaves_some_out = !below(4), by_split = below(2);
    int color = 0, key = 0;
    for (int other = 0; other < ranks; other++) {
      const int their_color = leaves_some_out && !below(3) ? MPI_UNDEFINED : below(colors), their_key = below(keys) - 1;
      if (other == rank) color = their_color, key = their_key;
    }
    MPI_Comm_split(MPI_COMM_WORLD, color, key, &comm);
    team = by_split ? symmap_team_split(all, color, key) : comm == MPI_COMM_NULL ? NULL : symmap_team_from_comm(comm);
    CHECK((team == NULL) == (comm == MPI_COMM_NULL));
    if (!team) continue;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &pes);
    CHECK(symmap_team_my_pe(team) == me && symmap_team_n_pes(team) == pes);

    shared += (uint64_t)color;
    void (*const calls[])(void) = {reduce, reduce, broadcast, allgather, alltoall, allgatherv, alltoallv};
    for (int call = 0; call < CALLS_FOR_A_TEAM; call++) calls[below(7)]();
    CHECK(symmap_team_free(team) == 0);
    MPI_Comm_free(&comm);
  }
  MPI_Finalize();
}
