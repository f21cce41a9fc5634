/* A library of kernels, with a global and a function that is called through a pointer. */
long global;
#pragma omp declare target enter(global)

long twice(long value) { return 2 * value; }
#pragma omp declare target enter(twice) indirect

long set_on_device(long value) {
#pragma omp target map(value)
  value = global = twice(value);
  return value;
}
