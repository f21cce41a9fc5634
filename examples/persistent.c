/* Heat spreads through a square plate, of which each PE has a strip. One kernel runs all the time steps, and swaps the strips'
 * edges itself. Its MPI version returns to the host after each step. docs/kernels.md explains it. The time is that of one step.
 *
 * --size: the plate's side. --steps: the time steps. */
#include <math.h>
#include <symmap_device.h>

#include "example.h"

/* A strip has `rows` rows of `n` cells, within a frame of ghosts. The field has two such halves, which take turns. */
static long n, rows, width, half;
static double *field, *serial;
/* Each is MPI_PROC_NULL, which is negative, at a wall. */
static int up, down;

static long rows_of(int pe) { return first_of(pe + 1, n) - first_of(pe, n); }

static void relax_row(double *next, const double *u, long width) {
  for (long x = 1; x < width - 1; x++) next[x] = 0.5 * u[x] + 0.125 * (u[x - 1] + u[x + 1] + u[x - width] + u[x + width]);
}

/* ---- With symmap ---- */

/* How many edges have ever come from above and from below, and how many steps there were before this run. */
static uint64_t *arrived, earlier;

/* It is one team, so that all of its threads are sure to run at the same time. */
static void run_in_one_kernel(double *u, long steps) {
  long last = rows * width, below_theirs = up < 0 ? 0 : (rows_of(up) + 1) * width;
  size_t bytes = width * sizeof *u;
  symmap_peers peers;
  symmap_get_peers(&peers);
#pragma omp target parallel firstprivate(peers) is_device_ptr(arrived)
  for (long t = 0; t < steps; t++) {
    double *now = u + t % 2 * half, *next = u + (t + 1) % 2 * half;
#pragma omp for
    for (long y = 1; y <= rows; y++) relax_row(next + y * width, now + y * width, width);
#pragma omp single
    {
      uint64_t step = earlier + t + 1;
      if (up >= 0) symmap_device_putmem_signal(&peers, next + below_theirs, next + width, bytes, arrived + 1, step, SYMMAP_SIGNAL_SET, up);
      if (down >= 0) symmap_device_putmem_signal(&peers, next, next + last, bytes, arrived, step, SYMMAP_SIGNAL_SET, down);
      if (up >= 0) symmap_device_signal_wait_until(&peers, arrived, SYMMAP_CMP_GE, step);
      if (down >= 0) symmap_device_signal_wait_until(&peers, arrived + 1, SYMMAP_CMP_GE, step);
    }
  }
  earlier += steps;
}

/* ---- With MPI, on device addresses or staged through the host ---- */

static void run_step_by_step(double *u, long steps, int is_staged) {
  double *for_mpi = is_staged ? u : on_device(u);
  long last = rows * width;
  for (long t = 0; t < steps; t++) {
    double *now = u + t % 2 * half, *next = u + (t + 1) % 2 * half, *edges = for_mpi + (next - u);
#pragma omp target teams distribute parallel for
    for (long y = 1; y <= rows; y++) relax_row(next + y * width, now + y * width, width);
#pragma omp target update if (is_staged && up >= 0) from(next[width : width])
#pragma omp target update if (is_staged && down >= 0) from(next[last : width])
    MPI_Request requests[4];
    MPI_Irecv(edges, width, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(edges + last + width, width, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(edges + width, width, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(edges + last, width, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
#pragma omp target update if (is_staged && up >= 0) to(next[0 : width])
#pragma omp target update if (is_staged && down >= 0) to(next[last + width : width])
  }
}

/* ---- The check ---- */

static void run(enum way way) {
  if (way == SYMMAP) run_in_one_kernel(field, options.steps);
  else run_step_by_step(field, options.steps, way == STAGED);
}

/* Fills `count` rows, the first of which is row `first` of the whole plate with its cold frame. */
static void fill(double *u, long first, long count) {
  for (long y = first; y < first + count; y++)
    for (long x = 0; x < width; x++) *u++ = y % (n + 1) && x % (n + 1) ? noise(0, y * width + x) % 1000 * 1e-3 : 0;
}

static void reset(void) {
  memset(field, 0, 2 * half * sizeof *field);
  fill(field, first_of(me, n), rows + 2);
#pragma omp target update to(field[0 : 2 * half])
}

static double *solve_serially(void) {
  double *u = host_memory(width * width, sizeof *u, 0), *next = host_memory(width * width, sizeof *u, 0);
  fill(u, 0, width);
  for (long t = 0; t < options.steps; t++) {
    for (long y = 1; y <= n; y++) relax_row(next + y * width, u + y * width, width);
    double *old = u;
    u = next, next = old;
  }
  free(next);
  return u;
}

static long count_wrong(void) {
  if (!serial) serial = solve_serially();
  double *u = field + options.steps % 2 * half, *expected = serial + first_of(me, n) * width;
#pragma omp target update from(u[0 : half])
  long wrong = 0;
  for (long i = width; i < (rows + 1) * width; i++) wrong += !(fabs(u[i] - expected[i]) < 1e-12);
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "persistent", 2048, 32768, 20);
  n = options.size, width = n + 2, options.skips[POC] = 1;
  if (n < pes) finish(2, "each PE needs a row. Raise --size, or use fewer PEs.");
  rows = rows_of(me), half = ((n + pes - 1) / pes + 2) * width;
  up = me > 0 ? me - 1 : MPI_PROC_NULL, down = me < pes - 1 ? me + 1 : MPI_PROC_NULL;
  field = host_memory(2 * half, sizeof *field, 0), arrived = symmap_device_signal_alloc(2);
  int is_far = (up >= 0 && !symmap_ptr(arrived, up)) || (down >= 0 && !symmap_ptr(arrived, down));
  symmap_allreduce(&is_far, &is_far, 1, SYMMAP_TYPE_INT32, SYMMAP_OP_MAX);
  if (is_far) finish(2, "a kernel can't reach its neighbour. Run it on one node, whose GPUs have peer access.");
  char label[64];
  snprintf(label, sizeof label, "%ld x %ld", n, n);

#pragma omp target data map(alloc : field[0 : 2 * half])
  race(label, options.steps, reset, run, count_wrong);
  symmap_free(arrived);
  finish(0, NULL);
}
