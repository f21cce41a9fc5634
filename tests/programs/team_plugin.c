/* A program that knows nothing of symmap, and with -DPLUGIN, a library that it opens after it has mapped its data. */
#include <dlfcn.h>
#include <mpi.h>

#ifdef PLUGIN
#include <symmap_mpi.h>

#include "team_contract.h"

/* Only the device's copy of `cells` is right, and only the host's copy of `*scalar`. */
void work(long *cells, long *scalar) {
  symmap_team *team = symmap_team_from_comm(MPI_COMM_WORLD);
  OK(symmap_team_allreduce(team, cells, cells, 1000, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX));
  symmap_exchange *x = ring_on(team, cells, 1000);
  OK(symmap_exchange_start(x) || symmap_exchange_wait(x));
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_team_allreduce(team, cells, cells, 2001, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
  REFUSED(symmap_team_allreduce(team, scalar, scalar, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX), SYMMAP_ERROR_ARGUMENT, "copies");
  OK(symmap_exchange_free(x) || symmap_team_free(team));
}
#else
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  void (*work)(long *, long *) = NULL;
  /* The second time, the maps come after the library. */
  for (int time = 0; time < 2; time++) {
    long *cells = malloc(2000 * sizeof *cells), scalar = 1;
#pragma omp target data map(from : cells[0 : 2000]) map(to : scalar)
    {
#pragma omp target
      for (int i = 0; i < 2000; i++) cells[i] = i + rank;
      scalar = 2;
      if (!work) *(void **)&work = dlsym(dlopen(argv[1], RTLD_NOW), "work");
      work(cells, &scalar);
    }
    for (int i = 0; i < 2000; i++)
      if (cells[i] != i % 1000 + ranks - 1) MPI_Abort(MPI_COMM_WORLD, 3);
    free(cells);
  }
  MPI_Finalize();
}
#endif
