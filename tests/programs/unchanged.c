/* An OpenSHMEM and OpenMP program that knows nothing of symmap. Its puts work only under `symmap run`. */
#include <mpi.h>
#include <shmem.h>
#include <sys/wait.h>

#include "check.h"

static void exchange(void) {
  const int me = shmem_my_pe(), pes = shmem_n_pes(), n = 1000;
  long *a = counting(n, me * n), *b = counting(n, 0);
#pragma omp target data map(to : a[0 : n]) map(from : b[0 : n])
  {
    shmem_barrier_all();
#pragma omp target data use_device_ptr(a, b)
    {
      CHECK(shmem_addr_accessible(b, (me + 1) % pes));
      shmem_putmem(b, a, n * sizeof *a, (me + 1) % pes);
    }
    shmem_barrier_all();
  }
  CHECK(counts_up(b, n, (me + pes - 1) % pes * n));
}

static void by_init(void) {
  shmem_init();
  exchange();
  shmem_finalize();
}

static void by_init_thread(void) {
  int provided;
  CHECK(shmem_init_thread(SHMEM_THREAD_FUNNELED, &provided) == 0);
  exchange();
  shmem_finalize();
}

/* A map on one rank alone, which would hang if it were collective. */
static void start_mpi(void) {
  int rank, value = 0;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) {
#pragma omp target data map(value)
    value++;
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

static void end_mpi(void) { MPI_Finalize(); }

/* Neither a forked child nor another program is attached, or warned of. */
static void with_children(void) {
  if (fork() == 0) exit(0);
  CHECK(wait(NULL) > 0);
  shmem_init();
  CHECK(system("! env | grep -i '^__symmap' && ! grep libsymmap /proc/$$/maps && ! ls -l /proc/$$/fd | grep '/lib$'") == 0);
  exchange();
  shmem_finalize();
}

static void only_start(void) {
  shmem_init();
  shmem_finalize();
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(by_init), CASE(by_init_thread), CASE(start_mpi), CASE(end_mpi), CASE(with_children),
            CASE(only_start));
}
