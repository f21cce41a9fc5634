/* A signal follows its data, by each way to say so. PE 0 makes no further call until PE 1 has looked. */
#include "arrays.h"

int main(void) {
  symmap_init();
  struct array inbox = counted(SYMMETRIC_MAP, 1, 0);
  uint64_t *signal = symmap_signal_alloc(1);
  symmap_barrier_all();
  for (long way = 1; way <= 3; way++) {
    if (symmap_my_pe() == 0) {
      if (way == 1) symmap_putmem_signal(inbox.name, &way, 8, signal, 1, SYMMAP_SIGNAL_ADD, 1);
      else symmap_putmem(inbox.name, &way, 8, 1);
      if (way == 2) symmap_putmem_signal(NULL, NULL, 0, signal, 1, SYMMAP_SIGNAL_ADD, 1);
      if (way == 3) symmap_fence(), symmap_uint64_atomic_add(signal, 1, 1);
      while (__atomic_load_n(signal, __ATOMIC_ACQUIRE) < (uint64_t)way) usleep(1000);
    } else {
      symmap_signal_wait_until(signal, SYMMAP_CMP_EQ, (uint64_t)way, NULL);
      CHECK(*(long *)fetch(inbox) == way);
      symmap_uint64_atomic_add(signal, 1, 0);
    }
  }
  return symmap_finalize();
}
