/* The symmetric heap. Each block is device memory to the stand-in driver: at this PE's address,
 * and at one more for each peer that isn't across the network. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "library.h"

enum { MIN_ALIGNMENT = 512 };

/* The library's own share of the heap. The real figure depends on its team settings. */
#define OWN_SHARE (256 * MIB)

struct block {
  struct block *next; /* by rising offset */
  size_t offset, bytes;
};

struct mapping {
  struct mapping *next; /* by falling offset */
  size_t offset, bytes;
};

static struct {
  bool grows;
  size_t granule;
  size_t backed;   /* taken from the GPU so far */
  size_t limit;    /* of `backed` */
  size_t reserved; /* length of each PE's addresses */
  char *addresses[MAX_PES], *views[MAX_PES];
  struct block *blocks;
  struct mapping *mappings;
} heap;

/* Each growth is one mapping of the driver's, so a seam lies where it begins. */
static void add_mapping(size_t bytes) {
  DRIVER_LOCKED;
  struct mapping *mapping = allocate(sizeof *mapping);
  *mapping = (struct mapping){heap.mappings, heap.backed, bytes};
  heap.mappings = mapping;
  heap.backed += bytes;
}

static struct extent mapping_at(CUdeviceptr address) {
  int pe = 0;
  while (address - (uintptr_t)heap.addresses[pe] >= heap.reserved) pe++;
  CUdeviceptr base = (uintptr_t)heap.addresses[pe];
  const struct mapping *mapping = heap.mappings;
  while (base + mapping->offset > address) mapping = mapping->next;
  return (struct extent){base + mapping->offset, mapping->bytes};
}

bool open_heap(CUdevice device) {
  int has_vmm;
  if (cuDeviceGetAttribute(&has_vmm, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT, device))
    return false;
  heap.grows = options.vmm && has_vmm;
  if (heap.grows && options.libfabric) return false;
  heap.granule = options.granule;
  if (heap.granule < 2 * MIB || heap.granule & (heap.granule - 1))
    FATAL("NVSHMEM_CUMEM_GRANULARITY must be a power of two, and at least 2 MiB");
  size_t first = round_up(OWN_SHARE + (heap.grows ? 0 : options.symmetric_size), heap.granule);
  heap.limit = round_up(options.most_memory, heap.granule);
  if (cuMemGetInfo_v2(NULL, &heap.reserved) || !standin_cuda_charge((ptrdiff_t)first)) return false;
  add_mapping(first);
  if (heap.reserved > MAX_HEAP) FATAL("a GPU of more than %zu GiB is not modelled", MAX_HEAP / GIB);
  for (int pe = 0; pe < job.pes; pe++) {
    heap.addresses[pe] = map_heap_of(pe, heap.reserved, PROT_NONE);
    heap.views[pe] = map_heap_of(pe, heap.reserved, PROT_READ | PROT_WRITE);
  }
  return true;
}

bool heap_grows(void) { return heap.grows; }

static void drop(struct block **link) {
  struct block *block = *link;
  for (int pe = 0; pe < job.pes; pe++)
    standin_cuda_detach((uintptr_t)heap.addresses[pe] + block->offset);
  *link = block->next;
  free(block);
}

void close_heap(void) {
  while (heap.blocks) drop(&heap.blocks);
  for (struct mapping *mapping; (mapping = heap.mappings); free(mapping))
    heap.mappings = mapping->next;
  for (int pe = 0; pe < job.pes; pe++) {
    munmap(heap.addresses[pe], heap.reserved);
    munmap(heap.views[pe], heap.reserved);
  }
  standin_cuda_charge(-(ptrdiff_t)heap.backed);
  memset(&heap, 0, sizeof heap);
}

static size_t offset_of(const void *address) {
  return (uintptr_t)address - (uintptr_t)heap.addresses[job.pe];
}

bool in_heap(const void *address) { return offset_of(address) < heap.reserved; }

char *remote_view(const char *function, const void *address, size_t bytes, int pe) {
  require_pe(function, pe);
  size_t offset = offset_of(address);
  for (const struct block *block = heap.blocks; block; block = block->next) {
    size_t inside = offset - block->offset;
    if (inside < block->bytes && bytes <= block->bytes - inside) return heap.views[pe] + offset;
  }
  FATAL("%s: the %zu bytes at %p don't lie in one symmetric block", function, bytes, address);
}

/* First fit. Returns the link to put the block at, or NULL. */
static struct block **find_room(size_t bytes, size_t alignment, size_t *offset) {
  *offset = round_up(OWN_SHARE, alignment);
  for (struct block **link = &heap.blocks;; link = &(*link)->next) {
    size_t end = *link ? (*link)->offset : heap.backed;
    if (*offset <= end && bytes <= end - *offset) return link;
    if (!*link) return NULL;
    *offset = round_up((*link)->offset + (*link)->bytes, alignment);
  }
}

/* Grows by the whole request, whatever is free at the end. When the real heap can't, it unmaps
 * itself, and the barrier that ends the allocation then runs on it. */
static void grow(const char *function, size_t bytes) {
  size_t more = bytes < heap.limit ? round_up(bytes, heap.granule) : heap.limit;
  if (heap.backed + more >= heap.limit)
    FATAL("%s: %zu more bytes pass NVSHMEM_MAX_MEMORY_PER_GPU", function, bytes);
  if (!standin_cuda_charge((ptrdiff_t)more))
    FATAL("%s: the GPU has no room for %zu more bytes", function, more);
  add_mapping(more);
}

/* A fixed heap is a plain allocation, which its own PE can export. */
static void attach(int pe, size_t offset, size_t bytes) {
  standin_cuda_attach((struct attachment){.address = (uintptr_t)heap.addresses[pe] + offset,
                                          .bytes = bytes,
                                          .view = heap.views[pe] + offset,
                                          .allocation_at = heap.grows ? mapping_at : NULL,
                                          .file = heap.grows || pe != job.pe ? -1 : session_file(),
                                          .file_offset = heap_offset_of(pe) + offset,
                                          .is_on_another_gpu = job.gpus[pe] != job.gpus[job.pe]});
}

static void *allocate_block(const char *function, size_t alignment, size_t bytes) {
  if (bytes == 0) return NULL;
  complete(BY_HOST);
  agree(function, "the size", bytes);
  agree(function, "the alignment", alignment);
  size_t unit = alignment > MIN_ALIGNMENT ? alignment : MIN_ALIGNMENT, offset;
  struct block **link = injected("malloc") ? NULL : find_room(bytes, unit, &offset);
  if (!link && heap.grows && !injected("malloc")) {
    grow(function, bytes > SIZE_MAX - alignment ? SIZE_MAX : bytes + alignment);
    link = find_room(bytes, unit, &offset);
  }
  if (link) {
    struct block *block = allocate(sizeof *block);
    *block = (struct block){*link, offset, bytes};
    *link = block;
    poison(heap.views[job.pe] + offset, bytes);
    for (int pe = 0; pe < job.pes; pe++)
      if (!across_network(pe)) attach(pe, offset, bytes);
  }
  gather(function, 0);
  return link ? heap.addresses[job.pe] + offset : NULL;
}

void *nvshmem_malloc(size_t bytes) {
  ENTER;
  return allocate_block(__func__, 0, bytes);
}

void *nvshmem_align(size_t alignment, size_t bytes) {
  ENTER;
  if (alignment < sizeof(void *) || alignment & (alignment - 1))
    FATAL("%s: %zu is no power of two, or less than a pointer", __func__, alignment);
  if (alignment > page_size()) FATAL("%s: alignment beyond a page is not modelled", __func__);
  return allocate_block(__func__, alignment, bytes);
}

void nvshmem_free(void *address) {
  ENTER;
  if (!address) return;
  struct block **link = &heap.blocks;
  while (*link && (*link)->offset != offset_of(address)) link = &(*link)->next;
  if (!*link) FATAL("%s: %p is not the start of a symmetric block", __func__, address);
  complete(BY_HOST);
  agree(__func__, "the block's offset", (*link)->offset);
  drop(link);
}

void *nvshmem_ptr(const void *address, int pe) {
  if (!in_heap(address)) return NULL;
  require_pe(__func__, pe);
  return across_network(pe) ? NULL : heap.addresses[pe] + offset_of(address);
}
