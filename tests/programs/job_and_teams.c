/* A team on a communicator, and a job that comes and goes beside it, for the statistics and the trace. Rank 1 comes to its first team
 * late. Rank 0 leaves the job's end to MPI_Finalize, unless OUTLIVED is set: then the team goes on after it, and gets stuck. */
#include <symmap_mpi.h>

#include "check.h"

int main(void) {
  int rank;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  sleep(rank == 1 ? 2 : 0);
  symmap_team *team = symmap_team_from_comm(MPI_COMM_WORLD);
  symmap_team_barrier(team);
  symmap_init();
  symmap_barrier_all();
  if (rank == 1 || getenv("OUTLIVED")) symmap_finalize();
  if (getenv("OUTLIVED")) {
    sleep(1);
    symmap_team_broadcast(team, &(int){0}, sizeof(int), 0);
    if (rank == 0) symmap_team_barrier(team);
    sleep(30);
  }
  MPI_Finalize();
}
