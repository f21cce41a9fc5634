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

/* libomptarget makes the table only for an image that has this, which is part of a GPU's device runtime. */
#pragma omp begin declare target device_type(nohost)
__attribute__((used, visibility("default"))) long __omp_rtl_device_environment[16];
#pragma omp end declare target
