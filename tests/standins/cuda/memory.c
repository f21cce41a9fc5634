/* Device and managed memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { ALIGNMENT = 256 };

/* The arena is sparse, and larger than the device, so that freed addresses rest before reuse. */
static void open_arena(struct device *device) {
  size_t bytes = round_up(2 * device->total + GIB, page_size());
  int file = memfd_create("stand-in device memory", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, (off_t)bytes) != 0) die("can't create device memory: %m");
  device->arena = mmap(NULL, bytes, PROT_NONE, MAP_SHARED, file, 0);
  device->arena_view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (device->arena == MAP_FAILED || device->arena_view == MAP_FAILED)
    die("can't map device memory: %m. Lower STANDIN_CUDA_MEMORY.");
  madvise(device->arena_view, bytes, MADV_DONTDUMP);
  device->arena_file = file;
  device->arena_bytes = bytes;
}

/* Next fit. A gap follows each block, so that its end is no other block's address. */
static bool place(struct device *device, size_t bytes, size_t *offset) {
  CUdeviceptr base = (uintptr_t)device->arena;
  size_t span = round_up(bytes + 1, ALIGNMENT);
  for (int lap = 0; lap < 2; lap++, device->cursor = 0) {
    while (device->cursor + span <= device->arena_bytes) {
      const struct region *other = region_overlapping(base + device->cursor, span);
      if (!other) {
        *offset = device->cursor;
        device->cursor += span;
        return true;
      }
      device->cursor = round_up(other->start - base + other->bytes + 1, ALIGNMENT);
    }
  }
  return false;
}

static void release_device_region(struct region *region) {
  CUdeviceptr start = round_down(region->start, page_size());
  CUdeviceptr end = round_up(region->start + region->bytes, page_size());
  struct device *device = region->context->device;
  device->used -= region->bytes;
  end_export(region);
  remove_region(region);
  /* The pages go back to the system, but for those that a neighbour is on. */
  if (region_overlapping(start, page_size())) start += page_size();
  if (region_overlapping(end - page_size(), page_size())) end -= page_size();
  if (start < end)
    madvise(device->arena_view + (start - (uintptr_t)device->arena), end - start, MADV_REMOVE);
}

void release_region(struct region *region) {
  if (in_arena(region->start))
    release_device_region(region);
  else if (region->import)
    release_import(region);
  else if (region->kind == KIND_ATTACHED || region->kind == KIND_VARIABLE)
    remove_region(region);
  else
    release_host_region(region);
}

bool standin_cuda_charge(ptrdiff_t bytes) {
  DRIVER_LOCKED;
  struct device *device = current_context()->device;
  if (bytes > 0 && (size_t)bytes > available_on(device)) return false;
  device->used += (size_t)bytes;
  return true;
}

CUresult allocate_device_region(int kind, size_t bytes, CUdeviceptr *address) {
  struct device *device = current_context()->device;
  if (!device->arena) open_arena(device);
  size_t offset;
  if (bytes > available_on(device) || !place(device, bytes, &offset))
    return CUDA_ERROR_OUT_OF_MEMORY;
  device->used += bytes;
  *address = (uintptr_t)device->arena + offset;
  struct region *region = add_region(kind, *address, bytes, device->arena_view + offset);
  if (kind == STANDIN_CUDA_DEVICE) region->file = device->arena_file, region->file_offset = offset;
  poison(device->arena_view + offset, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(address && bytes > 0);
  return allocate_device_region(STANDIN_CUDA_DEVICE, bytes, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(address && bytes > 0);
  REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
  return allocate_host_region(STANDIN_CUDA_MANAGED, bytes, address);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  if (!address) return CUDA_SUCCESS;
  struct region *region = region_at(address);
  if (!region || region->start != address ||
      (region->kind != STANDIN_CUDA_DEVICE && region->kind != STANDIN_CUDA_MANAGED))
    return MISUSE(INVALID_VALUE, "%p is not a device or managed block", (void *)address);
  TRY(finish_context(region->context));
  release_region(region);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
  ENTER(NEEDS_CONTEXT);
  struct device *device = current_context()->device;
  if (available) *available = available_on(device);
  if (total) *total = device->total;
  return CUDA_SUCCESS;
}
