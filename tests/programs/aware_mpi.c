/* Preloaded, it has the real MPI say that it takes GPU memory, and lets its calls reach the stand-in driver's. As MPICH and UCX do, it
 * demands that such a buffer lies in one allocation, which has an IPC handle. */
#include <mpi.h>
#include <standins.h>
#include <stdio.h>

#include "cuda_calls.h"

int MPIX_Query_cuda_support(void) { return 1; }

static void demand(int holds, const char *what) {
  if (!holds) fprintf(stderr, "MPI: a buffer on a GPU %s\n", what), MPI_Abort(MPI_COMM_WORLD, 1);
}

static void *reach(const void *address, int count, MPI_Datatype type) {
  enum { CONTEXT = 1 };
  int size;
  MPI_Type_size(type, &size);
  const size_t bytes = (size_t)count * (size_t)size;
  void *(*view_of)(uint64_t, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_cuda_view");
  void *view = view_of((uintptr_t)address, bytes), *context = NULL;
  if (!view || view == address) return (void *)address;
  puts("MPI was given GPU memory");

  char handle[64];
  const char *start;
  size_t length;
  DRIVER(cuPointerGetAttribute, void **, int, const void *)(&context, CONTEXT, address);
  demand(context && DRIVER(cuCtxPushCurrent_v2, void *)(context) == 0, "belongs to no context");
  demand(DRIVER(cuIpcGetMemHandle, char *, const void *)(handle, address) == 0, "has no IPC handle");
  demand(DRIVER(cuMemGetAddressRange_v2, const char **, size_t *, const void *)(&start, &length, address) == 0 &&
             (const char *)address + bytes <= start + length,
         "crosses a seam");
  DRIVER(cuCtxPopCurrent_v2, void **)(&context);
  return view;
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Isend(reach(data, count, type), count, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Irecv(reach(data, count, type), count, type, from, tag, comm, request);
}

int MPI_Allreduce(const void *source, void *dest, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return PMPI_Allreduce(source == MPI_IN_PLACE ? source : reach(source, count, type), reach(dest, count, type), count, type, op, comm);
}
