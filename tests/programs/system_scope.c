/* Each call that a kernel can make, in a function of its own whose PTX shows how it orders. It is only compiled. */
#include <symmap_device.h>

#define WRAPS(name, call) \
  __attribute__((noinline, flatten)) void name(const symmap_peers *peers, uint64_t *words, int pe) { (void)words, (void)pe, call; }

#pragma omp declare target
WRAPS(only_puts, symmap_device_putmem(peers, words, words + 1, 8, pe))
WRAPS(only_sets, symmap_device_putmem_signal(peers, words, words + 1, 8, words + 2, 1, SYMMAP_SIGNAL_SET, pe))
WRAPS(only_adds, symmap_device_putmem_signal(peers, words, words + 1, 8, words + 2, 1, SYMMAP_SIGNAL_ADD, pe))
WRAPS(only_waits, *words = symmap_device_signal_wait_until(peers, words + 2, SYMMAP_CMP_GE, 1))
WRAPS(only_fences, symmap_device_fence(peers))
WRAPS(only_fetches, *words = symmap_device_uint64_atomic_fetch_add(peers, words + 2, 1, pe))
#pragma omp end declare target

int main(int count, char **arguments) {
  symmap_peers peers;
  symmap_get_peers(&peers);
  uint64_t *words = (uint64_t *)(void *)arguments;
#pragma omp target teams firstprivate(peers) is_device_ptr(words)
  {
    only_puts(&peers, words, count), only_sets(&peers, words, count), only_adds(&peers, words, count);
    only_waits(&peers, words, count), only_fences(&peers, words, count), only_fetches(&peers, words, count);
  }
}
