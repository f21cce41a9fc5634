/* Preloaded, this fills each block that symmap takes from OpenSHMEM, as if the program had used it before. Each word looks
 * like the start of a first message. */
#include <pshmem.h>
#include <shmem.h>

void *shmem_align(size_t alignment, size_t bytes) {
  uint64_t *block = pshmem_align(alignment, bytes);
  for (size_t i = 0; block && i < bytes / sizeof *block; i++) block[i] = 1 << 16 | 1;
  pshmem_barrier_all();
  return block;
}
