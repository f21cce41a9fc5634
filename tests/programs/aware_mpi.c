/* Preloaded, it has the real MPI say that it takes GPU memory, and lets its messages reach the stand-in driver's. */
#include <dlfcn.h>
#include <mpi.h>
#include <standins.h>
#include <stdio.h>

int MPIX_Query_cuda_support(void) { return 1; }

static void *reach(const void *address, int bytes) {
  void *(*view_of)(uint64_t, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_cuda_view");
  void *view = view_of((uintptr_t)address, (size_t)bytes);
  if (view && view != address) puts("MPI was given GPU memory");
  return view ? view : (void *)address;
}

int MPI_Isend(const void *data, int bytes, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Isend(reach(data, bytes), bytes, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int bytes, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Irecv(reach(data, bytes), bytes, type, from, tag, comm, request);
}
