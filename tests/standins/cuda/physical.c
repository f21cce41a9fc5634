/* Physical memory, and the handles and descriptors that name it.
 *
 * Each allocation is an anonymous file, with a lock on its open file description. Handles, exported
 * descriptors and mappings all refer to that one description, in whichever process they are, so the
 * kernel drops the lock when the last of them goes. The maker watches for that through a
 * description of its own. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

#define MAGIC UINT64_C(0x51c0de0151c0de01)

/* Follows the memory in its file. */
struct label {
  uint64_t magic;
  pid_t maker;
  int device_number;
};

/* Memory that this process made, and that counts against one of its devices. */
struct charge {
  struct charge *next;
  int watch;
  off_t byte;
  size_t bytes;
  struct device *device;
};

static struct physical *handles;
static struct charge *charges;

bool is_locked(int file, off_t byte) {
  struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
  return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

size_t available_on(struct device *device) {
  for (struct charge **link = &charges, *charge; (charge = *link);) {
    if (is_locked(charge->watch, charge->byte)) {
      link = &charge->next;
      continue;
    }
    charge->device->used -= charge->bytes;
    close(charge->watch);
    *link = charge->next;
    free(charge);
  }
  return device->total - device->used;
}

void charge_while_locked(int watch, off_t byte, size_t bytes, struct device *device) {
  struct charge *charge = allocate(sizeof *charge);
  *charge = (struct charge){charges, watch, byte, bytes, device};
  charges = charge;
  device->used += bytes;
}

static void charge_for(int file, size_t bytes, struct device *device) {
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  int watch = open(path, O_RDWR | O_CLOEXEC);
  if (watch < 0 || fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) != 0)
    die("can't keep track of device memory through %s: %m", path);
  charge_while_locked(watch, 0, bytes, device);
}

static CUmemGenericAllocationHandle new_handle(int file, size_t bytes, struct device *device,
                                               bool exportable) {
  static CUmemGenericAllocationHandle last = MAGIC;
  struct physical *physical = allocate(sizeof *physical);
  *physical = (struct physical){handles, ++last, file, bytes, device, exportable};
  handles = physical;
  return last;
}

CUresult find_physical(CUmemGenericAllocationHandle handle, struct physical **physical) {
  for (*physical = handles; *physical; *physical = (*physical)->next)
    if ((*physical)->handle == handle) return CUDA_SUCCESS;
  return MISUSE(INVALID_VALUE, "not a live handle to memory");
}

static CUresult check_properties(const CUmemAllocationProp *properties, struct device **device) {
  REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  REQUIRE(!properties->windows_only && !properties->reserved);
  if (properties->handle_types & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
      properties->compression || properties->usage)
    return MISUSE(NOT_SUPPORTED, "only plain memory and file descriptors are modelled");
  return find_device(properties->location.id, device);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       int option) {
  ENTER(NEEDS_VMM);
  REQUIRE(bytes && (option == 0 || option == 1));
  struct device *device;
  TRY(check_properties(properties, &device));
  *bytes = GRANULE;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, uint64_t flags) {
  ENTER(NEEDS_VMM);
  REQUIRE(handle && bytes > 0 && bytes % GRANULE == 0 && flags == 0);
  struct device *device;
  TRY(check_properties(properties, &device));
  if (bytes > available_on(device)) return CUDA_ERROR_OUT_OF_MEMORY;

  static char junk[64 << 10];
  poison(junk, sizeof junk);
  struct label label = {MAGIC, getpid(), device->number};
  int file = memfd_create("stand-in physical memory", MFD_CLOEXEC);
  if (file < 0 || pwrite(file, junk, sizeof junk, 0) < 0 ||
      pwrite(file, &label, sizeof label, (off_t)bytes) < 0)
    die("can't create device memory: %m");
  charge_for(file, bytes, device);
  *handle = new_handle(file, bytes, device, properties->handle_types);
  return CUDA_SUCCESS;
}

/* Libraries ask this to learn the kind of any memory. The handle serves only for that. */
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  ENTER(NEEDS_VMM);
  REQUIRE(handle);
  const struct region *region = region_at((uintptr_t)address);
  if (!region || region->kind != STANDIN_CUDA_MAPPED) return CUDA_ERROR_INVALID_VALUE;
  *handle = new_handle(-1, 0, region->device, false);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
  ENTER(NEEDS_VMM);
  REQUIRE(properties);
  struct physical *physical;
  TRY(find_physical(handle, &physical));
  *properties = (CUmemAllocationProp){
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {CU_MEM_LOCATION_TYPE_DEVICE, physical->device->ordinal}};
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER(NEEDS_VMM);
  struct physical *physical, **link = &handles;
  TRY(find_physical(handle, &physical));
  while (*link != physical) link = &(*link)->next;
  *link = physical->next;
  close(physical->file);
  free(physical);
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      int type, uint64_t flags) {
  ENTER(NEEDS_VMM);
  REQUIRE(descriptor && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0);
  struct physical *physical;
  TRY(find_physical(handle, &physical));
  if (!physical->exportable)
    return MISUSE(INVALID_VALUE, "the handle is imported, or was made without this handle type");
  int file = fcntl(physical->file, F_DUPFD_CLOEXEC, 0);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  memcpy(descriptor, &file, sizeof file);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        int type) {
  ENTER(NEEDS_VMM);
  REQUIRE(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  int given = (uintptr_t)descriptor <= INT32_MAX ? (int)(uintptr_t)descriptor : -1;
  struct stat status;
  struct label label;
  if (fstat(given, &status) != 0 ||
      pread(given, &label, sizeof label, status.st_size - (off_t)sizeof label) != sizeof label ||
      label.magic != MAGIC)
    return MISUSE(INVALID_VALUE, "the value %p is not an exported descriptor", descriptor);
  if (label.maker == getpid()) return MISUSE(INVALID_VALUE, "this process made that memory");
  struct device *device = device_numbered(label.device_number);
  if (!device) return CUDA_ERROR_INVALID_DEVICE;
  int file = fcntl(given, F_DUPFD_CLOEXEC, 0);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  *handle = new_handle(file, (size_t)status.st_size - sizeof label, device, false);
  return CUDA_SUCCESS;
}
