/* An OpenMP program whose kernels run from its CPU build. After some sound kernels, it makes the mistake that its argument names. */
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { N = 1000 };

#pragma omp declare target
long scale = 1;
#pragma omp end declare target

static long scaled_sum(long *values) {
  long sum = 0;
  scale = 3;
#pragma omp target update to(scale)
#pragma omp target teams distribute parallel for is_device_ptr(values) nowait
  for (long i = 0; i < N; i++) values[i] = i * scale;
#pragma omp taskwait
#pragma omp target teams distribute parallel for is_device_ptr(values) reduction(+ : sum)
  for (long i = 0; i < N; i++) sum += values[i];
  return sum;
}

static void unequal_captures(long *values, long only_on_the_gpu) {
  (void)only_on_the_gpu;
#pragma omp target is_device_ptr(values)
  {
    values[0] = 0;
#ifdef __NVPTX__
    values[1] = only_on_the_gpu;
#endif
  }
}

static void report_fault(int signal) {
  static const char text[] = "the host can't read device memory\n";
  _exit(write(STDERR_FILENO, text, sizeof text - 1) > 0 ? signal : 1);
}

int main(int argc, char **argv) {
  long *values = omp_target_alloc(N * sizeof *values, 0);
  if (scaled_sum(values) != 3 * N * (N - 1) / 2) return 1;
  puts("the sound kernels ran");
  fflush(stdout);
  if (argc > 1 && strcmp(argv[1], "unequal_captures") == 0) unequal_captures(values, argc);
  if (argc > 1 && strcmp(argv[1], "host_read") == 0) {
    signal(SIGSEGV, report_fault);
    printf("%ld\n", values[0]);
  }
  omp_target_free(values, 0);
  return 0;
}
