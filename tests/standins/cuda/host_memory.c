/* Memory that the CPU reaches too: page-locked and managed blocks, and registered ranges. Nothing
 * is really locked, as the real driver's locking doesn't count against RLIMIT_MEMLOCK either. */
#include <sys/mman.h>

#include "driver.h"

/* The real driver packs small blocks into shared pages, so those are not page-aligned here. */
enum { SMALL_BLOCK = 1 << 20, SMALL_OFFSET = 512 };

static char *map_pages(size_t bytes, int protection) {
  void *pages = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

static void unmap_region(struct region *region) {
  size_t offset = region->start % page_size();
  munmap((void *)(region->start - offset), offset + region->bytes);
  remove_region(region);
}

CUresult allocate_host_region(int kind, size_t bytes, CUdeviceptr *address) {
  size_t offset = bytes < SMALL_BLOCK ? SMALL_OFFSET : 0;
  char *pages = map_pages(offset + bytes, PROT_READ | PROT_WRITE);
  if (!pages) return CUDA_ERROR_OUT_OF_MEMORY;
  poison(pages + offset, bytes);
  *address = (uintptr_t)pages + offset;
  add_region(kind, *address, bytes, pages + offset);
  return CUDA_SUCCESS;
}

void release_host_region(struct region *region) {
  if (region->alias) unmap_region(region->alias);
  if (region->kind == STANDIN_CUDA_REGISTERED)
    remove_region(region);
  else
    unmap_region(region);
}

static CUresult allocate_pinned(void **block, size_t bytes) {
  REQUIRE(block);
  CUdeviceptr address = 0;
  if (bytes) TRY(allocate_host_region(STANDIN_CUDA_PINNED, bytes, &address));
  *block = (void *)address;
  return CUDA_SUCCESS;
}

static CUresult release(struct region *region, int kind, void *start) {
  if (!region || region->kind != kind || region->start != (uintptr_t)start)
    return MISUSE(INVALID_VALUE, "%p is not the start of a range that this call releases", start);
  TRY(finish_context(region->context));
  release_host_region(region);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **block, size_t bytes, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(flags <= 7);
  return allocate_pinned(block, bytes);
}

CUresult cuMemAllocHost_v2(void **block, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  return allocate_pinned(block, bytes);
}

CUresult cuMemFreeHost(void *block) {
  ENTER(NEEDS_CONTEXT);
  return block ? release(region_at((uintptr_t)block), STANDIN_CUDA_PINNED, block) : CUDA_SUCCESS;
}

/* Faults the pages in, as locking them would. Before Linux 5.14, protection goes unchecked. */
static bool lockable(void *start, size_t bytes, bool read_only) {
  enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };
  int advice = read_only ? POPULATE_READ : POPULATE_WRITE;
  size_t offset = (uintptr_t)start % page_size();
  if (!pages_mapped(start, bytes)) return false;
  return madvise(NULL, 0, advice) != 0 ||
         madvise((char *)start - offset, offset + bytes, advice) == 0;
}

/* Overlap is judged by the byte: ranges may share a page. */
CUresult cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(start && bytes > 0 && flags <= 15);
  if (flags & CU_MEMHOSTREGISTER_IOMEMORY)
    return MISUSE(NOT_SUPPORTED, "I/O memory is not modelled");
  const struct region *other = region_overlapping((uintptr_t)start, bytes);
  if (other && other->kind == STANDIN_CUDA_REGISTERED)
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  if (other || !lockable(start, bytes, flags & CU_MEMHOSTREGISTER_READ_ONLY))
    return CUDA_ERROR_INVALID_VALUE;

  size_t offset = (uintptr_t)start % page_size();
  char *alias = NULL;
  if (model.alias_registered && !(alias = map_pages(offset + bytes, PROT_NONE)))
    return CUDA_ERROR_OUT_OF_MEMORY;
  struct region *region = add_region(STANDIN_CUDA_REGISTERED, (uintptr_t)start, bytes, start);
  if (alias) region->alias = add_region(KIND_ALIAS, (uintptr_t)alias + offset, bytes, start);
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start) {
  ENTER(NEEDS_CONTEXT);
  struct region *region = region_at((uintptr_t)start);
  if (!region) return MISUSE(HOST_MEMORY_NOT_REGISTERED, "%p is not registered", start);
  return release(region, STANDIN_CUDA_REGISTERED, start);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(address && flags == 0);
  const struct region *region = region_at((uintptr_t)host);
  if (!region || !is_host_memory(region) || device_only(region)) return CUDA_ERROR_INVALID_VALUE;
  *address = device_address(region, (uintptr_t)host);
  return CUDA_SUCCESS;
}
