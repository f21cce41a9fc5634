/* An exchange of 8 B inside a kernel: against a bare store and flag on the same addresses, and against a launch and an
 * MPI_Sendrecv for each step, on the faster of MPI's two routes. Each step writes what it sends, and checks what it gets. */
#include <omp.h>
#include <symmap_device.h>

#include "measure.h"
#include "peers/pipes.h"

static struct pipes ob1, ucx;
static symmap_peers peers;
/* The peer may be a step ahead, so the inbox has two words, which take turns. */
static uint64_t *inbox, *flag, steps;
static int other;

static void by_symmap(long count) {
  long wrong = 0;
#pragma omp target firstprivate(peers) is_device_ptr(inbox, flag) map(wrong)
  for (uint64_t step = steps + 1; step <= steps + count; step++) {
    symmap_device_putmem_signal(&peers, inbox + step % 2, &step, sizeof step, flag, step, SYMMAP_SIGNAL_SET, other);
    symmap_device_signal_wait_until(&peers, flag, SYMMAP_CMP_GE, step);
    wrong += inbox[step % 2] != step;
  }
  steps += count;
  demand(wrong == 0, "a word is wrong");
}

static void bare(long count, int pauses) {
  uint64_t *their_inbox = symmap_ptr(inbox, other), *their_flag = symmap_ptr(flag, other);
  long wrong = 0;
  for (uint64_t step = steps + 1, last = steps + count; step <= last; step++) {
    their_inbox[step % 2] = step;
    __atomic_store_n(their_flag, step, __ATOMIC_RELEASE);
    while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) < step)
      if (pauses) __asm__ __volatile__(SYMMAP_IMPL_PAUSE);
    wrong += inbox[step % 2] != step;
  }
  steps += count;
  demand(wrong == 0, "a word is wrong");
}

static void bare_spinning(long count) { bare(count, 0); }
static void bare_pausing(long count) { bare(count, 1); }
static double by_ob1(long count) { return ask(ob1, LAUNCH, 8, count); }
static double by_ucx(long count) { return ask(ucx, LAUNCH, 8, count); }
static void line_up(void) { symmap_barrier_all(); }
static double least(const struct way *two) { return two[two[1].seconds < two[0].seconds].seconds; }

int main(void) {
  symmap_init();
  int me = symmap_my_pe();
  other = 1 - me, inbox = omp_target_alloc(2 * sizeof *inbox, 0), flag = symmap_device_signal_alloc(1);
  symmap_get_peers(&peers);
  ob1 = open_pipes("ob1", me, 1), ucx = open_pipes("ucx", me, 1);
  struct way ways[] = {{.run = bare_spinning}, {.run = bare_pausing}, {.run = by_symmap}, {.timed = by_ob1}, {.timed = by_ucx}};
  race(ways, 5, 20000, line_up);
  if (me == 0) {
    report_cost("8 B inside a kernel: time over a bare store and flag", ways[2].seconds, least(ways), 1.3);
    report_gain("8 B inside a kernel: faster than a launch and MPI_Sendrecv", ways[2].seconds, least(ways + 3), 5);
  }
  symmap_finalize();
}
