/* Linked into an example with --wrap, this makes every call that carries its data lose them.
 * Flags and signals still arrive, so the example runs to its check. */
#include <symmap.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DOES_NOTHING(name) \
  int __wrap_##name(void) { return 0; }

DOES_NOTHING(shmem_putmem)
DOES_NOTHING(shmem_putmem_nbi)
DOES_NOTHING(shmem_getmem)
DOES_NOTHING(shmem_uint64_atomic_xor)
DOES_NOTHING(symmap_putmem)
DOES_NOTHING(symmap_putmem_nbi)
DOES_NOTHING(symmap_getmem)
DOES_NOTHING(symmap_uint64_atomic_xor)
DOES_NOTHING(symmap_exchange_start)
DOES_NOTHING(symmap_exchange_start_on)
DOES_NOTHING(symmap_impl_exchange_start_on)
DOES_NOTHING(symmap_exchange_wait)
DOES_NOTHING(symmap_update)
DOES_NOTHING(MPI_Startall)
DOES_NOTHING(MPI_Send)
DOES_NOTHING(MPI_Recv)
DOES_NOTHING(MPI_Sendrecv)
DOES_NOTHING(MPI_Alltoall)
DOES_NOTHING(MPI_Isend)
DOES_NOTHING(MPI_Irecv)
DOES_NOTHING(MPI_Waitall)

__typeof__(symmap_putmem_signal) __real_symmap_putmem_signal;
int __wrap_symmap_putmem_signal(void *dest, const void *source, size_t bytes, uint64_t *signal, uint64_t value, int op,
                                int pe) {
  (void)bytes;
  return __real_symmap_putmem_signal(dest, source, 0, signal, value, op, pe);
}

#ifdef __cplusplus
}
#endif
