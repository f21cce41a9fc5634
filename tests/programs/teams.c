/* Teams on communicators. Only two_libraries calls symmap_init. THREADS=serialized lowers MPI's thread level from the multiple one. */
#include <dirent.h>
#include <malloc.h>
#include <omp.h>
#include <pthread.h>
#include <symmap_mpi.h>
#include <sys/wait.h>

#include "team_contract.h"

static int rank, ranks;

/* The communicator is freed at once. */
static symmap_team *team_of(int color) {
  MPI_Comm comm;
  MPI_Comm_split(MPI_COMM_WORLD, color, rank, &comm);
  symmap_team *team = symmap_team_from_comm(comm);
  MPI_Comm_free(&comm);
  CHECK(team);
  return team;
}

static void rows_and_columns(void) {
  symmap_team *row = team_of(rank / 2), *column = team_of(rank % 2);
  CHECK(symmap_team_my_pe(row) == rank % 2 && symmap_team_my_pe(column) == rank / 2);
  /* Each rank maps what it likes. */
  long *own = counting(1000, 0);
  for (int i = 0; i < rank; i++) {
#pragma omp target enter data map(to : own[100 * i : 100])
    CHECK(omp_target_is_present(own + 100 * i, omp_get_default_device()));
  }
  keeps_the_contract(row, 1000 * (rank / 2));
  keeps_the_contract(column, 1000 * (rank % 2));
  symmap_team *backwards = symmap_team_split(column, 0, -rank);
  keeps_the_contract(backwards, 5);
  OK(symmap_team_free(row) || symmap_team_free(column) || symmap_team_free(backwards));
  CHECK(symmap_my_pe() == SYMMAP_ERROR_NOT_STARTED);
}

static void *use_on_a_thread(void *team) {
  for (int repeat = 0; repeat < 2; repeat++) keeps_the_contract(team, repeat);
  OK(symmap_team_free(team));
  return NULL;
}

/* The odd ranks start their threads in the other order. */
static void two_threads(void) {
  symmap_team *teams[] = {team_of(rank / 2), team_of(0)};
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) OK(pthread_create(&threads[i], NULL, use_on_a_thread, teams[(i + rank) % 2]));
  for (int i = 0; i < 2; i++) OK(pthread_join(threads[i], NULL));
}

static void one_row_works_while_the_others_receive(void) {
  MPI_Comm comm;
  MPI_Comm_split(MPI_COMM_WORLD, rank < 2, rank, &comm);
  int word = 0;
  if (rank < 2) {
    symmap_team *row = symmap_team_from_comm(comm);
    keeps_the_contract(row, 0);
    OK(symmap_team_free(row));
    for (int other = 2; rank == 0 && other < ranks; other++) MPI_Send(&other, 1, MPI_INT, other, 0, MPI_COMM_WORLD);
  } else {
    MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(word == rank);
  }
  MPI_Comm_free(&comm);
}

/* A rank frees its team, and has then yet to tell its neighbour to go on. Their exchange outlives both teams. */
static void a_free_never_waits(void) {
  symmap_team *team = team_of(0);
  long cells[2] = {rank, -1};
  symmap_exchange *x = ring_on(team, cells, 1);
  if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  OK(symmap_team_free(team));
  if (rank + 1 < ranks) MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
  OK(symmap_exchange_start(x) || symmap_exchange_wait(x) || symmap_exchange_free(x));
  CHECK(cells[1] == (rank + ranks - 1) % ranks);
}

static void a_forked_child_is_no_member(void) {
  symmap_team *team = team_of(0);
  const pid_t child = fork();
  if (child == 0) {
    symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
    REFUSED(symmap_team_barrier(team), SYMMAP_ERROR_UNSUPPORTED, "forked child");
    _exit(symmap_team_free(team));
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  OK(symmap_team_barrier(team) || symmap_team_free(team));
}

static void mistakes(void) {
  CHECK(ranks >= 3);
  /* PEs 0 and 1 are the last two ranks. */
  symmap_team *pair = team_of(rank >= ranks - 2);
  char name[64];
  snprintf(name, sizeof name, "the team of world ranks %d, %d", ranks - 2, ranks - 1);
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  if (rank >= ranks - 2) {
    const int me = symmap_team_my_pe(pair);
    long *source = counting(40000, 1), *dest = counting(40000, -7);
#define TOLD(call, code, text)                \
  do {                                        \
    REFUSED(call, code, text);                \
    CHECK(strstr(symmap_last_error(), name)); \
    CHECK(counts_up(dest, 40000, -7));        \
  } while (0)
    TOLD(me ? symmap_team_barrier(pair) : symmap_team_allgather(pair, dest, source, 8), SYMMAP_ERROR_DISAGREEMENT,
         "PE 1 is in symmap_team_barrier");
    CHECK(strstr(symmap_last_error(), "PE 0 is in symmap_team_allgather, with 8 bytes"));
    for (size_t count = 1; count < 40000; count *= 33)
      TOLD(symmap_team_allreduce(pair, dest, source, me ? count : 2, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM), SYMMAP_ERROR_DISAGREEMENT,
           "PE 0 is in symmap_team_allreduce, with 2 for a sum");
    TOLD(symmap_team_broadcast(pair, dest, 8000, me), SYMMAP_ERROR_DISAGREEMENT, "with 8000 bytes from PE 1");
    TOLD(symmap_team_reduce(pair, dest, source, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, me), SYMMAP_ERROR_DISAGREEMENT, "to PE 1");

    size_t even[] = {8, 8}, longer[] = {8, 160000}, offsets[] = {0, 8}, crossing[] = {0, 4};
    TOLD(symmap_team_alltoallv(pair, dest, even, offsets, source, me ? even : longer, offsets), SYMMAP_ERROR_DISAGREEMENT,
         "PE 0 sends 160000 bytes to PE 1, but PE 1 receives 8 from PE 0");
    TOLD(symmap_team_allgatherv(pair, dest, me ? longer : even, offsets, source, me ? 160000 : 8), SYMMAP_ERROR_DISAGREEMENT,
         "PE 1 sends 160000 bytes to PE 0, but PE 0 receives 8 from PE 1");
    TOLD(symmap_team_alltoallv(pair, dest, even, me ? crossing : offsets, source, even, offsets),
         me ? SYMMAP_ERROR_ARGUMENT : SYMMAP_ERROR_COLLECTIVE, "the part of `dest` from PE 0 and the part of `dest` from PE 1 overlap by 4");
    TOLD(symmap_team_alltoallv(pair, dest, even, offsets, dest + 1, even, offsets), SYMMAP_ERROR_ARGUMENT, "To work in place");
    TOLD(symmap_team_allgather(pair, dest, MPI_IN_PLACE, 8), SYMMAP_ERROR_ARGUMENT, "MPI_IN_PLACE means nothing");
    TOLD(symmap_team_allgatherv(pair, dest, even, NULL, source, 8), SYMMAP_ERROR_ARGUMENT, "`dest_offsets` is null");
    TOLD(symmap_team_allreduce(pair, dest, source, 1, SYMMAP_TYPE_COMPLEX_FLOAT, SYMMAP_OP_MAX), SYMMAP_ERROR_ARGUMENT, "only sums");
    REFUSED(symmap_team_reduce(pair, dest, source, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, 2), SYMMAP_ERROR_NO_SUCH_PE, "the team has PEs 0 to 1");
    even[1] = (size_t)-8;
    REFUSED(symmap_team_allgatherv(pair, dest, even, offsets, source, 8), SYMMAP_ERROR_OVERFLOW, "a part of `dest`");

    symmap_exchange *x = symmap_exchange_create_on(pair);
    if (me == 0) OK(symmap_exchange_add(x, SYMMAP_SEND, 1, 3, source, 8));
    TOLD(symmap_exchange_commit(x), SYMMAP_ERROR_DISAGREEMENT, "PE 0 sends 8 bytes to PE 1 with tag 3");
    OK(symmap_exchange_free(x));

    keeps_the_contract(pair, 0);
    OK(symmap_team_free(pair));
    TOLD(symmap_team_barrier(pair), SYMMAP_ERROR_FREED, "is already freed");
    TOLD(symmap_team_free(pair), SYMMAP_ERROR_FREED, "is already freed");
    /* Nor does the handle come to mean a later team. */
    symmap_team *self = symmap_team_from_comm(MPI_COMM_SELF), *later[100];
    for (int i = 0; i < 100; i++) OK(symmap_team_free(symmap_team_split(self, 0, 0)));
    for (int i = 0; i < 100; i++) later[i] = symmap_team_split(self, 0, 0);
    REFUSED(symmap_team_barrier(pair), SYMMAP_ERROR_FREED, "is already freed");
    for (int i = 0; i < 100; i++) OK(symmap_team_free(later[i]));
    free(source), free(dest);
  }
  REFUSED(symmap_team_barrier(NULL), SYMMAP_ERROR_ARGUMENT, "the team is null");
  CHECK(!symmap_team_from_comm(MPI_COMM_NULL) && strstr(symmap_last_error(), "MPI_COMM_NULL"));
  CHECK(!symmap_team_world() && strstr(symmap_last_error(), "not started"));
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
}

/* The cases below are not among "all". */

static void two_libraries(void) {
  symmap_team *early = team_of(rank % 2);
  long *kept = counting(2000, rank);
#pragma omp target enter data map(to : kept[0 : 2000])
  symmap_exchange *x = ring_on(early, kept, 1000);
  keeps_the_contract(early, 1);

  symmap_init();
  symmap_team *during = team_of(0);
  long *symmetric = counting(1000, rank);
#pragma omp target enter data map(to : symmetric[0 : 1000])
  CHECK(symmap_is_symmetric(symmetric) == 1);
  keeps_the_contract(during, 2);
  OK(symmap_exchange_start(x) || symmap_barrier_all() || symmap_exchange_wait(x));
  symmap_finalize();

  /* A buffer that has outlived the heap's job is still found. */
  spoil(symmetric, 1000);
  OK(symmap_team_allreduce(during, symmetric, symmetric, 1000, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX));
#pragma omp target exit data map(from : symmetric[0 : 1000])
  CHECK(counts_up(symmetric, 1000, ranks - 1));
  symmap_team *late = team_of(rank / 2);
  keeps_the_contract(early, 3);
  keeps_the_contract(late, 4);
  OK(symmap_exchange_start(x) || symmap_exchange_wait(x) || symmap_exchange_free(x));
}

static size_t lines_with(const char *path, const char *text) {
  size_t count = 0;
  char line[1024];
  FILE *file = fopen(path, "r");
  while (fgets(line, sizeof line, file)) count += strstr(line, text) != NULL;
  fclose(file);
  return count;
}

static size_t entries_in(const char *path) {
  size_t count = 0;
  DIR *folder = opendir(path);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void tell_the_route(void) {
  symmap_team *team = team_of(0);
  printf("rank %d %s\n", rank, lines_with("/proc/self/maps", "memfd:symmap") ? "shares memory" : "sends messages");
  keeps_the_contract(team, 0);
  OK(symmap_team_free(team));
}

static void ten_thousand_teams(void) {
  size_t mappings = 0, files = 0, threads = 0, bytes = 0;
  for (long i = 0; i < 10200; i++) {
    if (i == 200) {
      mappings = lines_with("/proc/self/maps", ""), files = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
      bytes = mallinfo2().uordblks + mallinfo2().hblkhd;
    }
    symmap_team *team = symmap_team_from_comm(MPI_COMM_WORLD), *child = i % 4 ? NULL : symmap_team_split(team, 0, -rank);
    long cells[2] = {i, 0};
    symmap_exchange *x = ring_on(child ? child : team, cells, 1);
    OK(symmap_exchange_start(x) || symmap_exchange_wait(x));
    CHECK(cells[1] == i);
    OK(symmap_team_free(team) || symmap_team_free(child) || symmap_exchange_free(x));
  }
  CHECK(lines_with("/proc/self/maps", "memfd:symmap") == 0 && lines_with("/proc/self/maps", "") <= mappings + 10);
  CHECK(entries_in("/proc/self/fd") == files && entries_in("/proc/self/task") == threads);
  CHECK(mallinfo2().uordblks + mallinfo2().hblkhd < bytes + 150000);
}

/* Only the ends of the parts are marked and checked, with a word in every MiB between. */
static void parts_above_2_gib(void) {
  CHECK(ranks == 2);
  symmap_team *team = team_of(0);
  const size_t words = ((size_t)1 << 28) + 5, large = words * sizeof(long), step = 1 << 17;
  long *data = calloc(words + 1, sizeof *data);
  CHECK(data);
#define FOR_MARKS for (size_t i = (words - 1) % step; i < words; i += step)
  FOR_MARKS data[i] = (long)i + rank;
  OK(symmap_team_allreduce(team, data, data, words, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM));
  FOR_MARKS CHECK(data[i] == 2 * (long)i + 1);
  FOR_MARKS data[i] = rank ? -(long)i : 0;
  OK(symmap_team_broadcast(team, data, large, 1));
  FOR_MARKS CHECK(data[i] == -(long)i);

  size_t sizes[] = {large, sizeof(long)}, offsets[] = {0, large};
  FOR_MARKS data[i] = rank ? 0 : 3 * (long)i;
  data[words] = 40 + rank;
  OK(symmap_team_allgatherv(team, data, sizes, offsets, (char *)data + offsets[rank], sizes[rank]));
  FOR_MARKS CHECK(data[i] == 3 * (long)i);
  CHECK(data[words] == 41);

  size_t to_the_other[] = {rank ? large : 0, rank ? 0 : large}, zeros[] = {0, 0};
  FOR_MARKS data[i] = (long)i * (rank + 5);
  OK(symmap_team_alltoallv(team, data, to_the_other, zeros, data, to_the_other, zeros));
  FOR_MARKS CHECK(data[i] == (long)i * (6 - rank));
  free(data);
}

/* The last two ranks are a team. In these cases, errors end the job. */
static void counts_differ(void) {
  symmap_team *pair = team_of(rank >= ranks - 2);
  long data[2] = {0};
  symmap_team_broadcast(pair, data, rank == ranks - 1 ? 16 : 8, 0);
}

static void one_never_comes(void) {
  symmap_team *pair = team_of(rank >= ranks - 2);
  if (rank == ranks - 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  symmap_team_barrier(pair);
}

static void limit_set_after_a_team(void) {
  team_of(0);
  setenv("SYMMAP_TIMEOUT", "2", 1);
  symmap_init();
  if (rank == ranks - 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  symmap_barrier_all();
}

static void no_wait_before_the_finalize(void) {
  static long cells[2];
  OK(symmap_exchange_start(ring_on(team_of(0), cells, 1)));
}

int main(int argc, char **argv) {
  const char *threads = getenv("THREADS") ? getenv("THREADS") : "multiple";
  int level = threads[0] == 'm' ? MPI_THREAD_MULTIPLE : threads[0] == 's' ? MPI_THREAD_SERIALIZED : MPI_THREAD_FUNNELED;
  MPI_Init_thread(NULL, NULL, level, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (strcmp(argv[1], "all") == 0)
    RUN_CASES(argc, argv, CASE(rows_and_columns), CASE(two_threads), CASE(one_row_works_while_the_others_receive),
              CASE(a_free_never_waits), CASE(a_forked_child_is_no_member), CASE(mistakes));
  else
    RUN_CASES(argc, argv, CASE(rows_and_columns), CASE(two_threads), CASE(mistakes), CASE(two_libraries), CASE(tell_the_route),
              CASE(ten_thousand_teams), CASE(parts_above_2_gib), CASE(counts_differ), CASE(one_never_comes),
              CASE(limit_set_after_a_team), CASE(no_wait_before_the_finalize));

  /* These are still alive at the finalize. */
  symmap_team *team = team_of(0), *never_freed = team_of(0);
  long cells[2] = {0};
  symmap_exchange *x = ring_on(never_freed, cells, 1);
  MPI_Finalize();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_team_barrier(team), SYMMAP_ERROR_LIBRARY, "MPI is already finalized");
  REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_LIBRARY, "MPI is already finalized");
  OK(symmap_team_free(team) || symmap_exchange_free(x));
}
