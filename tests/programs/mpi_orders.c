/* Starts and stops symmap, MPI and OpenSHMEM in the order of the arguments, and uses each in between. */
#include <omp.h>
#include <symmap_mpi.h>

#include "check.h"

#ifndef NO_OPENSHMEM
#include <shmem.h>

static void start_shmem(void) { shmem_init(); }
static void end_shmem(void) { shmem_finalize(); }
static void use_shmem(void) { shmem_barrier_all(); }
#define SHMEM_CASES CASE(start_shmem), CASE(end_shmem), CASE(use_shmem),
#else
#define SHMEM_CASES
#endif

static MPI_Comm comm;
static int has_comm, is_outside;
static long *kept;

static void start_mpi(void) { CHECK(MPI_Init(NULL, NULL) == MPI_SUCCESS); }

static void start_mpi_for_threads(void) {
  int level;
  CHECK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level) == MPI_SUCCESS && level == MPI_THREAD_MULTIPLE);
}

static void end_mpi(void) { CHECK(MPI_Finalize() == MPI_SUCCESS); }
static void start(void) { symmap_init(); }

/* As a library does, which knows nothing of an earlier start. */
static void start_inside(void) {
  if (!is_outside) symmap_init();
  MPI_Barrier(MPI_COMM_WORLD);
}

static void end(void) {
  if (!is_outside) symmap_finalize();
}

static void use_mpi(void) {
  int one = 1, sum, size;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  CHECK(sum == size);
}

/* Every rank but 1, in reverse. Rank 1 carries on without symmap. */
static void start_on_some(void) {
  int rank, size;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split(MPI_COMM_WORLD, rank == 1 ? MPI_UNDEFINED : 0, -rank, &comm);
  has_comm = 1, is_outside = rank == 1;
  if (is_outside) {
    symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
    REFUSED(symmap_init_comm(comm), SYMMAP_ERROR_ARGUMENT, "MPI_COMM_NULL");
    return;
  }
  symmap_init_comm(comm);
  MPI_Comm_rank(comm, &rank);
  CHECK(symmap_my_pe() == rank && symmap_n_pes() == size - 1);
}

/* The same mapped buffers serve a put and an ordinary MPI call. */
static void use(void) {
  if (is_outside) return;
  int me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  long *a = counting(9000, me), *b = counting(9000, 0), *c = counting(9000, 0);
#pragma omp target data map(a[0 : 9000], b[0 : 9000], c[0 : 9000])
  {
    symmap_barrier_all();
    symmap_putmem(b, a, 9000 * sizeof *a, next);
    symmap_barrier_all();
#pragma omp target data use_device_ptr(a, c)
    MPI_Sendrecv(a, 9000, MPI_LONG, previous, 0, c, 9000, MPI_LONG, next, 0, has_comm ? comm : MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
  }
  CHECK(counts_up(b, 9000, previous) && counts_up(c, 9000, next));
}

/* All that a program can do with no one-sided call. */
static void exchange(void) {
  int me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  long *a = counting(9000, me), *b = counting(9000, 0), last = me;
#pragma omp target data map(a[0 : 9000], b[0 : 9000])
  {
    symmap_exchange *x = symmap_exchange_create();
    symmap_exchange_add(x, SYMMAP_SEND, next, 0, a, 9000 * sizeof *a);
    symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, b, 9000 * sizeof *b);
    symmap_exchange_commit(x), symmap_exchange_start(x), symmap_exchange_wait(x), symmap_exchange_free(x);
    symmap_allreduce(&last, &last, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX), symmap_barrier_all();
  }
  CHECK(counts_up(b, 9000, previous) && last == pes - 1);
}

static void keep_mapped(void) {
  long *a = kept = counting(9000, 3);
#pragma omp target enter data map(to : a[0 : 9000])
  memset(a, 0, 9000 * sizeof *a);
}

static void copy_back(void) {
  long *a = kept;
#pragma omp target exit data map(from : a[0 : 9000])
  CHECK(counts_up(a, 9000, 3));
}

static void mpi_has_ended(void) {
  int flag;
  CHECK(MPI_Finalized(&flag) == MPI_SUCCESS && flag);
}

static void too_early(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_init_comm(MPI_COMM_WORLD), SYMMAP_ERROR_LIBRARY, "between MPI_Init and MPI_Finalize");
}

static void start_on_world(void) { symmap_init_comm(MPI_COMM_WORLD); }

static void other_ranks_are_refused(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_init_comm(MPI_COMM_SELF), SYMMAP_ERROR_ARGUMENT, "already started, on other ranks");
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
}

static void symmap_has_ended(void) {
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_barrier_all(), SYMMAP_ERROR_FINALIZED, "finalized");
}

/* For a job whose MPI allows one thread, and whose next PE is across a network. */
static void another_thread_is_refused(void) {
  uint64_t *word = symmap_signal_alloc(1);
  int me = symmap_my_pe(), theirs = -1;
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, 1 - me, 0, &me, sizeof me);
  symmap_exchange_add(x, SYMMAP_RECEIVE, 1 - me, 0, &theirs, sizeof theirs);
  symmap_exchange_commit(x);
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 1) {
    REFUSED(symmap_uint64_atomic_add(word, 1, 0), SYMMAP_ERROR_UNSUPPORTED, "MPI_Init_thread");
    REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_UNSUPPORTED, "MPI_Init_thread");
  }
  CHECK(symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0 && theirs == 1 - me);
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, SHMEM_CASES CASE(start_mpi), CASE(end_mpi), CASE(use_mpi), CASE(start), CASE(start_on_some),
            CASE(end), CASE(use), CASE(keep_mapped), CASE(copy_back), CASE(mpi_has_ended), CASE(too_early),
            CASE(start_on_world), CASE(other_ranks_are_refused), CASE(symmap_has_ended), CASE(another_thread_is_refused),
            CASE(start_mpi_for_threads), CASE(start_inside), CASE(exchange));
}
