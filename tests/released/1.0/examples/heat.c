/* Heat spreads through a periodic cube. Each PE has a slab of planes, and slabs need not be equally thick.
 * The time is that of one step. docs/halo.md explains the exchange.
 *
 * --size: the cube's side. --steps: the time steps. --watch: shows where the heat is as it spreads. */
#include <math.h>

#include "example.h"

enum { BELOW, ABOVE };

static long n, plane, first, planes;
static int below, above;
/* `halos` has four planes: one from below and one from above for even steps, and the same for odd steps. */
static double *field, *halos, *device_field, *device_halos, *serial;
static uint64_t step, *flags, *arrived;

/* The new temperature at (x, y) of the plane `here`. */
static double stencil(const double *under, const double *here, const double *over, long x, long y, long n) {
  long i = y * n + x;
  double along_x = here[x > 0 ? i - 1 : i + n - 1] + here[x < n - 1 ? i + 1 : i - n + 1];
  double along_y = here[y > 0 ? i - n : i + n * (n - 1)] + here[y < n - 1 ? i + n : x];
  return 0.25 * here[i] + 0.125 * (along_x + along_y + under[i] + over[i]);
}

static void relax(double *next, const double *u, const double *halo) {
#pragma omp target teams distribute parallel for collapse(2)
  for (long z = 0; z < planes; z++) {
    for (long y = 0; y < n; y++) {
      const double *here = u + z * plane;
      const double *under = z > 0 ? here - plane : halo + BELOW * plane;
      const double *over = z < planes - 1 ? here + plane : halo + ABOVE * plane;
      for (long x = 0; x < n; x++) next[z * plane + y * n + x] = stencil(under, here, over, x, y, n);
    }
  }
}

static void exchange_with_symmap(double *halo, const double *bottom, const double *top) {
  size_t bytes = plane * sizeof *halo;
  symmap_putmem_signal(halo + ABOVE * plane, bottom, bytes, &arrived[ABOVE], step, SYMMAP_SIGNAL_SET, below);
  symmap_putmem_signal(halo + BELOW * plane, top, bytes, &arrived[BELOW], step, SYMMAP_SIGNAL_SET, above);
  symmap_signal_wait_until(&arrived[BELOW], SYMMAP_CMP_GE, step, NULL);
  symmap_signal_wait_until(&arrived[ABOVE], SYMMAP_CMP_GE, step, NULL);
}

static void exchange_with_openshmem(double *halo, const double *bottom, const double *top) {
  shmem_putmem(halo + ABOVE * plane, bottom, plane * sizeof *halo, below);
  shmem_putmem(halo + BELOW * plane, top, plane * sizeof *halo, above);
  shmem_fence();
  shmem_uint64_p(&flags[ABOVE], step, below);
  shmem_uint64_p(&flags[BELOW], step, above);
  shmem_uint64_wait_until(&flags[BELOW], SHMEM_CMP_GE, step);
  shmem_uint64_wait_until(&flags[ABOVE], SHMEM_CMP_GE, step);
}

static void exchange_staged(double *halo, double *bottom, double *top) {
#pragma omp target update from(bottom[0 : plane], top[0 : plane])
  exchange_with_openshmem(halo, bottom, top);
#pragma omp target update to(halo[0 : 2 * plane])
}

static void exchange_with_mpi(double *halo, const double *bottom, const double *top) {
  MPI_Request requests[4];
  MPI_Irecv(halo + ABOVE * plane, plane, MPI_DOUBLE, above, ABOVE, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(halo + BELOW * plane, plane, MPI_DOUBLE, below, BELOW, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(bottom, plane, MPI_DOUBLE, below, ABOVE, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(top, plane, MPI_DOUBLE, above, BELOW, MPI_COMM_WORLD, &requests[3]);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void exchange(enum way way, double *halo, double *u) {
  if (way == POC || way == MPI) halo = device_halos + (halo - halos), u = device_field + (u - field);
  double *top = u + (planes - 1) * plane;
  if (way == STAGED) exchange_staged(halo, u, top);
  if (way == POC) exchange_with_openshmem(halo, u, top);
  if (way == MPI) exchange_with_mpi(halo, u, top);
  if (way == SYMMAP) exchange_with_symmap(halo, u, top);
}

/* The field before step `t`. Its two halves take turns. */
static double *field_at(long t) { return field + t % 2 * planes * plane; }

static void show(long t) {
  double heat = 0, heats[pes], total = 0, *u = field_at(t);
#pragma omp target teams distribute parallel for reduction(+ : heat)
  for (long i = 0; i < planes * plane; i++) heat += u[i];
  MPI_Gather(&heat, 1, MPI_DOUBLE, heats, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  if (me != 0) return;
  for (int pe = 0; pe < pes; pe++) total += heats[pe];
  printf("step %5ld of %ld, share of the heat:", t, options.steps);
  for (int pe = 0; pe < pes; pe++) printf("  PE %d %5.1f%%", pe, 100 * heats[pe] / total);
  printf("\n"), fflush(stdout);
}

static void run(enum way way) {
  for (long t = 0; t < options.steps; t++) {
    if (options.watch && t % ((options.steps + 9) / 10) == 0) show(t);
    step++;
    double *u = field_at(t), *next = field_at(t + 1), *halo = halos + step % 2 * 2 * plane;
    exchange(way, halo, u);
    relax(next, u, halo);
  }
  if (options.watch) show(options.steps);
}

/* A hot layer at the bottom, and a little noise everywhere, so that any misplaced value shows. */
static double initial(long cell) { return (cell / plane <= n / 8 ? 100 : 0) + noise(0, cell) % 1000 * 1e-3; }

static double *solve_serially(void) {
  double *u = host_memory(n * plane, sizeof *u, 0), *next = host_memory(n * plane, sizeof *u, 0);
  for (long i = 0; i < n * plane; i++) u[i] = initial(i);
  for (long t = 0; t < options.steps; t++) {
    for (long z = 0; z < n; z++) {
      const double *under = u + (z + n - 1) % n * plane, *over = u + (z + 1) % n * plane;
      for (long y = 0; y < n; y++)
        for (long x = 0; x < n; x++) next[z * plane + y * n + x] = stencil(under, u + z * plane, over, x, y, n);
    }
    double *old = u;
    u = next, next = old;
  }
  free(next);
  return u;
}

static void reset(void) {
  for (long i = 0; i < planes * plane; i++) field[i] = initial(first * plane + i);
  memset(halos, 0, 4 * plane * sizeof *halos);
#pragma omp target update to(field[0 : planes * plane], halos[0 : 4 * plane])
}

static long count_wrong(void) {
  if (options.watch && me == 0) printf("comparing every cell with a serial run\n"), fflush(stdout);
  if (!serial) serial = solve_serially();
  double *u = field_at(options.steps);
#pragma omp target update from(u[0 : planes * plane])
  long wrong = 0;
  for (long i = 0; i < planes * plane; i++) wrong += !(fabs(u[i] - serial[first * plane + i]) < 1e-10);
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "heat", 127, 4096, 40);
  n = options.size, plane = n * n;
  if (n < pes) finish(2, "each PE needs a plane. Raise --size, or use fewer PEs.");
  first = first_of(me, n), planes = first_of(me + 1, n) - first;
  below = (me + pes - 1) % pes, above = (me + 1) % pes;
  for (int pe = 0; pe < pes && options.watch && me == 0; pe++)
    printf("PE %d has %ld of the %ld planes\n", pe, first_of(pe + 1, n) - first_of(pe, n), n);
  field = host_memory(2 * planes * plane, sizeof *field, 0), halos = host_memory(4 * plane, sizeof *halos, 1);
  flags = host_memory(2, sizeof *flags, 1);
  char label[64];
  snprintf(label, sizeof label, "%ld x %ld x %ld", n, n, n);

  arrived = symmap_signal_alloc(2);
#pragma omp target data map(alloc : field[0 : 2 * planes * plane], halos[0 : 4 * plane])
  {
    device_field = on_device(field), device_halos = on_device(halos);
    race(label, options.steps, reset, run, count_wrong);
  }
  finish(0, NULL);
}
