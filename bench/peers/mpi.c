/* MPI on device pointers, by persistent requests and packing by hand, in a job that has neither symmap nor OpenSHMEM in it. */
#include <mpi.h>

#include "../used.h"

static int me;
static long step, *cube, *cells;
static char *out, *in, *terms;
static uint64_t *table;

static void swap(MPI_Request *requests) { MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }

static void update(void) {
  static uint64_t sorted[BATCH][2], received[2 * BATCH][2];
  int counts[2] = {0}, their_counts[2];
  for (int i = 0; i < BATCH; i++) counts[owners[i]] += 2;
  MPI_Alltoall(counts, 1, MPI_INT, their_counts, 1, MPI_INT, MPI_COMM_WORLD);
  int starts[2] = {0, counts[0]}, their_starts[2] = {0, their_counts[0]}, next[2] = {0, counts[0] / 2};
  for (int i = 0; i < BATCH; i++) {
    uint64_t *entry = sorted[next[owners[i]]++];
    entry[0] = (uint64_t)indices[i], entry[1] = values[i];
  }
  MPI_Alltoallv(sorted, counts, starts, MPI_UINT64_T, received, their_counts, their_starts, MPI_UINT64_T, MPI_COMM_WORLD);
  for (int i = 0; i < (their_counts[0] + their_counts[1]) / 2; i++) table[received[i][0]] += received[i][1];
}

/* One kernel checks the last step's word, and writes the next. It has no map to look up. */
static void launch_and_swap(long step) {
  long *sent = (long *)out, *received = (long *)in;
#pragma omp target is_device_ptr(sent, received)
  sent[1] += received[0] != sent[0], sent[0] = step;
  MPI_Sendrecv(sent, 1, MPI_LONG, 1 - me, 0, received, 1, MPI_LONG, 1 - me, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  demand(sent[1] == 0, "a word is wrong");
}

static void add_received(long count) {
  double *restrict sums = (double *)in, *restrict received = (double *)terms;
  MPI_Sendrecv(out, (int)count, MPI_DOUBLE, 1 - me, 0, received, (int)count, MPI_DOUBLE, 1 - me, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (long i = 0; i < count; i++) sums[i] += received[i];
}

static void work_once(struct turn turn, MPI_Request *requests) {
  double sum = (double)++step;
  switch (turn.work) {
    case EXCHANGE:
      write_lines(out, (size_t)turn.bytes, step);
      swap(requests);
      check_lines(in, (size_t)turn.bytes, step);
      break;
    case FACE:
      write_face(cube, step);
      for (long i = 0; i < FACE_CELLS; i++) ((long *)out)[i] = sent_face(cube)[i * SIDE];
      swap(requests);
      for (long i = 0; i < FACE_CELLS; i++) received_face(cube)[i * SIDE] = ((long *)in)[i];
      check_face(cube, step);
      break;
    case LIST:
      write_list(cells, step);
      for (int i = 0; i < LISTED; i++) ((long *)out)[i] = cells[listed[i]];
      swap(requests);
      check_lines((char *)ghosts(cells), (size_t)turn.bytes, step);
      break;
    case SUM_ON_RECEIPT:
      write_terms(out, in, (size_t)turn.bytes, step);
      add_received(turn.bytes / 8);
      check_sums(in, (size_t)turn.bytes, step);
      break;
    case SUM:
      MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
      demand(sum == 2.0 * (double)step, "a sum is wrong");
      break;
    case LAUNCH: launch_and_swap(step); break;
    case BARRIER: MPI_Barrier(MPI_COMM_WORLD); break;
    default: draw_batch(me), update();
  }
}

int main(int argc, char **argv) {
  demand(argc == 2, "give the name of this job's pipes");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  out = new_zeros(LARGEST_EXCHANGE), in = new_zeros(LARGEST_EXCHANGE), terms = new_zeros(LARGEST_EXCHANGE);
  cube = new_cube(), cells = omp_target_alloc(9 * LISTED * sizeof *cells, 0);
  table = memset(omp_target_alloc(TABLE_WORDS * sizeof *table, 0), 0, TABLE_WORDS * sizeof *table);
  draw_list();
  struct pipes pipes = open_pipes(argv[1], me, 0);
  for (struct turn turn; read(pipes.ask, &turn, sizeof turn) == sizeof turn;) {
    MPI_Request requests[2];
    /* MPI needs no second buffer, and is faster with one. */
    MPI_Recv_init(turn.work == LIST ? (char *)ghosts(cells) : in, (int)turn.bytes, MPI_BYTE, 1 - me, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(out, (int)turn.bytes, MPI_BYTE, 1 - me, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    for (long i = 0; i < turn.count; i++) work_once(turn, requests);
    double seconds = now() - start;
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    demand(write(pipes.answer, &seconds, sizeof seconds) == sizeof seconds, "the other job has gone");
  }
  int64_t lost = surplus(table);
  MPI_Allreduce(MPI_IN_PLACE, &lost, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  demand(lost == 0, "updates were lost");
  MPI_Finalize();
}
