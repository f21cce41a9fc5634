/* Preloaded, this is an OpenSHMEM whose block of 12 MiB, which is to be symmap's heap, no neighbour can map. Puts into it stay with the
 * sender until its next quiet. A fence needn't send them, as it orders only the library's own calls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pshmem.h>
#include <shmem.h>
#include <stdarg.h>

#include "check.h"

static char *heap;
static size_t heap_bytes, waiting;
static int hides_mappings;

static struct {
  void *to, *data;
  size_t bytes;
  int pe;
} held[16];

static int is_in_heap(const void *address) { return (size_t)((const char *)address - heap) < heap_bytes; }

void *shmem_align(size_t alignment, size_t bytes) {
  char *block = pshmem_align(alignment, bytes);
  if (bytes == 12 << 20) heap = block, heap_bytes = bytes;
  return block;
}

void *shmem_ptr(const void *address, int pe) {
  if (!is_in_heap(address) || pe == pshmem_my_pe()) return pshmem_ptr(address, pe);
  hides_mappings = 1;
  return NULL;
}

/* There symmap would find the neighbours' heaps by itself. */
int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  if (hides_mappings && strcmp(path, "/proc/self/maps") == 0) return errno = EACCES, -1;
  return ((int (*)(const char *, int, ...))dlsym(RTLD_NEXT, "open64"))(path, flags, mode);
}

void shmem_putmem(void *to, const void *from, size_t bytes, int pe) {
  if (!is_in_heap(to)) return pshmem_putmem(to, from, bytes, pe);
  CHECK(waiting < sizeof held / sizeof *held);
  held[waiting].to = to, held[waiting].bytes = bytes, held[waiting].pe = pe;
  held[waiting++].data = memcpy(malloc(bytes), from, bytes);
  puts("a put is held back");
}

void shmem_quiet(void) {
  for (size_t i = 0; i < waiting; i++) pshmem_putmem(held[i].to, held[i].data, held[i].bytes, held[i].pe), free(held[i].data);
  waiting = 0;
  pshmem_quiet();
}
