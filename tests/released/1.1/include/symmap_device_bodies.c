/* The bodies of the procedures in symmap_device.f90. Fortran has no way to order or add at a GPU's system scope. */
#include "symmap_device.h"

#pragma omp declare target

void symmap_device_putmem_f(const symmap_peers *peers, void *dest, const void *source, size_t bytes, int pe) {
  symmap_device_putmem(peers, dest, source, bytes, pe);
}

void symmap_device_getmem_f(const symmap_peers *peers, void *dest, const void *source, size_t bytes, int pe) {
  symmap_device_getmem(peers, dest, source, bytes, pe);
}

void symmap_device_putmem_signal_f(const symmap_peers *peers, void *dest, const void *source, size_t bytes,
                                   uint64_t *signal, uint64_t value, int op, int pe) {
  symmap_device_putmem_signal(peers, dest, source, bytes, signal, value, op, pe);
}

void symmap_device_signal_wait_until_f(const symmap_peers *peers, uint64_t *signal, int cmp, uint64_t value,
                                       uint64_t *observed) {
  const uint64_t seen = symmap_device_signal_wait_until(peers, signal, cmp, value);
  if (observed) *observed = seen;
}

void symmap_device_fence_f(const symmap_peers *peers) { symmap_device_fence(peers); }

void symmap_device_uint64_atomic_fetch_add_f(const symmap_peers *peers, uint64_t *dest, uint64_t value, int pe,
                                             uint64_t *old) {
  const uint64_t before = symmap_device_uint64_atomic_fetch_add(peers, dest, value, pe);
  if (old) *old = before;
}

void *symmap_device_ptr_f(const symmap_peers *peers, const void *address, int pe) {
  return symmap_device_ptr(peers, address, pe);
}

#pragma omp end declare target
