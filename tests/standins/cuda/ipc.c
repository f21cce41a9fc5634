/* Interprocess communication: handles of allocations, and other processes' allocations that are
 * mapped here.
 *
 * A handle names the exporter's file through /proc. Two locks on bytes far beyond that file's end
 * stand for each allocation. The exporter holds one while the allocation is live, and each importer
 * the other while it has that mapped. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define MAGIC UINT64_C(0x51c0de0251c0de02)

struct export {
  uint64_t magic, id;
  pid_t process;
  int file, device_number;
  CUdeviceptr start;
  size_t offset, bytes;
};

_Static_assert(sizeof(struct export) <= sizeof(CUipcMemHandle), "a handle holds it");

struct import {
  struct export of;
  int file;
  unsigned references;
};

enum lock { IS_LIVE, IS_MAPPED };

static off_t lock_byte(pid_t process, uint64_t id, enum lock which) {
  return (off_t)((UINT64_C(1) << 60) + ((uint64_t)process << 32) + 2 * id + which);
}

static void set_lock(int file, off_t byte, short type) {
  struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
  if (fcntl(file, F_OFD_SETLK, &lock) != 0) die("can't keep track of exported memory: %m");
}

bool is_exportable(const struct region *region) {
  return region && region->file >= 0 && region->kind != STANDIN_CUDA_IMPORTED;
}

/* No caller can know beforehand which memory a program has, so a refusal isn't printed. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(handle);
  struct region *region = region_at(address);
  if (!is_exportable(region)) return CUDA_ERROR_INVALID_VALUE;
  set_lock(region->file, lock_byte(getpid(), region->id, IS_LIVE), F_RDLCK);
  region->is_exported = true;
  struct export export = {MAGIC,         region->id,          getpid(),     region->file,
                          region->device->number, region->start, region->file_offset, region->bytes};
  memset(handle, 0, sizeof *handle);
  memcpy(handle, &export, sizeof export);
  return CUDA_SUCCESS;
}

void end_export(const struct region *region) {
  if (!region->is_exported) return;
  set_lock(region->file, lock_byte(getpid(), region->id, IS_LIVE), F_UNLCK);
  if (region->kind == STANDIN_CUDA_DEVICE)
    charge_while_locked(fcntl(region->file, F_DUPFD_CLOEXEC, 0),
                        lock_byte(getpid(), region->id, IS_MAPPED), region->bytes, region->device);
}

/* Maps an export's bytes, which need not start on a page. */
static char *map_export(const struct export *export, int file, int protection) {
  size_t lead = export->offset % page_size();
  char *pages = mmap(NULL, lead + export->bytes + 1, protection, MAP_SHARED, file,
                     (off_t)(export->offset - lead));
  if (pages == MAP_FAILED) die("can't map another process's device memory: %m");
  madvise(pages, lead + export->bytes, MADV_DONTDUMP);
  return pages + lead;
}

static void unmap_export(const struct export *export, char *start) {
  size_t lead = export->offset % page_size();
  munmap(start - lead, lead + export->bytes + 1);
}

/* This context's import of anything that the exporter has or had at the same addresses. */
static struct region *import_overlapping(const struct export *export) {
  for (struct region *region = newest_region(); region; region = region->next) {
    if (!region->import || region->context != current_context()) continue;
    const struct export *other = &region->import->of;
    if (other->process == export->process && other->start < export->start + export->bytes &&
        export->start < other->start + other->bytes)
      return region;
  }
  return NULL;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  struct export export;
  memcpy(&export, &handle, sizeof export);
  REQUIRE(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && export.magic == MAGIC);
  if (export.process == getpid()) return MISUSE(INVALID_CONTEXT, "this process made that memory");
  struct device *owner = device_numbered(export.device_number), *own = current_context()->device;
  if (!owner) return CUDA_ERROR_INVALID_DEVICE;
  if (owner != own && !model.has_peer_access) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

  struct region *region = import_overlapping(&export);
  if (region && region->import->of.id != export.id) return CUDA_ERROR_ALREADY_MAPPED;
  if (!region) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", export.process, export.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
    if (!is_locked(file, lock_byte(export.process, export.id, IS_LIVE)))
      return close(file), MISUSE(INVALID_HANDLE, "the exporter has freed that memory");
    set_lock(file, lock_byte(export.process, export.id, IS_MAPPED), F_RDLCK);
    region = add_region(STANDIN_CUDA_IMPORTED, (uintptr_t)map_export(&export, file, PROT_NONE),
                        export.bytes, map_export(&export, file, PROT_READ | PROT_WRITE));
    region->device = owner;
    region->readers = region->writers = 1u << own->ordinal;
    region->import = allocate(sizeof *region->import);
    *region->import = (struct import){export, file, 0};
    if (owner != own) make_peer_memory(region);
  }
  region->import->references++;
  *address = region->start;
  return CUDA_SUCCESS;
}

void release_import(struct region *region) {
  struct import *import = region->import;
  unmap_export(&import->of, (char *)region->start);
  unmap_export(&import->of, region->view);
  close(import->file);
  free(import);
  remove_region(region);
}

/* This waits for nothing: pending work that needs the memory faults when it runs. */
CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  struct region *region = region_at(address);
  if (!region || !region->import || region->start != address ||
      region->context != current_context())
    return MISUSE(INVALID_VALUE, "%p is no import of this context", (void *)address);
  if (--region->import->references == 0) release_import(region);
  return CUDA_SUCCESS;
}
