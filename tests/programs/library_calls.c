/* A signal to a PE that is reached through OpenSHMEM is one of that library's atomics, and never a put. */
#include <shmem.h>
#include <pshmem.h>
#include <symmap.h>

#include "check.h"

static int sets;

void shmem_ulong_atomic_set(unsigned long *dest, unsigned long value, int pe) {
  sets++;
  pshmem_ulong_atomic_set(dest, value, pe);
}

int main(void) {
  symmap_init();
  uint64_t *signal = symmap_signal_alloc(1);
  /* To this PE too: a store need not be atomic with the network's atomics. */
  for (int pe = 0; pe < 2; pe++) symmap_putmem_signal(NULL, NULL, 0, signal, 7, SYMMAP_SIGNAL_SET, pe);
  symmap_barrier_all();
  CHECK(*signal == 7 && sets == 2);
  symmap_finalize();
}
