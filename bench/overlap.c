/* A step on TCP in which the host sleeps between the start and the wait, as it would for a GPU's kernel. It sleeps for as long as MPI's
 * quicker route takes for a step with no sleep, less the writing and reading. MPI is at the multiple thread level. */
#include <symmap_mpi.h>

#include "routes.h"
#include "used.h"

enum { BYTES = 4 << 20 };

static symmap_exchange *x;
static MPI_Request requests[2];
static char *out, *in;
static long step;

static void operate(int way, int microseconds, long bytes) {
  write_lines(out, (size_t)bytes, ++step);
  way == BY_MPI ? MPI_Startall(2, requests) : symmap_exchange_start(x);
  if (microseconds > 0) usleep((useconds_t)microseconds);
  way == BY_MPI ? MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) : symmap_exchange_wait(x);
  check_lines(in, (size_t)bytes, step);
}

static void write_and_read(long count) {
  for (long i = 0; i < count; i++) write_lines(out, BYTES, step), check_lines(in, BYTES, step);
}

int main(int argc, char **argv) {
  int level;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
  demand(level == MPI_THREAD_MULTIPLE, "this MPI has no multiple thread level");
  symmap_team *team = symmap_team_from_comm(MPI_COMM_WORLD);
  const int me = symmap_team_my_pe(team);
  out = new_zeros(BYTES), in = new_zeros(BYTES);
  MPI_Recv_init(in, BYTES, MPI_BYTE, 1 - me, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Send_init(out, BYTES, MPI_BYTE, 1 - me, 0, MPI_COMM_WORLD, &requests[1]);
  x = symmap_exchange_create_on(team);
  symmap_exchange_add(x, SYMMAP_SEND, 1 - me, 0, out, BYTES), symmap_exchange_add(x, SYMMAP_RECEIVE, 1 - me, 0, in, BYTES);
  symmap_exchange_commit(x);
  if (is_first_job(argc, argv, me)) {
    struct way alone[] = {{.timed = mpi_on_ob1}, {.timed = mpi_on_ucx}, {.run = write_and_read}};
    current = (struct turn){0, BYTES, 0};
    race(alone, 3, 4, line_up);
    int microseconds = (int)(1e6 * (alone[alone[1].seconds < alone[0].seconds].seconds - alone[2].seconds));
    MPI_Bcast(&microseconds, 1, MPI_INT, 0, MPI_COMM_WORLD);
    compare("4 MiB on TCP, around a sleep that is as long", microseconds, BYTES, BYTES, 0.03, 1.5);
  }
  MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
  symmap_exchange_free(x), symmap_team_free(team);
  MPI_Finalize();
}
