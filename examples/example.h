/* What the examples that compare four ways share: options, start and end, and timing. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <errno.h>
#include <mpi.h>
#include <omp.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <symmap.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* STAGED  `target update` to the host, OpenSHMEM between host buffers, `target update` back.
 * POC     the proof of concept's style: plain OpenSHMEM on addresses from use_device_ptr.
 * MPI     MPI on the same addresses.
 * SYMMAP  symmap's own calls, which take host addresses.
 *
 * POC and MPI look their addresses up once, outside the timed loop, which is their best form. The proof of
 * concept's own programs repeat the construct at each call; symmap answers that without entering libomptarget. */
enum way { STAGED, POC, MPI, SYMMAP, WAYS };
static const char *const way_names[WAYS] = {"staged", "poc", "mpi", "symmap"};

enum { MOST_ROUNDS = 99 };

static struct {
  const char *name;
  long size, steps, rounds;
  int skips[WAYS], watch, raw;
} options;

/* A target region must use the same variables in the host's pass and the device's, or their arguments won't match. */
#ifndef IS_GPU_CODE
#if defined(__NVPTX__) || defined(__AMDGPU__)
#define IS_GPU_CODE 1
#else
#define IS_GPU_CODE 0
#endif
#endif

static int me, pes, on_gpu;

/* Collective. Ends the job. PE 0 gives the reason, if there is one. */
static inline _Noreturn void finish(int status, const char *reason) {
  if (me == 0 && reason) fprintf(stderr, "%s: %s\n", options.name, reason);
  MPI_Finalize();
  symmap_finalize();
  exit(status);
}

static inline long number(const char *text, long most) {
  char *end, reason[128];
  errno = 0;
  long value = strtol(text, &end, 10);
  if (!errno && !*end && value >= 1 && value <= most) return value;
  snprintf(reason, sizeof reason, "`%.40s` is not a number from 1 to %ld.", text, most);
  finish(2, reason);
}

static inline void choose_ways(char *list) {
  for (int way = 0; way < WAYS; way++) options.skips[way] = 1;
  for (char *name; (name = strsep(&list, ","));) {
    int way = 0;
    while (way < WAYS && strcmp(name, way_names[way])) way++;
    if (way == WAYS) finish(2, "--ways takes any of staged, poc, mpi and symmap, with commas.");
    options.skips[way] = 0;
  }
}

/* Starts the job, reads the options over the defaults `size` and `steps`, and chooses this PE's device. */
static inline void start(int argc, char **argv, const char *name, long size, long most_size, long steps) {
  symmap_init(); /* This starts OpenSHMEM too. */
  MPI_Init(&argc, &argv);
  me = symmap_my_pe(), pes = symmap_n_pes();
  options.name = name, options.size = size, options.steps = steps, options.rounds = 9;
  for (int i = 1; i < argc; i++) {
    const char *option = argv[i];
    if (!strcmp(option, "--watch")) options.watch = 1;
    else if (!strcmp(option, "--raw")) options.raw = 1;
    else if (!strcmp(option, "--size") && ++i < argc) options.size = number(argv[i], most_size);
    else if (!strcmp(option, "--steps") && ++i < argc) options.steps = number(argv[i], 1000000000);
    else if (!strcmp(option, "--rounds") && ++i < argc) options.rounds = number(argv[i], MOST_ROUNDS);
    else if (!strcmp(option, "--ways") && ++i < argc) choose_ways(argv[i]);
    else finish(2, "the options are --size N, --steps N, --rounds N, --ways LIST, --watch and --raw.");
  }

  omp_set_default_device(symmap_node_pe() % omp_get_num_devices());
#pragma omp target map(from : on_gpu)
  on_gpu = IS_GPU_CODE;
#ifdef MPIX_CUDA_AWARE_SUPPORT
  if (on_gpu && !options.skips[MPI] && !MPIX_Query_cuda_support()) {
    if (me == 0) fprintf(stderr, "%s: leaving out mpi: this MPI can't read GPU memory. Use a CUDA-aware one.\n", name);
    options.skips[MPI] = 1;
  }
#endif
}

/* Zeroed host memory. `exposed` takes it from OpenSHMEM, which STAGED needs for the remote side of a call;
 * then the call is collective, with equal sizes. symmap itself maps any memory. */
static inline void *host_memory(size_t count, size_t size, int exposed) {
  void *memory = exposed ? shmem_calloc(count, size) : calloc(count, size);
  if (memory) return memory;
  fprintf(stderr, "%s: no memory for %zu bytes. Lower --size%s.\n", options.name, count * size,
          exposed ? ", or raise SHMEM_SYMMETRIC_SIZE" : "");
  shmem_global_exit(2);
  abort();
}

/* The address of a mapped buffer's device copy. */
static inline void *on_device(void *host) {
  void *device;
#pragma omp target data use_device_ptr(host)
  device = host;
  return device;
}

/* Where the share of `pe` starts, when `count` things are split among the PEs. */
static inline long first_of(int pe, long count) { return count * pe / pes; }

/* Well-mixed bits that depend only on the arguments. */
static inline uint64_t noise(uint64_t stream, uint64_t index) {
  uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15u + stream * 0xd1342543de82ef95u;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
  return bits ^ bits >> 32;
}

static inline int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline void print_time(const char *label, enum way way, double seconds) {
  if (options.raw) printf("time\t%s\t%s\t%s\t%.6g\n", options.name, label, way_names[way], seconds);
  else printf("%s, %-16s %-7s %12.3f us  answer checked\n", options.name, label, way_names[way], seconds * 1e6);
  fflush(stdout);
}

/* The ways take turns, round by round. Each turn starts from `reset`, and `count_wrong` checks its answer.
 * Only `run` is timed, until the last PE is done. Prints each way's median time for one of `operations`. */
static inline void race(const char *label, long operations, void reset(void), void run(enum way),
                        long count_wrong(void)) {
  double seconds[WAYS][MOST_ROUNDS];
  for (int round = 0; round < options.rounds; round++) {
    for (int turn = 0; turn < WAYS; turn++) {
      enum way way = round % 2 ? WAYS - 1 - turn : turn;
      if (options.skips[way]) continue;
      reset();
      symmap_barrier_all(); /* No PE touches a peer's buffer before the peer has filled it. */
      double begin = MPI_Wtime();
      run(way);
      symmap_barrier_all();
      seconds[way][round] = (MPI_Wtime() - begin) / operations;

      long wrong = count_wrong();
      MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
      if (wrong == 0) continue;
      char reason[128];
      snprintf(reason, sizeof reason, "%ld wrong values by way of %s (%s).", wrong, way_names[way], label);
      finish(1, reason);
    }
  }
  for (enum way way = 0; way < WAYS && me == 0; way++) {
    if (options.skips[way]) continue;
    qsort(seconds[way], options.rounds, sizeof(double), by_value);
    print_time(label, way, seconds[way][options.rounds / 2]);
  }
}

#endif
