/* The table of address ranges that the driver knows, and the queries on it. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

static void *tree;
static struct region *newest;
static size_t live[KINDS];

/* Ranges that overlap compare equal, which makes the tree an interval map. */
static int compare(const void *left, const void *right) {
  const struct region *a = left, *b = right;
  if (a->start < b->start) return b->start - a->start >= a->bytes ? -1 : 0;
  return a->start - b->start >= b->bytes;
}

struct region *region_overlapping(CUdeviceptr start, size_t bytes) {
  struct region **found = tfind(&(struct region){.start = start, .bytes = bytes}, &tree, compare);
  return found ? *found : NULL;
}

struct region *region_at(CUdeviceptr address) { return region_overlapping(address, 1); }

struct region *add_region(int kind, CUdeviceptr start, size_t bytes, void *view) {
  static uint64_t last_id;
  if (region_overlapping(start, bytes))
    die("%s: host memory at %p was unmapped while it was registered", current_call, (void *)start);
  struct region *region = allocate(sizeof *region);
  CUcontext context = kind == STANDIN_CUDA_MAPPED ? NULL : current_context();
  struct device *device = context ? context->device : NULL;
  *region = (struct region){start, bytes, kind, view, context, device, ++last_id, .next = newest,
                            .file = -1};
  if (!tsearch(region, &tree, compare)) die("out of host memory");
  if (newest) newest->previous = region;
  live[kind]++;
  return newest = region;
}

void remove_region(struct region *region) {
  tdelete(region, &tree, compare);
  *(region->previous ? &region->previous->next : &newest) = region->next;
  if (region->next) region->next->previous = region->previous;
  live[region->kind]--;
  if (region->sink) munmap(region->sink, region->bytes);
  free(region);
}

void make_peer_memory(struct region *region) {
  if (!model.drops_peer_writes) return;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  region->sink = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (region->sink == MAP_FAILED) die("out of host memory");
}

struct region *newest_region(void) { return newest; }

struct region *any_region_of(CUcontext context) {
  struct region *region = newest;
  while (region && (region->context != context || region->kind == KIND_ALIAS))
    region = region->next;
  return region;
}

bool device_only(const struct region *region) { return region->view != (char *)region->start; }

bool is_host_memory(const struct region *region) {
  return region->kind == STANDIN_CUDA_PINNED || region->kind == STANDIN_CUDA_REGISTERED ||
         region->kind == KIND_ALIAS;
}

CUdeviceptr device_address(const struct region *region, CUdeviceptr address) {
  bool aliased = region->kind == STANDIN_CUDA_REGISTERED && region->alias;
  return aliased ? region->alias->start + (address - region->start) : address;
}

struct extent extent_of(const struct region *region, CUdeviceptr address) {
  return region->allocation_at ? region->allocation_at(address)
                               : (struct extent){region->start, region->bytes};
}

char *view_within(const struct region *region, CUdeviceptr address, size_t bytes,
                  const struct device *device, enum access access) {
  char *view = (region->sink && access == WRITES ? region->sink : region->view) + (address - region->start);
  for (;;) {
    bool is_mapping = region->kind == STANDIN_CUDA_MAPPED;
    unsigned allowed = access == WRITES ? region->writers : region->readers;
    if ((is_mapping || region->import) && !(allowed & (device ? 1u << device->ordinal : ~0u))) return NULL;
    CUdeviceptr end = region->start + region->bytes;
    if (bytes <= end - address) return view;
    region = is_mapping ? region_at(end) : NULL;
    /* Views adjoin only within one reservation. */
    if (!region || region->view != view + (end - address)) return NULL;
  }
}

char *kernel_view(CUcontext context, CUdeviceptr address, size_t bytes) {
  const struct region *region = region_at(address);
  if (!region || device_address(region, address) != address) return NULL;
  if (context && region->kind == STANDIN_CUDA_DEVICE && region->device != context->device &&
      !(context->peers & 1u << region->device->ordinal))
    return NULL;
  return view_within(region, address, bytes, context ? context->device : NULL,
                     context ? WRITES : READS);
}

size_t standin_cuda_live(enum standin_cuda_kind kind) {
  DRIVER_LOCKED;
  return kind <= STANDIN_CUDA_IMPORTED ? live[kind] : 0;
}

void *standin_cuda_view(uint64_t address, size_t bytes) {
  DRIVER_LOCKED;
  return kernel_view(running_context, address, bytes);
}

void standin_cuda_attach(struct attachment given) {
  DRIVER_LOCKED;
  struct region *region = add_region(KIND_ATTACHED, given.address, given.bytes, given.view);
  region->allocation_at = given.allocation_at;
  region->file = given.file;
  region->file_offset = given.file_offset;
  if (given.is_on_another_gpu) make_peer_memory(region);
}

void standin_cuda_detach(CUdeviceptr address) {
  DRIVER_LOCKED;
  struct region *region = region_at(address);
  if (region) end_export(region), remove_region(region);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  const struct region *region = region_at(address);
  if (!region || device_address(region, address) != address) return CUDA_ERROR_NOT_FOUND;
  if (start) *start = extent_of(region, address).start;
  if (bytes) *bytes = extent_of(region, address).bytes;
  return CUDA_SUCCESS;
}

static CUresult store_32(void *data, int32_t value) {
  memcpy(data, &value, sizeof value);
  return CUDA_SUCCESS;
}

static CUresult store_64(void *data, uint64_t value) {
  memcpy(data, &value, sizeof value);
  return CUDA_SUCCESS;
}

/* Where the host address of `address` would be, or 0 for device memory. */
static uint64_t host_address(const struct region *region, CUdeviceptr address) {
  if (device_only(region) && region->kind != KIND_ALIAS) return 0;
  return (uintptr_t)region->view + (address - region->start);
}

/* With no region, stores what stands for an unknown address. */
static CUresult store_attribute(void *data, int attribute, const struct region *region,
                                CUdeviceptr address) {
  REQUIRE(data);
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return store_64(data, region ? (uintptr_t)region->context : 0);
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    if (!region) return store_32(data, 0);
    return store_32(data, is_host_memory(region) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return store_64(data, region ? device_address(region, address) : 0);
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return store_64(data, region ? host_address(region, address) : 0);
  case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    return store_64(data, region ? region->id : 0);
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return store_32(data, region && region->kind == STANDIN_CUDA_MANAGED);
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return store_32(data, region ? region->device->ordinal : -2);
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    return store_32(data, is_exportable(region));
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return store_64(data, region ? extent_of(region, address).start : 0);
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return store_64(data, region ? extent_of(region, address).bytes : 0);
  default:
    return MISUSE(NOT_SUPPORTED, "attribute %d is not modelled", attribute);
  }
}

CUresult cuPointerGetAttribute(void *data, int attribute, CUdeviceptr address) {
  ENTER(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ? NEEDS_CONTEXT : NEEDS_INIT);
  const struct region *region = region_at(address);
  if (!region || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !host_address(region, address)))
    return CUDA_ERROR_INVALID_VALUE;
  return store_attribute(data, attribute, region, address);
}

CUresult cuPointerGetAttributes(unsigned count, const int *attributes, void **data,
                                CUdeviceptr address) {
  ENTER(NEEDS_INIT);
  REQUIRE(count && attributes && data);
  const struct region *region = region_at(address);
  for (unsigned i = 0; i < count; i++)
    TRY(store_attribute(data[i], attributes[i], region, address));
  return CUDA_SUCCESS;
}

/* Here no synchronous copy is reordered with another process's access, so this changes nothing. */
CUresult cuPointerSetAttribute(const void *data, int attribute, CUdeviceptr address) {
  ENTER(NEEDS_INIT);
  REQUIRE(data && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  const struct region *region = region_at(address);
  if (!region) return CUDA_ERROR_INVALID_VALUE;
  return region->kind == STANDIN_CUDA_MAPPED ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}
