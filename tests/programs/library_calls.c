/* How a signal is set on a PE that is reached through OpenSHMEM. */
#include <shmem.h>
#include <pshmem.h>
#include <symmap.h>

#include "check.h"

static int sets;
static uint64_t *signal;

void shmem_ulong_atomic_set(unsigned long *dest, unsigned long value, int pe) {
  sets++;
  pshmem_ulong_atomic_set(dest, value, pe);
}

/* To this PE too: a store need not be atomic with the network's atomics. */
static void by_an_atomic(void) {
  for (int pe = 0; pe < 2; pe++) symmap_putmem_signal(NULL, NULL, 0, signal, 7, SYMMAP_SIGNAL_SET, pe);
  symmap_barrier_all();
  CHECK(*signal == 7 && sets == 2);
}

/* PE 1 stays out of every library until PE 0's call has returned. */
static void without_waiting_for_the_target(void) {
  if (symmap_my_pe() == 0) {
    usleep(200 * 1000);
    symmap_putmem_signal(NULL, NULL, 0, signal, 7, SYMMAP_SIGNAL_SET, 1);
    CHECK(fopen(getenv("SENT"), "w"));
  } else {
    while (access(getenv("SENT"), F_OK) != 0) usleep(1000);
    symmap_signal_wait_until(signal, SYMMAP_CMP_EQ, 7, NULL);
  }
}

int main(int argc, char **argv) {
  symmap_init();
  signal = symmap_signal_alloc(1);
  RUN_CASES(argc, argv, CASE(by_an_atomic), CASE(without_waiting_for_the_target));
  symmap_finalize();
}
