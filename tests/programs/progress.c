/* Progress between nodes, for two PEs on TCP. Unless it is built with WITH_MPI_CALLS, the program itself never calls OpenSHMEM or MPI.
 * FOLDER names a place for the file through which the PEs see each other without any library. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "arrays.h"
#ifdef WITH_MPI_CALLS
#include <shmem.h>

#include "either_team.h"
#else
#define OK(call) CHECK((call) == 0)
static symmap_team *team;
static int me;
static void start_team(void) { symmap_init(), team = symmap_team_world(), me = symmap_my_pe(); }
static void end_team(void) { symmap_finalize(); }
#endif

enum { WIDTH = (1 << 20) / sizeof(long) };

static symmap_exchange *halo;
static struct array field;
/* The last step that PE 1 has finished. */
static long *finished;

static int has_progress_thread(void) {
  DIR *threads = opendir("/proc/self/task");
  int found = 0;
  for (struct dirent *thread; (thread = readdir(threads));) {
    char path[300], name[32] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", thread->d_name);
    FILE *file = fopen(path, "r");
    if (file) found |= fgets(name, sizeof name, file) && strstr(name, "symmap-progress"), fclose(file);
  }
  closedir(threads);
  return found;
}

/* Between its start and its wait, PE 0 stays inside a kernel until PE 1's wait has returned. */
static void step_around_a_kernel(long step) {
  long *flag = finished;
  OK(symmap_exchange_start_on(halo, 1, (void *[]){field.name}));
  if (me == 0) {
#pragma omp target is_device_ptr(flag)
    while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) < step) usleep(100);
  }
  OK(symmap_exchange_wait(halo));
  if (me == 1) __atomic_store_n(flag, step, __ATOMIC_RELEASE);
  CHECK(counts_up((long *)fetch(field), WIDTH, (1 - me) * 10000000 + 2 * WIDTH));
}

/* Steps with no time between the start and the wait come first, after which a start no longer wakes the thread. */
static void a_kernel_waits_for_the_neighbour(void) {
  step_around_a_kernel(1);
  for (int step = 0; step < 9; step++) OK(symmap_exchange_start_on(halo, 1, (void *[]){field.name}) || symmap_exchange_wait(halo));
  step_around_a_kernel(2);
  CHECK(has_progress_thread());
}

static void there_is_no_thread(void) {
  OK(symmap_exchange_start_on(halo, 1, (void *[]){field.name}) || symmap_exchange_wait(halo));
  CHECK(!has_progress_thread());
}

int main(int argc, char **argv) {
#ifdef WITH_MPI_CALLS
  /* Open MPI's OpenSHMEM then claims the multiple level, on an MPI that doesn't have it. */
  if (getenv("SHMEM_ON_LOWER_MPI")) MPI_Init(NULL, NULL), shmem_init_thread(SHMEM_THREAD_MULTIPLE, &(int){0});
#endif
  start_team();
  CHECK(chdir(getenv("FOLDER")) == 0);
  const int file = open("finished", O_RDWR | O_CREAT, 0600);
  CHECK(me == 1 || (ftruncate(file, 0) == 0 && ftruncate(file, sizeof *finished) == 0));
  finished = mmap(NULL, sizeof *finished, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  field = counted(ASYMMETRIC_MAP, 4 * WIDTH, me * 10000000);
  halo = symmap_halo_create(team, sizeof(long), 1, (size_t[]){4 * WIDTH}, (size_t[]){WIDTH}, (int[]){1 - me, 1 - me}, 0);
  RUN_CASES(argc, argv, CASE(a_kernel_waits_for_the_neighbour), CASE(there_is_no_thread));
  OK(symmap_exchange_free(halo));
  end_team();
#ifdef WITH_MPI_CALLS
  if (getenv("SHMEM_ON_LOWER_MPI")) shmem_finalize(), MPI_Finalize();
#endif
}
