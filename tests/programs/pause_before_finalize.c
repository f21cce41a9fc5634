/* Linked into a program that runs on MPICH 4.0 over TCP, where MPI_Finalize often hangs, in a plain MPI program too. Each rank there
 * waits for its peers to answer a flush, and then stops answering theirs. So a rank is stranded if it has answered them from an earlier
 * MPI call, before sending its own flush. The pause lets every rank leave its earlier calls first. */
#include <mpi.h>
#include <unistd.h>

int MPI_Finalize(void) {
  PMPI_Barrier(MPI_COMM_WORLD);
  usleep(200 * 1000);
  return PMPI_Finalize();
}
