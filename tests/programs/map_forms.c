/* Prints what a wide set of map forms do. The output must be the same with and without symmap. */
#include <omp.h>
#include <stdint.h>

#include "check.h"

#ifdef WITH_SYMMAP
#include <symmap.h>
#endif

static int is_printing = 1;

static void show(const char *form, const long *values, size_t count) {
  if (!is_printing) return;
  printf("%s: present %d, host", form, omp_target_is_present(values, 0));
  for (size_t i = 0; i < count; i++) printf(" %ld", values[i]);
  putchar('\n');
}

static void add(long *a, size_t first, size_t count) {
#pragma omp target map(a[first : count])
  for (size_t i = first; i < first + count; i++) a[i] += 100;
}

static void sections(void) {
  long *a = counting(8, 0), grid[3][4] = {{0}};
#pragma omp target data map(a[2 : 4]) map(from : grid[1 : 1][0 : 4])
  {
    add(a, 3, 2);
#pragma omp target map(grid[1 : 1][0 : 4])
    for (int i = 0; i < 4; i++) grid[1][i] = i + 1;
    show("section, inside", a + 2, 4);
#pragma omp target update from(a[3 : 1])
    show("section, updated", a, 8);
  }
  show("section", a, 8), show("rows", grid[0], 12);
}

static void reference_counts(void) {
  long *a = counting(3, 0);
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : a[0 : 3])
  }
  add(a, 0, 3);
#pragma omp target exit data map(from : a[0 : 3])
  show("counted down", a, 3);
#pragma omp target exit data map(always, from : a[0 : 1])
  show("always from", a, 3);
  a[1] = -1;
#pragma omp target map(always, to : a[1 : 1]) map(present, alloc : a[0 : 1])
  a[0] += a[1];
#pragma omp target exit data map(from : a[0 : 3])
  show("last reference", a, 3);
#pragma omp target enter data map(to : a[0 : 3])
#pragma omp target enter data map(present, to : a[0 : 3])
  add(a, 0, 3);
#pragma omp target exit data map(delete : a[0 : 3])
  show("deleted", a, 3);
}

struct inner {
  char tag;
  int count;
  long values[2];
  long *data;
};

struct outer {
  long before;
  struct inner inner;
  struct inner *far;
};

static void structs_and_attachment(void) {
  struct outer s = {1, {'x', 2, {3, 4}, counting(3, 5)}, NULL};
  struct inner far = {'y', 6, {7, 8}, counting(2, 9)};
  s.far = &far;
  struct inner t = s.inner;
#pragma omp target data map(t.count, t.values, t.data, t.data[0 : 3])
  {
#pragma omp target map(t.count, t.values, t.data, t.data[0 : 3])
    t.data[1] += t.values[1] * t.count++, t.values[0] = (uintptr_t)t.values % 8;
  }
  show("members", t.values, 2), show("member pointer", t.data, 3), show("count", &(long){t.count}, 1);
#pragma omp target enter data map(to : s)
#pragma omp target enter data map(to : s.far[0 : 1])
#pragma omp target enter data map(to : s.far->data[0 : 2])
#pragma omp target map(alloc : s)
  s.far->data[0] = s.before + s.far->values[1];
#pragma omp target exit data map(from : s.far->data[0 : 2])
#pragma omp target exit data map(release : s.far[0 : 1])
#pragma omp target exit data map(from : s)
  CHECK(s.far == &far);
  show("two levels", far.data, 2);
}

static long *global_pointer;
#pragma omp declare target
long resident[2] = {1, 2};
#pragma omp end declare target
long linked[2] = {3, 4};
#pragma omp declare target link(linked)

static void globals(void) {
  global_pointer = counting(2, 0);
#pragma omp target data map(resident, global_pointer[0 : 2], linked)
  {
#pragma omp target map(global_pointer[0 : 2], linked)
    resident[0] += 10, linked[1] += 20, global_pointer[1] += 30;
  }
  show("declare target", resident, 2), show("link", linked, 2), show("global pointer", global_pointer, 2);
#pragma omp target update from(resident)
  show("declare target, updated", resident, 2);
}

struct vector {
  size_t n;
  long *data;
};
struct pair {
  struct vector left, right;
};
#pragma omp declare mapper(struct vector v) map(v, v.data[0 : v.n])
#pragma omp declare mapper(struct pair p) map(p.left, p.right)

static void mappers(void) {
  static struct vector list[3];
  static struct pair pair;
  list[0] = (struct vector){2, counting(2, 0)}, list[2] = (struct vector){2, counting(2, 10)};
  pair = (struct pair){{2, counting(2, 20)}, {3, counting(3, 30)}};
  long plain[2] = {0, 0};
#pragma omp target data map(list[0 : 3], plain, pair)
  {
#pragma omp target map(list[0 : 3], plain, pair)
    list[2].data[1] += list[0].data[1], plain[0] = pair.right.data[2], pair.left.data[0]++;
    show("mapper, inside", list[2].data, 2);
  }
  show("mapper", list[2].data, 2), show("between mappers", plain, 2), show("nested mapper", pair.left.data, 2);
}

static void nowait_chains(void) {
  long *a = counting(3, 0);
#pragma omp target enter data map(to : a[0 : 3]) nowait depend(out : a[0])
#pragma omp target map(a[0 : 3]) nowait depend(inout : a[0])
  a[2] *= 7;
#pragma omp target update from(a[2 : 1]) nowait depend(inout : a[0])
#pragma omp taskwait
  show("nowait, updated", a, 3);
  add(a, 0, 1);
#pragma omp target exit data map(from : a[0 : 3]) nowait depend(in : a[0])
#pragma omp taskwait
  show("nowait", a, 3);
}

/* What use_device_ptr gave for `host`: its device copy, itself, null, or something else. */
static void show_translation(const char *form, const long *translated, const long *host, size_t mapped_index) {
  const long *copy = omp_get_mapped_ptr(host + mapped_index, 0);
  long kind = copy && translated + mapped_index == copy ? 1 : translated == host ? 2 : !translated ? 3 : 4;
  show(form, &kind, 1);
}

static void device_pointers(void) {
  long *a = counting(30, 0), *host_a = a, *inside = a + 15, *unmapped = counting(1, 0), *host_unmapped = unmapped;
  long array[2] = {0, 0}, *host_array = array;
  size_t none = 0;
#pragma omp target enter data map(to : a[10 : 20], array)
#pragma omp target data use_device_ptr(inside) use_device_addr(array)
  show_translation("inside a section", inside, host_a + 15, 0), show_translation("address", array, host_array, 0);
#pragma omp target data use_device_ptr(inside, unmapped)
  show_translation("beside an unmapped one", inside, host_a + 15, 0), show_translation("unmapped", unmapped, host_unmapped, 0);
#pragma omp target data use_device_ptr(a)
  show_translation("before its section", a, host_a, 10);
#pragma omp target data use_device_ptr(inside) device(1)
  show_translation("on another device", inside, host_a + 15, 0);
#pragma omp target data map(alloc : inside[0 : none]) use_device_ptr(inside)
  show_translation("with an empty map", inside, host_a + 15, 0);

  /* The construct holds a reference, which a directive inside it can see. */
  add(a, 10, 2);
#pragma omp target data use_device_ptr(inside)
  {
#pragma omp target data use_device_addr(array)
    {
#pragma omp target exit data map(from : host_a[10 : 20])
    }
    show("released inside", host_a + 10, 2);
  }
  show("after the release", a + 10, 2), show("the other buffer", array, 2);
#pragma omp target data use_device_addr(array)
  {
#pragma omp target exit data map(release : host_array[0 : 2]) nowait
#pragma omp taskwait
    show("released by a task", host_array, 2);
  }
  show("after the task", array, 2);
#pragma omp target data use_device_ptr(unmapped)
  {
#pragma omp target enter data map(to : host_unmapped[0 : 1])
  }
  show("mapped inside", unmapped, 1);
}

int main(void) {
#ifdef WITH_SYMMAP
  symmap_init();
  is_printing = symmap_my_pe() == 0;
#endif
  sections(), reference_counts(), structs_and_attachment(), globals(), mappers(), nowait_chains(), device_pointers();
#ifdef WITH_SYMMAP
  symmap_stats stats;
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0 && stats.allocations >= 15);
  symmap_finalize();
#endif
}
