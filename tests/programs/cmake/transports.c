/* Needs the headers and the libraries of OpenSHMEM and MPI, and symmap's <shmem.h> before OpenSHMEM's. */
#include <shmem.h>
#include <symmap_mpi.h>

#ifndef SYMMAP_SHMEM_H
#error "OpenSHMEM's header came first"
#endif

int main(void) {
  int ranks;
  shmem_init();
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int pes = shmem_n_pes();
  shmem_finalize();
  return ranks != pes;
}
