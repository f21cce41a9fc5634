/* OpenMP kernels for the Rust driver beside this file. They map nothing: they find its buffers present. */
#include <stddef.h>

void scale(double *x, size_t n, double factor) {
#pragma omp target teams distribute parallel for map(present, alloc : x[0 : n])
  for (size_t i = 0; i < n; i++) x[i] *= factor;
}

void add(double *sum, const double *x, size_t n) {
#pragma omp target teams distribute parallel for map(present, alloc : sum[0 : n], x[0 : n])
  for (size_t i = 0; i < n; i++) sum[i] += x[i];
}
