/* The PEs of a job share one anonymous file: a header for collectives, then each PE's heap. The
 * unique id names its creator's descriptor under /proc, so nothing outlives the processes. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "library.h"

#define ID_PREFIX "/proc/"

struct contribution {
  char function[48];
  uint64_t value;
};

struct seat {
  atomic_bool taken;
  _Atomic uint64_t round;
  /* A PE is at most one round ahead of the slowest, so two slots are enough. */
  struct contribution slots[2];
};

static int created = -1, joined = -1;
static struct seat *seats;

void create_session(struct unique_id *id) {
  created = memfd_create("stand-in NVSHMEM job", MFD_CLOEXEC);
  if (created < 0 || ftruncate(created, (off_t)((MAX_PES + 1) * MAX_HEAP)) != 0)
    die("can't create the job's shared memory: %m");
  memset(id->opaque, 0, sizeof id->opaque);
  snprintf(id->opaque, sizeof id->opaque, ID_PREFIX "%d/fd/%d", getpid(), created);
}

static void *map(size_t offset, size_t bytes, int protection) {
  void *pages = mmap(NULL, bytes, protection, MAP_SHARED, joined, (off_t)offset);
  if (pages == MAP_FAILED) FATAL("can't map the job's shared memory: %m");
  madvise(pages, bytes, MADV_DONTDUMP);
  return pages;
}

void *map_heap_of(int pe, size_t bytes, int protection) {
  return map(heap_offset_of(pe), bytes, protection);
}

int session_file(void) { return joined; }

void join_session(const struct unique_id *id) {
  if (strncmp(id->opaque, ID_PREFIX, strlen(ID_PREFIX)) != 0 || id->opaque[sizeof id->opaque - 1])
    FATAL("the unique id did not come from nvshmemx_get_uniqueid");
  joined = open(id->opaque, O_RDWR | O_CLOEXEC);
  if (joined < 0) FATAL("the process that made the unique id is gone: %m");
  seats = map(0, MAX_PES * sizeof *seats, PROT_READ | PROT_WRITE);
  if (atomic_exchange(&seats[job.pe].taken, true))
    FATAL("this PE number has joined with this unique id already");
  agree("nvshmemx_hostlib_init_attr", "the number of PEs", (uint64_t)job.pes);
}

void leave_session(void) {
  munmap(seats, MAX_PES * sizeof *seats);
  close(joined);
  if (created >= 0) close(created);
  created = joined = -1;
}

static time_t seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

const uint64_t *gather(const char *function, uint64_t value) {
  static uint64_t values[MAX_PES];
  struct seat *mine = &seats[job.pe];
  uint64_t round = mine->round + 1;
  struct contribution *slot = &mine->slots[round % 2];
  snprintf(slot->function, sizeof slot->function, "%s", function);
  slot->value = value;
  mine->round = round;

  size_t patience = setting("STANDIN_NVSHMEM_TIMEOUT", 30);
  time_t deadline = seconds() + (time_t)patience;
  for (int pe = 0; pe < job.pes; pe++) {
    while (seats[pe].round < round) {
      if (seconds() > deadline)
        FATAL("%s: PE %d didn't come in %zu s; the real library would hang", function, pe,
              patience);
      usleep(100);
    }
    const struct contribution *theirs = &seats[pe].slots[round % 2];
    if (strcmp(theirs->function, function) != 0)
      FATAL("%s: PE %d is in %s", function, pe, theirs->function);
    values[pe] = theirs->value;
  }
  return values;
}

void agree(const char *function, const char *what, uint64_t value) {
  const uint64_t *values = gather(function, value);
  for (int pe = 0; pe < job.pes; pe++)
    if (values[pe] != value)
      FATAL("%s: %s is %" PRIu64 " here and %" PRIu64 " on PE %d", function, what, value,
            values[pe], pe);
}
