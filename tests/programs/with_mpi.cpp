// C++ that includes MPI's header too, and whose global ends symmap in its destructor.
#ifdef MPI_FIRST
#include <mpi.h>
#endif
#include <symmap_mpi.h>

#include "check.h"

struct Environment {
  ~Environment() {
    symmap_barrier_all();
    symmap_finalize();
    MPI_Finalize();
    puts("destroyed");
  }
} environment;

int main() {
  MPI_Init(nullptr, nullptr);
  symmap_init_comm(MPI_COMM_WORLD);
  CHECK(symmap_n_pes() == 2);
}
