/* Offload code that is built into the executable, into a shared library, or into one that is opened later. */
#include <omp.h>
#include <stddef.h>

void map_buffer(long *a, size_t n) {
#pragma omp target enter data map(to : a[0 : n])
}

void unmap_buffer(long *a, size_t n) {
#pragma omp target exit data map(from : a[0 : n])
}

/* Gives 0 where `a` is not present. */
int add_on_device(long *a, size_t n, long amount) {
  if (!omp_target_is_present(a, omp_get_default_device())) return 0;
#pragma omp target teams distribute parallel for
  for (size_t i = 0; i < n; i++) a[i] += amount;
  return 1;
}
