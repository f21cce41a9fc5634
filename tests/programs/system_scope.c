/* Each call that a kernel can make, and nothing else that orders or is atomic. It is only compiled. */
#include <symmap_device.h>

int main(int count, char **arguments) {
  symmap_peers peers;
  symmap_get_peers(&peers);
  uint64_t *words = (uint64_t *)(void *)arguments;
#pragma omp target teams firstprivate(peers) is_device_ptr(words)
  {
    symmap_device_putmem(&peers, words, symmap_device_ptr(&peers, words + 1, count), 8, count);
    symmap_device_fence(&peers);
    symmap_device_getmem(&peers, words, words + 1, 8, count);
    symmap_device_putmem_signal(&peers, words, words + 1, 8, words + 2, 1, count, count);
    words[3] = symmap_device_signal_wait_until(&peers, words + 2, count, 1);
    words[4] = symmap_device_uint64_atomic_fetch_add(&peers, words + 2, 1, count);
  }
}
