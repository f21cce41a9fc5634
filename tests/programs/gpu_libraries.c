/* The program's other libraries can do with a mapped buffer on a GPU what they could without symmap. */
#include "arrays.h"
#include "cuda_calls.h"
#include "either_team.h"

/* It needs an MPI that takes GPU memory. Each buffer follows a small one, and so starts within whatever memory has come for that. */
static void mpi_takes_buffers_of_every_scope(void) {
  const size_t counts[] = {1, 5 * MIB / sizeof(long)};
  enter_context();
  for (enum kind kind = 0; kind < PLAIN; kind++) {
    for (const size_t *count = counts; count < counts + 2; count++) {
      struct array small = make(kind, 8), out = counted(kind, *count, 100 * me), in = counted(kind, *count, -1);
      MPI_Request requests[2];
      MPI_Irecv(on_device(in), (int)*count, MPI_LONG, previous, 0, MPI_COMM_WORLD, &requests[0]);
      MPI_Isend(on_device(out), (int)*count, MPI_LONG, next, 0, MPI_COMM_WORLD, &requests[1]);
      MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
      CHECK(counts_up((long *)fetch(in), *count, 100 * previous));
      MPI_Allreduce(on_device(out), on_device(in), (int)*count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
      const long *sums = (long *)fetch(in);
      for (size_t i = 0; i < *count; i++) CHECK(sums[i] == 50 * pes * (pes - 1) + pes * (long)i);
      discard(in), discard(out), discard(small);
    }
  }
}

/* This is what MPICH and UCX ask of the driver. */
static void every_buffer_has_an_ipc_handle_and_no_seam(void) {
  enter_context();
  for (enum kind kind = 0; kind < PLAIN; kind++) {
    struct array small = make(kind, 8), a = make(kind, 300 * MIB);
    char handle[64], *start, *device = on_device(a);
    size_t bytes;
    OK(DRIVER(cuIpcGetMemHandle, char *, void *)(handle, device));
    OK(DRIVER(cuMemGetAddressRange_v2, char **, size_t *, void *)(&start, &bytes, device));
    CHECK(start <= device && device + a.bytes <= start + bytes);
    discard(a), discard(small);
    OK(symmap_team_barrier(team));
  }
}

/* The stock runtime's free waits for the GPU, so a program may leave a library's call running. */
static void an_asynchronous_call_may_outlive_its_map(void) {
  enum { NON_BLOCKING = 1, COUNT = 100000 };
  void *stream;
  enter_context();
  OK(DRIVER(cuStreamCreate, void **, unsigned)(&stream, NON_BLOCKING));
  for (enum kind kind = 0; kind < PLAIN; kind++) {
    struct array first = counted(kind, COUNT, 0);
    OK(DRIVER(cuMemsetD32Async, void *, unsigned, size_t, void *)(on_device(first), 7, 2 * COUNT, stream));
    discard(first);
    OK(symmap_team_barrier(team));
    struct array second = counted(kind, COUNT, 5);
    OK(DRIVER(cuStreamSynchronize, void *)(stream));
    CHECK(counts_up((long *)fetch(second), COUNT, 5));
    discard(second);
  }
}

static void a_buffer_may_be_copied_to_a_second_gpu(void) {
  enum { COUNT = 100000 };
  const int own = omp_get_default_device(), other = (own + 1) % omp_get_num_devices();
  if (other == own) puts("there is no second GPU");
  OK(symmap_scope_begin(SYMMAP_SCOPE_LOCAL));
  void *there = omp_target_alloc(COUNT * sizeof(long), other);
  symmap_scope_end();
  for (enum kind kind = 0; kind < PLAIN; kind++) {
    struct array out = counted(kind, COUNT, kind), in = counted(kind, COUNT, -1);
    OK(omp_target_memcpy(there, on_device(out), out.bytes, 0, 0, other, own));
    OK(omp_target_memcpy(on_device(in), there, in.bytes, 0, 0, own, other));
    CHECK(counts_up((long *)fetch(in), COUNT, kind));
    discard(in), discard(out);
  }
  omp_target_free(there, other);
}

static void a_put_reaches_the_next_gpu(void) {
  struct array a = counted(SYMMETRIC_MAP, 1, -1);
  OK(symmap_barrier_all());
  OK(symmap_putmem(a.name, &(long){me}, sizeof(long), next));
  OK(symmap_barrier_all());
  CHECK(*(long *)fetch(a) == previous);
  printf("PE %d has %d device(s), and %s peer access\n", me, omp_get_num_devices(), symmap_ptr(a.name, next) ? "has" : "lacks");
  discard(a);
}

/* The driver gives the heap's addresses to a later allocation. It needs WITH_MPI, and leaves a team as NO_HEAP makes it. */
static void the_heap_s_addresses_may_be_used_after_the_finalize(void) {
  struct array a = make(SYMMETRIC_MAP, 8);
  char *const in_heap = on_device(a);
  discard(a);
  OK(symmap_finalize());
  OK(setenv("NO_HEAP", "1", 1));
  team = symmap_team_from_comm(MPI_COMM_WORLD);
  const size_t bytes = 100 * MIB;
  long *block = NULL, value = me;
  for (int turn = 0; (char *)block < in_heap || (char *)block >= in_heap + 900 * MIB; turn++) {
    CHECK(turn < 1000);
    omp_target_free(block, omp_get_default_device());
    block = omp_target_alloc(bytes, omp_get_default_device());
  }
  OK(omp_target_memcpy(block, &value, sizeof value, 0, 0, omp_get_default_device(), omp_get_initial_device()));
  OK(symmap_team_allreduce(team, &value, block, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX));
  CHECK(value == pes - 1);
  omp_target_free(block, omp_get_default_device());
}

int main(int argc, char **argv) {
  start_team();
  omp_set_default_device(me % omp_get_num_devices());
  RUN_CASES(argc, argv, CASE(mpi_takes_buffers_of_every_scope), CASE(every_buffer_has_an_ipc_handle_and_no_seam),
            CASE(an_asynchronous_call_may_outlive_its_map), CASE(a_buffer_may_be_copied_to_a_second_gpu), CASE(a_put_reaches_the_next_gpu),
            CASE(the_heap_s_addresses_may_be_used_after_the_finalize));
  end_team();
}
