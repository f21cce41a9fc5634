/* symmap on an MPI communicator. It is installed where symmap was built with MPI. */
#ifndef SYMMAP_MPI_H
#define SYMMAP_MPI_H

/* Open MPI's deprecated C++ bindings would need a library of their own. */
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif

#include <mpi.h>
#include <symmap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In place of symmap_init(): starts symmap over MPI, on the ranks of `comm` alone, with PE = rank in `comm`.
 * Collective on `comm`, which the program may free afterwards. Calls on the same ranks nest. */
int symmap_init_comm(MPI_Comm comm);
/* The same for a Fortran handle. */
int symmap_init_comm_f(MPI_Fint comm);

/* A team of the ranks of `comm`, with PE = rank. Collective on `comm`, which the program may free afterwards. It needs
 * no symmap_init(), changes no map, and lasts until MPI_Finalize. */
symmap_team *symmap_team_from_comm(MPI_Comm comm);
/* The same for a Fortran handle. */
symmap_team *symmap_team_from_comm_f(MPI_Fint comm);

#ifdef __cplusplus
}
#endif

#endif
