/* Prints what OpenMP's mapping rules lead to. With "heap" it starts symmap first. Without symmap in the process, it
 * has data directives only, for GCC's own NVIDIA plugin. All runs must print the same. */
#include <omp.h>
#include <symmap.h>

#include "check.h"

#pragma weak symmap_init
#pragma weak symmap_finalize

#define N 8

static void show(const char *what, const long *values) {
  printf("%s: present %d,", what, omp_target_is_present(values, 0));
  for (int i = 0; i < N; i++) printf(" %ld", values[i]);
  printf("\n");
}

/* Changes the device copy alone. */
static void add_on_device(long *a, long amount) {
  long values[N];
#pragma omp target data use_device_ptr(a)
  {
    CHECK(omp_target_memcpy(values, a, sizeof values, 0, 0, omp_get_initial_device(), 0) == 0);
    for (int i = 0; i < N; i++) values[i] += amount;
    CHECK(omp_target_memcpy(a, values, sizeof values, 0, 0, 0, omp_get_initial_device()) == 0);
  }
}

static void copies_and_counts(void) {
  long *a = counting(N, 0), *b = counting(N, 10), *c = counting(N, 20), *part = a + 2;
#pragma omp target data map(to: a[0:N]) map(tofrom: b[0:N]) map(always, tofrom: c[0:N])
  add_on_device(a, 100), add_on_device(b, 100), add_on_device(c, 100);
  show("to", a), show("tofrom", b), show("always", c);

#pragma omp target data map(from: part[0:2]) map(to: a[0:N])
  add_on_device(a, 100);
  show("two clauses on one buffer", part - 2);

#pragma omp target data map(tofrom: a[0:N], b[0:N])
  {
#pragma omp target enter data map(to: a[0:N])
    add_on_device(a, 1000), add_on_device(b, 1000);
    b[0] = -1;
#pragma omp target data map(always, to: b[0:1])
    add_on_device(b, 1);
  }
  show("entered inside", a), show("always on present data", b);
#pragma omp target exit data map(from: a[0:N])
  show("exited", a);

#pragma omp target enter data map(to: c[0:N])
#pragma omp target enter data map(to: c[0:N])
  add_on_device(c, 5);
#pragma omp target exit data map(from: c[0:N])
  show("one of two exits", c);
#pragma omp target exit data map(from: c[0:N])
  show("both exits", c);
}

struct holder {
  char skipped;
  long first[N], *data, last[N];
};

static void members(void) {
  struct holder s = {0, {1, 2}, counting(N, 30), {3, 4}};
  long *data = s.data, *attached = NULL, **field = &s.data;
#pragma omp target data map(tofrom: s.first, s.data, s.data[0:N]) map(to: s.last)
  {
    add_on_device(s.first, 1), add_on_device(s.data, 2), add_on_device(s.last, 3);
#pragma omp target data use_device_ptr(field, data)
    {
      omp_target_memcpy(&attached, field, sizeof attached, 0, 0, omp_get_initial_device(), 0);
      printf("attached %d\n", attached == data);
    }
  }
  printf("detached %d\n", s.data == data);
  show("first", s.first), show("data", data), show("last", s.last);
#pragma omp target enter data map(to: s.first, s.last)
  add_on_device(s.last, 7);
#pragma omp target exit data map(from: s.first, s.last)
  show("entered members", s.last);
}

#ifdef KERNELS
long global[N];
#pragma omp declare target to(global)

/* These have one right answer, on any device. */
static void kernels(void) {
#pragma omp target map(tofrom: global[0:2])
  global[1] = 42;
#pragma omp target update from(global)
  CHECK(global[1] == 42);
  long sum = 0;
#pragma omp parallel num_threads(2) reduction(+: sum)
  {
    int level = -1, limit = 0;
#pragma omp target map(from: level, limit) thread_limit(3)
    level = omp_get_level(), limit = omp_get_thread_limit();
    CHECK(level == 0 && limit == 3 && omp_get_level() == 1);
#pragma omp target teams distribute parallel for reduction(+: sum)
    for (int i = 0; i < 100; i++) sum += i;
  }
  CHECK(sum == 9900);
}
#endif

int main(int argc, char **argv) {
  int has_heap = argc > 1 && strcmp(argv[1], "heap") == 0;
  if (has_heap) symmap_init();
  CHECK(omp_get_num_devices() == 1);
  copies_and_counts();
  members();
#ifdef KERNELS
  kernels();
#endif
  return has_heap ? symmap_finalize() : 0;
}
