/* A kernel for rust_api.rs. It waits for its host, and then puts a word to `pe`, with a signal. */
#include <symmap_device.h>

void pass_on(symmap_peers peers, uint64_t *dest, size_t bytes, uint64_t *signals, int pe) {
#pragma omp target firstprivate(peers) is_device_ptr(dest, signals)
  {
    uint64_t word = symmap_device_signal_wait_until(&peers, signals, SYMMAP_CMP_NE, 0);
    symmap_device_putmem_signal(&peers, dest, &word, bytes, signals + 1, 1, SYMMAP_SIGNAL_ADD, pe);
  }
}
