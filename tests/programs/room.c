/* A heap with no size. With WITH_MPI, symmap runs on MPI. With NO_SYMMAP, it is the plain program. */
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#ifndef WITH_MPI
#include <shmem.h>
#endif
#include <symmap.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "check.h"

static const size_t MIB = 1 << 20;
static int me, pes;

/* With NO_MEMFD, the system has no files in memory, and MPI's own shared windows must do. */
int memfd_create(const char *name, unsigned flags) {
  if (!getenv("NO_MEMFD") || strcmp(name, "symmap")) return (int)syscall(SYS_memfd_create, name, flags);
  errno = ENOSYS;
  return -1;
}

/* The KiB of this process that are in memory and no file's, or that the system has promised to it. */
static long kibibytes(int is_promised) {
  FILE *file = fopen(is_promised ? "/proc/self/smaps" : "/proc/self/status", "r");
  char line[512];
  long sum = 0, size = 0;
  while (fgets(line, sizeof line, file)) {
    if (sscanf(line, "RssAnon: %ld", &size) == 1 || sscanf(line, "RssShmem: %ld", &size) == 1) sum += size;
    if (sscanf(line, "Size: %ld", &size) != 1 && !strncmp(line, "VmFlags:", 8) && strstr(line, " ac ")) sum += size;
  }
  fclose(file);
  return sum;
}

static void maps_little(void) {
  static long values[1000];
#pragma omp target data map(values)
  {
#pragma omp target
    values[999] = 1;
    if (me == 0) printf("%ld %ld\n", kibibytes(0), kibibytes(1));
  }
  CHECK(values[999] == 1);
}

#ifndef NO_SYMMAP
/* Addresses for a map that copies nothing. */
static char *unused(size_t bytes) {
  char *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

/* The next PE puts into the last word of each. */
static void map_3_gib(int count) {
  const size_t bytes = 3072 * MIB / (size_t)count;
  char *all = unused(3072 * MIB);
  symmap_ref own[count], refs[pes][count];
  for (int i = 0; i < count; i++) {
    char *buffer = all + i * bytes;
#pragma omp target enter data map(alloc : buffer[0 : bytes])
    symmap_ref_of(buffer, &own[i]);
  }
  symmap_allgather(refs, own, sizeof own);
  for (long i = count - 1; i >= 0; i -= 61) symmap_ref_put(&refs[(me + 1) % pes][i], bytes - 8, &i, 8);
  symmap_barrier_all();
  for (long i = count - 1, word; i >= 0; i--) {
    char *buffer = all + i * bytes;
    symmap_ref_get(&word, &own[i], bytes - 8, 8);
    CHECK((count - 1 - i) % 61 || word == i);
#pragma omp target exit data map(delete : buffer[0 : bytes])
  }
  munmap(all, 3072 * MIB);
}

static void maps_3_gib_in_one_buffer(void) { map_3_gib(1); }
static void maps_3_gib_in_thousands(void) { map_3_gib(3072); }

static void fill(char *buffer, size_t bytes) {
#pragma omp target enter data map(alloc : buffer[0 : bytes])
#pragma omp target map(buffer[0 : bytes])
  for (size_t i = 0; i < bytes; i += 4096) buffer[i] = 1;
}

static void freed_pages_go_back(void) {
  const size_t bytes = 100 * MIB;
  char *buffer = unused(bytes), *before = unused(5000), *after = unused(5000), byte = 0;
  fill(before, 5000), fill(buffer, bytes), fill(after, 5000);
  const long full = kibibytes(0);
#pragma omp target exit data map(delete : buffer[0 : bytes])
  /* A peer may use a symmetric one until it has unmapped that too. */
  if (symmap_is_symmetric(before)) symmap_barrier_all();
  CHECK(full - kibibytes(0) > 95 << 10);
#pragma omp target map(from : byte) map(before[0 : 5000], after[0 : 5000])
  byte = before[0] + before[4096] + after[0] + after[4096];
  CHECK(byte == 4);
}

static void maps_200_mib(void) { fill(unused(200 * MIB), 200 * MIB); }
static void maps_16_mib(void) { fill(unused(16 * MIB), 16 * MIB); }

static void maps_more_than_there_is(void) {
  symmap_stats stats;
  symmap_get_stats(&stats, sizeof stats);
  char *buffer = unused(stats.heap_bytes + 1);
#pragma omp target enter data map(alloc : buffer[0 : stats.heap_bytes + 1])
}

static void something_else_fills_dev_shm(void) {
  const int file = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_APPEND, 0600);
  static char page[4096];
  MPI_Barrier(MPI_COMM_WORLD);
  while (write(file, page, sizeof page) > 0) continue;
  /* The libraries need a little to end the job. */
  if (MPI_Barrier(MPI_COMM_WORLD), me == 0) CHECK(ftruncate(file, lseek(file, 0, SEEK_END) - (off_t)(4 * MIB)) == 0);
  MPI_Barrier(MPI_COMM_WORLD);
}
#endif

int main(int argc, char **argv) {
#ifdef WITH_MPI
  MPI_Init(NULL, NULL), MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &pes);
#else
  shmem_init(), me = shmem_my_pe(), pes = shmem_n_pes();
#endif
#ifdef NO_SYMMAP
  RUN_CASES(argc, argv, CASE(maps_little));
#else
  symmap_init();
  RUN_CASES(argc, argv, CASE(maps_little), CASE(maps_3_gib_in_one_buffer), CASE(maps_3_gib_in_thousands),
            CASE(freed_pages_go_back), CASE(maps_200_mib), CASE(maps_16_mib), CASE(maps_more_than_there_is),
            CASE(something_else_fills_dev_shm));
  symmap_finalize();
#endif
#ifdef WITH_MPI
  MPI_Finalize();
#else
  shmem_finalize();
#endif
}
