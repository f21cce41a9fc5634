/* Calls of MPI and of the allocator that fail on the last PE, with errors set to return. It is for three PEs that use MPI to reach each other. */
#include <mpi.h>

#include "arrays.h"

enum { PACKED = 1234 };

static int me, pes, next, previous, is_last;

/* The function whose next call fails. */
static const char *failing = "";

static int fails(const char *function) { return strcmp(failing, function) == 0 && (failing = ""); }

int MPI_Isend(const void *data, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm, MPI_Request *request) {
  return fails(__func__) ? MPI_ERR_INTERN : PMPI_Isend(data, count, type, rank, tag, comm, request);
}

/* A request that fails is freed. */
int MPI_Test(MPI_Request *request, int *done, MPI_Status *status) {
  return fails(__func__) ? (PMPI_Wait(request, status), MPI_ERR_INTERN) : PMPI_Test(request, done, status);
}

void *__libc_calloc(size_t, size_t);
void *calloc(size_t count, size_t bytes) { return count * bytes == 8 * PACKED && fails(__func__) ? NULL : __libc_calloc(count, bytes); }

int MPI_Win_flush_all(MPI_Win window) { return fails(__func__) ? MPI_ERR_INTERN : PMPI_Win_flush_all(window); }

int MPI_Win_create(void *base, MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *window) {
  return getenv("NO_WINDOWS") ? MPI_ERR_WIN : PMPI_Win_create(base, bytes, unit, info, comm, window);
}

int MPI_Win_lock_all(int mode, MPI_Win window) { return getenv("NO_LOCKS") ? MPI_ERR_INTERN : PMPI_Win_lock_all(mode, window); }

/* A PE that was a call ahead would now pair with the wrong one. */
static void check_in_step(void) {
  long sum = 1;
  CHECK(symmap_allreduce(&sum, &sum, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM) == 0 && sum == pes && symmap_barrier_all() == 0);
}

static void a_quiet_fails(void) {
  struct array a = counted(SYMMETRIC_MAP, 1, -1);
  for (long round = 0; round < 2; round++) {
    CHECK(symmap_putmem_nbi(a.name, &round, 8, next) == 0);
    if (is_last) failing = "MPI_Win_flush_all";
    if (round == 0) REFUSED(symmap_barrier_all(), is_last ? SYMMAP_ERROR_LIBRARY : SYMMAP_ERROR_COLLECTIVE, "MPI_Win_flush_all failed");
    else CHECK(!symmap_signal_alloc(1) && strstr(symmap_last_error(), "MPI_Win_flush_all failed"));
    check_in_step();
    CHECK(*(long *)fetch(a) == round && symmap_barrier_all() == 0);
  }
}

/* The link's buffer is allocated only after the handshake. */
static void a_connect_fails(void) {
  long *out = counting(2 * PACKED, me), *in = counting(PACKED, -1);
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add_block(x, SYMMAP_SEND, next, 0, out, 8, 1, (size_t[]){PACKED}, (ptrdiff_t[]){2});
  symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, in, 8 * PACKED);
  if (is_last) failing = "calloc";
  REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_COLLECTIVE, "on PE 2, there is no host memory for a buffer");
  check_in_step();
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0 && in[1] == previous + 2);
}

static void a_message_fails(void) {
  long out = me, in = -1;
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, &out, 8), symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, &in, 8);
  CHECK(symmap_exchange_commit(x) == 0 && symmap_exchange_start(x) == 0);
  if (is_last) {
    failing = "MPI_Test";
    REFUSED(symmap_exchange_wait(x), SYMMAP_ERROR_LIBRARY, "MPI_Test failed");
    REFUSED(symmap_exchange_wait(x), SYMMAP_ERROR_LIBRARY, "a message has failed");
  }
  CHECK((is_last || symmap_exchange_wait(x) == 0) && symmap_exchange_free(x) == 0);
  check_in_step();
}

/* Its receive is posted by then, so the call must not return. */
static void a_send_fails(void) {
  long *sums = counting(1 << 16, 0);
  if (is_last) failing = "MPI_Isend";
  CHECK(!symmap_allreduce(sums, sums, 1 << 16, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM) && !"the call has returned");
}

/* With NO_WINDOWS set, or NO_LOCKS on some PE. */
static void only_one_sided_calls_need_a_window(void) {
  struct array a = counted(SYMMETRIC_MAP, 1, 0);
  REFUSED(symmap_putmem(a.name, &(long){1}, 8, next), SYMMAP_ERROR_LIBRARY, getenv("NO_WINDOWS") ? "no one-sided communication between these nodes" : "MPI");
  check_in_step();
}

/* On the stand-in GPU, where the copy that clears the signal fails on the last PE. */
static void a_clear_fails(void) {
  CHECK(!symmap_device_signal_alloc(1) && strstr(symmap_last_error(), "cuMemcpy"));
  check_in_step();
  CHECK(symmap_device_signal_alloc(1));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv), symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes, is_last = me == pes - 1;
  RUN_CASES(argc, argv, CASE(a_quiet_fails), CASE(a_connect_fails), CASE(a_message_fails), CASE(a_send_fails),
            CASE(only_one_sided_calls_need_a_window), CASE(a_clear_fails));
  CHECK(symmap_finalize() == 0);
  MPI_Finalize();
}
