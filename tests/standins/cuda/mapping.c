/* Reserved addresses, and the physical memory that is mapped at them. */
#include <stdlib.h>
#include <sys/mman.h>

#include "driver.h"

/* `start` faults. `view` is as long, and has the same memory at the same offsets. */
struct reservation {
  struct reservation *next;
  char *start, *view;
  size_t bytes;
};

static struct reservation *reservations;

static struct reservation *reservation_at(CUdeviceptr address) {
  struct reservation *found = reservations;
  while (found && address - (uintptr_t)found->start >= found->bytes) found = found->next;
  return found;
}

bool in_reservation(CUdeviceptr address) { return reservation_at(address); }

/* Addresses with nothing behind them: at `fixed`, or anywhere. */
static char *map_nothing(void *fixed, size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (fixed ? MAP_FIXED : 0);
  char *pages = mmap(fixed, bytes, PROT_NONE, flags, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

/* A hint promises nothing, so it is ignored. */
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             uint64_t flags) {
  ENTER(NEEDS_VMM);
  REQUIRE(address && bytes > 0 && bytes % GRANULE == 0 && hint % page_size() == 0 && flags == 0);
  REQUIRE((alignment & (alignment - 1)) == 0);
  if (alignment < GRANULE) alignment = GRANULE;
  if (bytes > SIZE_MAX / 4 || alignment > SIZE_MAX / 4) return CUDA_ERROR_OUT_OF_MEMORY;
  /* The view follows the addresses, after a gap. */
  size_t span = 2 * bytes + GRANULE;
  char *pages = map_nothing(NULL, span + alignment);
  if (!pages) return CUDA_ERROR_OUT_OF_MEMORY;
  char *start = (char *)round_up((uintptr_t)pages, alignment);
  if (start > pages) munmap(pages, (size_t)(start - pages));
  munmap(start + span, alignment - (size_t)(start - pages));

  struct reservation *reservation = allocate(sizeof *reservation);
  *reservation = (struct reservation){reservations, start, start + bytes + GRANULE, bytes};
  reservations = reservation;
  *address = (uintptr_t)start;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  ENTER(NEEDS_VMM);
  struct reservation *reservation = reservation_at(address), **link = &reservations;
  if (!reservation || (uintptr_t)reservation->start != address || reservation->bytes != bytes)
    return MISUSE(INVALID_VALUE, "the %zu bytes at %p are not one whole reservation", bytes,
                  (void *)address);
  if (region_overlapping(address, bytes))
    return MISUSE(INVALID_VALUE, "the reservation at %p still has mappings", (void *)address);
  munmap(reservation->start, (size_t)(reservation->view - reservation->start) + bytes);
  while (*link != reservation) link = &(*link)->next;
  *link = reservation->next;
  free(reservation);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, uint64_t flags) {
  ENTER(NEEDS_VMM);
  REQUIRE(bytes > 0 && bytes % GRANULE == 0 && address % GRANULE == 0 && offset == 0 && flags == 0);
  struct physical *physical;
  TRY(find_physical(handle, &physical));
  if (bytes != physical->bytes)
    return MISUSE(NOT_SUPPORTED, "the handle has %zu bytes, not %zu", physical->bytes, bytes);
  const struct reservation *reservation = reservation_at(address);
  size_t inside = reservation ? address - (uintptr_t)reservation->start : 0;
  if (!reservation || bytes > reservation->bytes - inside)
    return MISUSE(INVALID_VALUE, "the %zu bytes at %p are not in one reservation", bytes,
                  (void *)address);
  if (region_overlapping(address, bytes))
    return MISUSE(INVALID_VALUE, "some of the %zu bytes at %p are mapped already", bytes,
                  (void *)address);

  char *view = reservation->view + inside;
  const int shared = MAP_SHARED | MAP_FIXED;
  if (mmap((void *)address, bytes, PROT_NONE, shared, physical->file, 0) == MAP_FAILED ||
      mmap(view, bytes, PROT_READ | PROT_WRITE, shared, physical->file, 0) == MAP_FAILED)
    die("can't map device memory: %m");
  madvise(view, bytes, MADV_DONTDUMP);
  add_region(STANDIN_CUDA_MAPPED, address, bytes, view)->device = physical->device;
  return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(CUdeviceptr address, size_t bytes) {
  REQUIRE(bytes > 0);
  for (size_t done = 0; done < bytes;) {
    const struct region *region = region_at(address + done);
    if (!region || region->kind != STANDIN_CUDA_MAPPED || region->start != address + done ||
        region->bytes > bytes - done)
      return MISUSE(INVALID_VALUE, "the %zu bytes at %p are not whole mappings", bytes,
                    (void *)address);
    done += region->bytes;
  }
  return CUDA_SUCCESS;
}

/* This waits for nothing: pending work that needs the memory faults when it runs. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  ENTER(NEEDS_VMM);
  TRY(check_whole_mappings(address, bytes));
  for (struct region *region; (region = region_overlapping(address, bytes));) {
    if (!map_nothing((void *)region->start, region->bytes) ||
        !map_nothing(region->view, region->bytes))
      die("can't unmap device memory: %m");
    remove_region(region);
  }
  return CUDA_SUCCESS;
}

static CUresult check_grant(const CUmemAccessDesc *grant, const struct region *region) {
  REQUIRE(grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  REQUIRE(grant->flags == 0 || grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
          grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  struct device *device;
  TRY(find_device(grant->location.id, &device));
  return model.has_peer_access || device == region->device ? CUDA_SUCCESS
                                                           : CUDA_ERROR_INVALID_DEVICE;
}

static void apply_grant(const CUmemAccessDesc *grant, struct region *region) {
  unsigned bit = 1u << grant->location.id;
  region->readers &= ~bit;
  region->writers &= ~bit;
  if (grant->flags) region->readers |= bit;
  if (grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) region->writers |= bit;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *grants,
                        size_t count) {
  ENTER(NEEDS_VMM);
  REQUIRE(grants && count > 0);
  TRY(check_whole_mappings(address, bytes));
  for (CUdeviceptr at = address; at < address + bytes; at += region_at(at)->bytes)
    for (size_t i = 0; i < count; i++) TRY(check_grant(&grants[i], region_at(at)));
  for (CUdeviceptr at = address; at < address + bytes; at += region_at(at)->bytes)
    for (size_t i = 0; i < count; i++) apply_grant(&grants[i], region_at(at));
  return CUDA_SUCCESS;
}
