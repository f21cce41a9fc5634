/* What a program built by GCC gets, on the CPU device. */
#include <omp.h>
#include <stdint.h>
#include <symmap.h>

#include "check.h"

static int me, pes, next, previous;

static uint64_t allocations(void) {
  symmap_stats stats;
  CHECK(symmap_get_stats(&stats, sizeof stats) == 0);
  return stats.allocations;
}

/* libgomp would pack the three into one block, and the uneven ones would shift each other. */
static void uneven(void) {
  size_t n = 10 + 1000 * (size_t)me;
  long *a = counting(n, 100 * me), *b = counting(n, 0), *c = counting(n, 0);
#pragma omp target data map(to: a[0:n]) map(tofrom: b[0:n]) map(always, tofrom: c[0:n])
  {
#pragma omp target teams distribute parallel for
    for (size_t i = 0; i < n; i++) a[i] += 7;
    CHECK(a[0] == 100 * me);
    symmap_barrier_all();
    symmap_putmem(b, a, 10 * sizeof *a, next);
#pragma omp target data use_device_ptr(a, c)
    symmap_getmem(c, a, 10 * sizeof *a, next);
    size_t bytes;
    CHECK(symmap_size_on(c, next, &bytes) == 0 && bytes == (10 + 1000 * (size_t)next) * sizeof *c);
    symmap_barrier_all();
  }
  CHECK(counts_up(b, 10, 100 * previous + 7) && counts_up(c, 10, 100 * next + 7));
  CHECK(counts_up(b + 10, n - 10, 10) && !symmap_is_symmetric(b));
}

static void structs(void) {
  struct {
    char unmapped[3], letters[5];
    long count, *data;
  } s = {"", {(char)me}, me, counting(4 + (size_t)me, me)};
  static long wide[4] __attribute__((aligned(4096)));
  wide[3] = me;
#pragma omp target enter data map(to: s.letters, s.count, s.data, s.data[0:4 + me], wide)
  symmap_barrier_all();
  char letter;
  long count, element, last;
  symmap_getmem(&letter, s.letters, 1, next);
  symmap_getmem(&count, &s.count, sizeof count, next);
  symmap_getmem(&element, &s.data[3], sizeof element, next);
  symmap_getmem(&last, &wide[3], sizeof last, next);
  CHECK(letter == next && count == next && element == next + 3 && last == next);
  CHECK((uintptr_t)symmap_ptr(&s.count, me) % sizeof(long) == 0);
  symmap_barrier_all();
#pragma omp target exit data map(release: s.letters, s.count, s.data, s.data[0:4 + me], wide)
  CHECK(!symmap_is_symmetric(&s.count) && !symmap_is_symmetric(s.data));
#pragma omp target data map(tofrom: s.letters, s.count)
  {
    symmap_barrier_all();
    symmap_putmem(&s.count, &last, sizeof last, next);
    symmap_barrier_all();
  }
  CHECK(s.count == me && symmap_get_buffers(SYMMAP_BUFFERS_LIVE, NULL, 0) == 0);
}

static void target_alloc(void) {
  long *block = omp_target_alloc((1 + (size_t)me) * sizeof *block, 0), value = me;
  symmap_putmem(block, &value, sizeof value, next);
  symmap_barrier_all();
#pragma omp target is_device_ptr(block) map(from: value)
  value = *block;
  CHECK(value == previous);
  omp_target_free(block, 0);
}

/* One PE alone does all this, so none of it may be collective. */
static void local(void) {
  uint64_t before = allocations();
  long a[8] = {0}, b[8] = {0}, big[100] = {5};
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  if (me == 0) {
#pragma omp target map(tofrom: a) firstprivate(big)
    a[0] = big[0];
#pragma omp task depend(out: b) shared(b)
    b[0] = 9;
#pragma omp target enter data map(to: a) nowait
#pragma omp target enter data map(to: b) nowait depend(inout: b)
#pragma omp target nowait depend(inout: b)
    a[0] += b[0];
#pragma omp taskwait
    REFUSED(symmap_putmem(b, a, 8, next), SYMMAP_ERROR_NOT_SYMMETRIC, "nowait");
#pragma omp target exit data map(from: a, b)
    CHECK(a[0] == 14);
#pragma omp parallel num_threads(1)
#pragma omp target data map(a)
    REFUSED(symmap_putmem(a, b, 8, next), SYMMAP_ERROR_NOT_SYMMETRIC, "parallel region");
  }
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
  symmap_barrier_all();
  CHECK(allocations() == before);
}

/* The table doesn't hold this mapping, but a put must still send the device's data. */
static void associated(void) {
  long host = -1, inbox = 0;
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
  long *block = omp_target_alloc(sizeof host, 0);
  symmap_scope_end();
  *block = me;
  CHECK(omp_target_associate_ptr(&host, block, sizeof host, 0, 0) == 0);
#pragma omp target data map(from: inbox)
  {
    symmap_putmem(&inbox, &host, sizeof host, next);
    symmap_barrier_all();
  }
  CHECK(inbox == previous && omp_target_disassociate_ptr(&host, 0) == 0);
  omp_target_free(block, 0);
}

static void disagree(void) {
  long *a = counting(4, 0), *b = counting(4, 0);
  int n = me == 0 ? 0 : 4;
  CHECK(a && b);
#pragma omp target enter data map(to: a[0:n], b[0:4])
  symmap_barrier_all();
}

static void no_such_device(void) {
  long a = 0;
#pragma omp target enter data map(to: a) device(5)
  CHECK(a == 1);
}

long *global_pointer;
#pragma omp declare target to(global_pointer)

static void through_global(void) {
  global_pointer = counting(4, 0);
#pragma omp target enter data map(to: global_pointer[0:4])
}

/* The event comes only after the directives, from the thread that meets them. */
static void behind_a_detached_task(void) {
  long a[2] = {0}, addend = 5;
  omp_event_handle_t event;
#pragma omp parallel num_threads(2)
#pragma omp masked
  {
#pragma omp task detach(event) depend(out: a) shared(a)
    a[0] = 1;
#pragma omp target enter data map(to: a) nowait depend(inout: a)
#pragma omp target map(a) firstprivate(addend) nowait depend(inout: a)
    a[0] += addend;
#pragma omp target update from(a[0:1]) nowait depend(inout: a)
#pragma omp target exit data map(release: a) nowait depend(inout: a)
    addend = 0;
    usleep(50 * 1000);
    a[1] = a[0];
    omp_fulfill_event(event);
#pragma omp taskwait
  }
  CHECK(a[0] == 6 && a[1] <= 1 && !omp_target_is_present(a, 0));
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes();
  next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  RUN_CASES(argc, argv, CASE(uneven), CASE(structs), CASE(target_alloc), CASE(local), CASE(associated), CASE(disagree),
            CASE(no_such_device), CASE(through_global), CASE(behind_a_detached_task));
  return symmap_finalize();
}
