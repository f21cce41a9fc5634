/* A striped matrix product, C = A B. Each PE has a stripe of rows of all three, and fetches the other stripes of B
 * one by one. The time is that of one product.
 *
 * --size: the matrices' side. --steps: the products in a round. */
#include "example.h"

static long n, first, rows, most;
static double *a, *b, *c, *visitor, *device_b, *device_visitor;

static long rows_of(int pe) { return first_of(pe + 1, n) - first_of(pe, n); }

/* Adds the part of the product that needs the stripe of B from `owner`. The first part replaces C. */
static void multiply(const double *stripe, int owner) {
  long begin = first_of(owner, n), count = rows_of(owner);
#pragma omp target teams distribute
  for (long i = 0; i < rows; i++) {
#pragma omp parallel for
    for (long column = 0; column < n; column += 8) { /* Eight columns share each cache line of the stripe. */
      double sums[8] = {0};
      for (long k = 0; k < count; k++)
        for (int j = 0; j < 8; j++) sums[j] += a[i * n + begin + k] * stripe[k * n + column + j];
      for (int j = 0; j < 8; j++) c[i * n + column + j] = sums[j] + (owner == me ? 0 : c[i * n + column + j]);
    }
  }
}

/* B never changes, so a get needs nothing from its owner. */
static void fetch(enum way way, int owner, int reader) {
  long count = rows_of(owner) * n;
  if (way == STAGED) {
    shmem_getmem(visitor, b, count * sizeof *b, owner);
#pragma omp target update to(visitor[0 : count])
  }
  if (way == POC) shmem_getmem(device_visitor, device_b, count * sizeof *b, owner);
  if (way == MPI)
    MPI_Sendrecv(device_b, rows * n, MPI_DOUBLE, reader, 0, device_visitor, count, MPI_DOUBLE, owner, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (way == SYMMAP) symmap_getmem(visitor, b, count * sizeof *b, owner);
}

static void run(enum way way) {
  if (way == STAGED) {
#pragma omp target update from(b[0 : rows * n])
    shmem_barrier_all();
  }
  for (long product = 0; product < options.steps; product++) {
    multiply(b, me);
    for (int i = 1; i < pes; i++) {
      fetch(way, (me + i) % pes, (me + pes - i) % pes);
      multiply(visitor, (me + i) % pes);
    }
  }
}

/* Small whole numbers, so that every sum is exact. */
enum { A, B, X };
static double entry(int matrix, long index) { return 1 + noise(matrix, index) % 9; }

static void reset(void) {
  for (long i = 0; i < rows * n; i++) a[i] = entry(A, first * n + i), b[i] = entry(B, first * n + i), c[i] = 0;
  memset(visitor, 0, most * sizeof *visitor);
#pragma omp target update to(a[0 : rows * n], b[0 : rows * n], c[0 : rows * n], visitor[0 : most])
}

/* Compares C x with A (B x), for a vector x with no zero in it. */
static long count_wrong(void) {
#pragma omp target update from(c[0 : rows * n])
  double *bx = host_memory(n, sizeof *bx, 0);
  for (long k = 0; k < n; k++)
    for (long j = 0; j < n; j++) bx[k] += entry(B, k * n + j) * entry(X, j);
  long wrong = 0;
  for (long i = 0; i < rows; i++) {
    double difference = 0;
    for (long j = 0; j < n; j++) difference += c[i * n + j] * entry(X, j) - a[i * n + j] * bx[j];
    wrong += difference != 0;
  }
  free(bx);
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "matmul", 600, 1 << 15, 1);
  n = options.size;
  if (n < pes || n % 8) finish(2, "--size must be a multiple of 8, and at least the number of PEs.");
  first = first_of(me, n), rows = rows_of(me), most = (n + pes - 1) / pes * n;
  a = host_memory(rows * n, sizeof *a, 0), c = host_memory(rows * n, sizeof *c, 0);
  b = host_memory(most, sizeof *b, 1), visitor = host_memory(most, sizeof *b, 0);
  char label[64];
  snprintf(label, sizeof label, "%ld x %ld", n, n);

  /* `b` is as large as the thickest stripe, because a host address reaches only as far as the local section. */
#pragma omp target data map(alloc : a[0 : rows * n], c[0 : rows * n], b[0 : most], visitor[0 : most])
  {
    device_b = on_device(b), device_visitor = on_device(visitor);
    race(label, options.steps, reset, run, count_wrong);
  }
  finish(0, NULL);
}
