/* Preloaded, this holds symmap's calls of OpenSHMEM to what every library accepts: each remote address lies in a block
   of the symmetric heap, and no length is above 1 GiB. With NO_POINTERS set, `shmem_ptr` gives NULL, as it does in most. */
#include <shmem.h>
#include <pshmem.h>

#include "check.h"

static struct {
  const char *start;
  size_t bytes;
} blocks[16];
static size_t count, most_bytes, tests;

__attribute__((destructor)) static void report(void) {
  if (count > 0) printf("the longest transfer had %zu bytes, and words were %s\n", most_bytes, tests ? "tested" : "not tested");
}

static void *checked(const volatile void *address, size_t bytes) {
  const char *start = (const char *)address;
  size_t i = 0;
  while (i < count && !(start >= blocks[i].start && start + bytes <= blocks[i].start + blocks[i].bytes)) i++;
  CHECK(i < count && bytes <= 1 << 30);
  if (bytes > most_bytes) most_bytes = bytes;
  return (void *)start;
}

void *shmem_align(size_t alignment, size_t bytes) {
  CHECK(count < 16);
  blocks[count].bytes = bytes;
  return (void *)(blocks[count++].start = pshmem_align(alignment, bytes));
}

void *shmem_ptr(const void *address, int pe) { return getenv("NO_POINTERS") ? NULL : pshmem_ptr(checked(address, 1), pe); }

void shmem_putmem(void *to, const void *from, size_t bytes, int pe) { pshmem_putmem(checked(to, bytes), from, bytes, pe); }
void shmem_getmem(void *to, const void *from, size_t bytes, int pe) { pshmem_getmem(to, checked(from, bytes), bytes, pe); }

void shmem_putmem_nbi(void *to, const void *from, size_t bytes, int pe) {
  pshmem_putmem_nbi(checked(to, bytes), from, bytes, pe);
}

void shmem_getmem_nbi(void *to, const void *from, size_t bytes, int pe) {
  pshmem_getmem_nbi(to, checked(from, bytes), bytes, pe);
}

void shmem_uint64_p(uint64_t *word, uint64_t value, int pe) { pshmem_uint64_p(checked(word, 8), value, pe); }

int shmem_long_test(volatile long *word, int comparison, long value) {
  tests++;
  return pshmem_long_test(checked(word, 8), comparison, value);
}

long shmem_long_g(const long *word, int pe) { return pshmem_long_g(checked(word, 8), pe); }

unsigned shmem_uint_atomic_compare_swap(unsigned *word, unsigned expected, unsigned value, int pe) {
  return pshmem_uint_atomic_compare_swap(checked(word, 4), expected, value, pe);
}

#define ATOMIC(type, name) \
  type name(unsigned long *word, unsigned long value, int pe) { return p##name(checked(word, 8), value, pe); }
ATOMIC(void, shmem_ulong_atomic_add)
ATOMIC(void, shmem_ulong_atomic_xor)
ATOMIC(void, shmem_ulong_atomic_set)
ATOMIC(unsigned long, shmem_ulong_atomic_fetch_add)
ATOMIC(unsigned long, shmem_ulong_atomic_swap)

unsigned long shmem_ulong_atomic_compare_swap(unsigned long *word, unsigned long expected, unsigned long value, int pe) {
  return pshmem_ulong_atomic_compare_swap(checked(word, 8), expected, value, pe);
}
