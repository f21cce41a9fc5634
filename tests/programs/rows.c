/* Short rows between nodes: from all PEs at once, to one that is blocked in MPI. They must not cost a write to a socket
 * each. With WITH_MPI, symmap runs on MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <symmap.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "check.h"

static long writes;

#define COUNTS(name, parameters, arguments) \
  ssize_t name parameters { return writes++, ((ssize_t(*) parameters)dlsym(RTLD_NEXT, #name)) arguments; }
COUNTS(send, (int file, const void *data, size_t bytes, int flags), (file, data, bytes, flags))
COUNTS(sendmsg, (int file, const struct msghdr *message, int flags), (file, message, flags))
COUNTS(writev, (int file, const struct iovec *parts, int count), (file, parts, count))

enum { ROWS = 40000, WIDTH = 8 };

int main(void) {
#ifdef WITH_MPI
  MPI_Init(NULL, NULL), symmap_init();
#else
  symmap_init(), MPI_Init(NULL, NULL);
#endif
  int me = symmap_my_pe(), pes = symmap_n_pes();
  long *grid = counting(ROWS * WIDTH, 0), *column = counting(ROWS, -ROWS * (long)me), *back = counting(3 * ROWS, 0);
#pragma omp target data map(grid[0 : ROWS * WIDTH])
  {
    symmap_barrier_all();
    CHECK(pes <= WIDTH && (me == 0 || !symmap_ptr(grid, 0)));
    if (me != 0) {
      writes = 0;
      symmap_put2d(grid + me, WIDTH * 8, column, 8, 8, ROWS, 0);
      symmap_quiet();
      symmap_get2d(back, 24, grid + me, WIDTH * 8, 8, ROWS, 0);
      CHECK(writes > 0 && writes < ROWS / 20);
      for (long i = 0; i < ROWS; i++) CHECK(back[3 * i] == column[i] && back[3 * i + 1] == 3 * i + 1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
  for (long i = 0; i < ROWS * WIDTH; i++) CHECK(grid[i] == (me == 0 && i % WIDTH && i % WIDTH < pes ? i / WIDTH - ROWS * (i % WIDTH) : i));
  symmap_finalize(), MPI_Finalize();
}
