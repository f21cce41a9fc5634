/* A 2D FFT: each PE transforms its rows, the PEs transpose the matrix, and each transforms its rows again.
 * The result stays transposed. The time is that of one whole transform.
 *
 * --size: the matrix's side, a power of two. --steps: the transforms in a round. */
#include <complex.h>
#include <math.h>

#include "example.h"

/* Products of C's own complex type call a library that GPUs may lack. */
typedef struct {
  double re, im;
} point;

/* Each PE has space for `rows` rows, and sends every PE a square `block`. The last PEs may use only part of it. */
static long n, rows, my_rows, block;
static point *input, *work, *out, *in, *twiddles, *device_out, *device_in;

/* Transforms a row whose elements stand in bit-reversed order. */
static void butterflies(point *row, const point *twiddles, long n) {
  for (long half = 1, stride = n / 2; half < n; half *= 2, stride /= 2) {
    for (long group = 0; group < n; group += 2 * half) {
      for (long k = 0; k < half; k++) {
        point w = twiddles[k * stride], p = row[group + k], q = row[group + half + k];
        point t = {w.re * q.re - w.im * q.im, w.re * q.im + w.im * q.re};
        row[group + k] = (point){p.re + t.re, p.im + t.im};
        row[group + half + k] = (point){p.re - t.re, p.im - t.im};
      }
    }
  }
}

/* Writes the transform of each row of `source` to `work`. A row comes in pieces of `width`, one from each block. */
static void transform_rows(const point *source, long width) {
#pragma omp target teams distribute parallel for
  for (long r = 0; r < my_rows; r++) {
    for (long i = 0, reversed = 0; i < n; i++) {
      work[r * n + reversed] = source[i / width * block + r * width + i % width];
      long bit = n / 2;
      for (; reversed & bit; bit /= 2) reversed ^= bit;
      reversed |= bit;
    }
    butterflies(work + r * n, twiddles, n);
  }
}

/* Leaves our columns at `in + inbox`: a block from each PE. */
static void transpose(enum way way, long inbox) {
#pragma omp target teams distribute parallel for collapse(2)
  for (long column = 0; column < n; column++)
    for (long r = 0; r < my_rows; r++) out[column * rows + r] = work[r * n + column];

  if (way == MPI) {
    MPI_Alltoall(device_out, 2 * block, MPI_DOUBLE, device_in + inbox, 2 * block, MPI_DOUBLE, MPI_COMM_WORLD);
    return;
  }
#pragma omp target update from(out[0 : pes * block]) if (way == STAGED)
  for (int i = 1; i <= pes; i++) {
    int pe = (me + i) % pes;
    long to = inbox + me * block, from = pe * block, bytes = block * sizeof *out;
    if (way == STAGED) shmem_putmem_nbi(in + to, out + from, bytes, pe);
    if (way == POC) shmem_putmem_nbi(device_in + to, device_out + from, bytes, pe);
    if (way == SYMMAP) symmap_putmem_nbi(in + to, out + from, bytes, pe);
  }
  if (way == SYMMAP) symmap_barrier_all();
  else shmem_barrier_all();
#pragma omp target update to(in[inbox : pes * block]) if (way == STAGED)
}

static void run(enum way way) {
  for (long i = 0; i < options.steps; i++) {
    long inbox = i % 2 * pes * block; /* Two inboxes take turns, as a slow PE may still be reading the last. */
    transform_rows(input, n);
    transpose(way, inbox);
    transform_rows(in + inbox, rows);
  }
}

/* The input is a plane wave that fits no frequency, so its spectrum has no zero, and is a geometric sum. */
static const double down = 0.7, across = 1.9;
static double complex spectrum(double angle, long k) {
  return (1 - cexp(I * angle * n)) / (1 - cexp(I * (angle - 2 * M_PI * k / n)));
}

static point turn_by(double angle) { return (point){cos(angle), sin(angle)}; }

static void reset(void) {
  memset(in, 0, 2 * pes * block * sizeof *in);
#pragma omp target update to(in[0 : 2 * pes * block])
}

static long count_wrong(void) {
#pragma omp target update from(work[0 : rows * n])
  long wrong = 0;
  for (long r = 0; r < my_rows; r++) {
    double complex factor = spectrum(across, me * rows + r);
    for (long k = 0; k < n; k++) {
      double complex got = work[r * n + k].re + I * work[r * n + k].im, expected = factor * spectrum(down, k);
      wrong += !(cabs(got - expected) < 1e-6 * (1 + cabs(expected)));
    }
  }
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "fft", 512, 1 << 14, 4);
  n = options.size;
  if (n & (n - 1)) finish(2, "--size must be a power of two.");
  rows = (n + pes - 1) / pes, block = rows * rows, my_rows = fmax(0, fmin(rows, n - me * rows));
  input = host_memory(rows * n, sizeof *input, 0), work = host_memory(rows * n, sizeof *work, 0);
  out = host_memory(pes * block, sizeof *out, 0), in = host_memory(2 * pes * block, sizeof *in, 1);
  twiddles = host_memory(n, sizeof *twiddles, 0);
  for (long i = 0; i < n; i++) twiddles[i] = turn_by(-2 * M_PI * i / n);
  for (long i = 0; i < my_rows * n; i++) input[i] = turn_by(down * (me * rows + i / n) + across * (i % n));
  char label[64];
  snprintf(label, sizeof label, "%ld x %ld", n, n);

#pragma omp target data map(to : input[0 : rows * n], twiddles[0 : n], out[0 : pes * block]) \
    map(alloc : work[0 : rows * n], in[0 : 2 * pes * block])
  {
    device_out = on_device(out), device_in = on_device(in);
    race(label, options.steps, reset, run, count_wrong);
  }
  finish(0, NULL);
}
