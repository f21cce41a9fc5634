/* A team of all PEs. With NO_HEAP set it is on a communicator, with no symmap_init. With WITH_MPI set, the program starts MPI first.
 * THREADS=multiple raises MPI's thread level. */
#ifndef EITHER_TEAM_H
#define EITHER_TEAM_H

#if __has_include(<symmap_mpi.h>)
#include <symmap_mpi.h>
#else
#include <mpi.h>
#include <symmap.h>
#define symmap_team_from_comm(comm) NULL /* This symmap was built without MPI. */
#endif

#include "check.h"

#define OK(call) CHECK((call) == 0)

static symmap_team *team;
static int me, pes, next, previous;

static inline int starts_mpi(void) { return getenv("NO_HEAP") || getenv("WITH_MPI"); }

static inline void start_team(void) {
  const int level = getenv("THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  if (starts_mpi()) MPI_Init_thread(NULL, NULL, level, &(int){0});
  if (!getenv("NO_HEAP")) OK(symmap_init());
  team = getenv("NO_HEAP") ? symmap_team_from_comm(MPI_COMM_WORLD) : symmap_team_world();
  me = symmap_team_my_pe(team), pes = symmap_team_n_pes(team);
  next = (me + 1) % pes, previous = (me + pes - 1) % pes;
}

static inline void end_team(void) {
  OK(getenv("NO_HEAP") ? symmap_team_free(team) : symmap_finalize());
  if (starts_mpi()) MPI_Finalize();
}

#endif
