/* A team's collective calls against MPI's, in a program that never calls symmap_init. The data is written before each call, and read
 * after it. A size is that of a PE's whole buffer. BENCH_PLACE says where the PEs are: "on a node", "on TCP" or "on two hosts". */
#include <symmap_mpi.h>

#include "routes.h"
#include "used.h"

enum { ALLREDUCE, BROADCAST, ALLGATHER, ALLTOALL, ALLTOALLV, CALLS, MOST_PES = 16, LARGEST = 8 << 20 };

static symmap_team *team;
static int me, pes;
static long step;
static char *out, *in, *addends;

/* The parts of an alltoallv, which are the same on both sides. Half are a quarter larger than the mean, and half smaller. */
static size_t part_bytes[MOST_PES], part_offsets[MOST_PES];
static int mpi_counts[MOST_PES], mpi_offsets[MOST_PES];

static void divide(long bytes) {
  static long divided;
  if (bytes == divided) return;
  divided = bytes;
  const long mean = bytes / pes, quarter = mean / 32 * 8;
  for (int pe = 0, offset = 0; pe < pes; offset += mpi_counts[pe++]) {
    mpi_counts[pe] = (int)((me + pe) % 2 ? mean + quarter : mean - quarter);
    mpi_offsets[pe] = offset;
    part_bytes[pe] = (size_t)mpi_counts[pe];
    part_offsets[pe] = (size_t)offset;
  }
}

static void sum(int way, long bytes) {
  for (long at = 0; at < bytes; at += LINE) *(double *)(addends + at) = (double)step;
  if (way == BY_MPI) MPI_Allreduce(addends, in, (int)bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  else symmap_team_allreduce(team, in, addends, (size_t)bytes / 8, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
  const double expected = (double)(step * pes);
  long bits;
  memcpy(&bits, &expected, sizeof bits);
  check_lines(in, (size_t)bytes, bits);
}

static void operate(int way, int call, long bytes) {
  const size_t all = (size_t)bytes, part = all / (size_t)pes;
  const int root = (int)(++step % pes);
  switch (call) {
    case ALLREDUCE: sum(way, bytes); return;
    case BROADCAST:
      if (me == root) write_lines(in, all, step);
      if (way == BY_MPI) MPI_Bcast(in, (int)bytes, MPI_BYTE, root, MPI_COMM_WORLD);
      else symmap_team_broadcast(team, in, all, root);
      break;
    case ALLGATHER:
      write_lines(out, part, step);
      if (way == BY_MPI) MPI_Allgather(out, (int)part, MPI_BYTE, in, (int)part, MPI_BYTE, MPI_COMM_WORLD);
      else symmap_team_allgather(team, in, out, part);
      for (int pe = 0; pe < pes; pe++) check_lines(in + (size_t)pe * part, part, step);
      return;
    case ALLTOALL:
      for (int pe = 0; pe < pes; pe++) write_lines(out + (size_t)pe * part, part, step);
      if (way == BY_MPI) MPI_Alltoall(out, (int)part, MPI_BYTE, in, (int)part, MPI_BYTE, MPI_COMM_WORLD);
      else symmap_team_alltoall(team, in, out, part);
      for (int pe = 0; pe < pes; pe++) check_lines(in + (size_t)pe * part, part, step);
      return;
    default:
      divide(bytes);
      for (int pe = 0; pe < pes; pe++) write_lines(out + part_offsets[pe], part_bytes[pe], step);
      if (way == BY_MPI) MPI_Alltoallv(out, mpi_counts, mpi_offsets, MPI_BYTE, in, mpi_counts, mpi_offsets, MPI_BYTE, MPI_COMM_WORLD);
      else symmap_team_alltoallv(team, in, part_bytes, part_offsets, out, part_bytes, part_offsets);
      for (int pe = 0; pe < pes; pe++) check_lines(in + part_offsets[pe], part_bytes[pe], step);
      return;
  }
  check_lines(in, all, step);
}

static void compare_all(const char *place) {
  const char *calls[] = {"Allreduce", "Broadcast", "Allgather", "Alltoall", "Alltoallv"};
  const struct { const char *name; long bytes; int is_for_many; } sizes[] = {
      {"16 B", 16, 0}, {"1 KiB", 1 << 10, 1}, {"8 KiB", 8 << 10, 0}, {"64 KiB", 64 << 10, 1}, {"1 MiB", 1 << 20, 0}, {"8 MiB", LARGEST, 0}};
  const int on_tcp = strcmp(place, "on TCP") == 0;
  for (int call = 0; call < CALLS; call++) {
    for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++) {
      if (pes > 2 && !sizes[s].is_for_many) continue;
      char what[96];
      snprintf(what, sizeof what, "%s of %s, %d PEs %s", calls[call], sizes[s].name, pes, place);
      const double bound = pes > 2 ? 0.8 : !on_tcp ? 1 : call == BROADCAST ? 0.8 : 0.9;
      compare(what, call, sizes[s].bytes, on_tcp ? sizes[s].bytes / 2 : 0, pes > 2 ? 0.004 : 0.002, bound);
    }
  }
}

int main(int argc, char **argv) {
  MPI_Init(NULL, NULL);
  team = symmap_team_from_comm(MPI_COMM_WORLD);
  me = symmap_team_my_pe(team);
  pes = symmap_team_n_pes(team);
  demand(pes <= MOST_PES && getenv("BENCH_PLACE"), "run this through scripts/bench");
  out = memset(omp_target_alloc(LARGEST, 0), 0, LARGEST);
  in = memset(omp_target_alloc(LARGEST, 0), 0, LARGEST);
  addends = memset(omp_target_alloc(LARGEST, 0), 0, LARGEST);
  if (is_first_job(argc, argv, me)) compare_all(getenv("BENCH_PLACE"));
  symmap_team_free(team);
  MPI_Finalize();
}
