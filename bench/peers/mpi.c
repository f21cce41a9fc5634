/* MPI's exchange on device pointers, by persistent requests, in a job that has neither symmap nor OpenSHMEM in it. */
#include <mpi.h>

#include "../used.h"
#include "../work.h"

int main(int argc, char **argv) {
  demand(argc == 2, "give the name of this job's pipes");
  int me;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  char *out = omp_target_alloc(LARGEST_EXCHANGE, 0), *in = omp_target_alloc(LARGEST_EXCHANGE, 0);
  struct pipes pipes = open_pipes(argv[1], me, 0);
  long step = 0;
  for (struct turn turn; read(pipes.ask, &turn, sizeof turn) == sizeof turn;) {
    MPI_Request requests[2];
    /* MPI needs no second buffer, and is faster with one. */
    MPI_Recv_init(in, (int)turn.bytes, MPI_BYTE, 1 - me, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(out, (int)turn.bytes, MPI_BYTE, 1 - me, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    for (long i = 0; i < turn.count; i++) {
      write_lines(out, (size_t)turn.bytes, ++step);
      MPI_Startall(2, requests);
      MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
      check_lines(in, (size_t)turn.bytes, step);
    }
    double seconds = now() - start;
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    demand(write(pipes.answer, &seconds, sizeof seconds) == sizeof seconds, "the other job has gone");
  }
  MPI_Finalize();
}
