/* A team in a program with no OpenMP. With the argument `driver`, it loads the GPU's driver between two calls. */
#include <dlfcn.h>
#include <symmap_mpi.h>

#include "check.h"

#define DRIVER(function, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function))

static long *on_the_gpu(long value) {
  void *context;
  long *memory;
  CHECK(DRIVER(cuInit, unsigned)(0) == 0 && DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, 0) == 0);
  CHECK(DRIVER(cuCtxSetCurrent, void *)(context) == 0);
  CHECK(DRIVER(cuMemAlloc_v2, long **, size_t)(&memory, sizeof value) == 0);
  CHECK(DRIVER(cuMemcpyHtoD_v2, long *, long *, size_t)(memory, &value, sizeof value) == 0);
  CHECK(DRIVER(cuCtxSynchronize, void)() == 0);
  return memory;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  symmap_team *team = symmap_team_from_comm(MPI_COMM_WORLD);
  long one = 1, sum = 0;
  CHECK(symmap_team_allreduce(team, &sum, &one, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM) == 0 && sum == symmap_team_n_pes(team));
  if (argc > 1 && strcmp(argv[1], "driver") == 0) {
    CHECK(symmap_team_allreduce(team, &sum, on_the_gpu(2), 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM) == 0);
    CHECK(sum == 2 * symmap_team_n_pes(team));
  }
  MPI_Finalize();
}
