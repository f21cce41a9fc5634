/* Copies, fills and stores. */
#include <string.h>

#include "driver.h"

/* One side of a copy, as the caller describes it. */
struct side {
  unsigned memory_type;
  CUdeviceptr address;
  size_t pitch;
  const struct device *device; /* that needs access to it, if it is mapped */
};

#define HOST(address) ((struct side){CU_MEMORYTYPE_HOST, (uintptr_t)(address), 0, NULL})
#define DEVICE(address) ((struct side){CU_MEMORYTYPE_DEVICE, address, 0, NULL})
#define UNIFIED(address) ((struct side){CU_MEMORYTYPE_UNIFIED, address, 0, NULL})

struct copy {
  struct side to, from;
  size_t width, height;
  bool staged; /* the source was read at the call, into `stage` */
  char stage[];
};

struct fill {
  CUdeviceptr address;
  size_t count, unit;
  uint32_t value;
};

struct standin_cuda_traffic traffic;

struct standin_cuda_traffic standin_cuda_traffic(void) {
  DRIVER_LOCKED;
  return traffic;
}

static char *resolve(CUdeviceptr address, size_t bytes, const struct device *device,
                     enum access access) {
  const struct region *region = region_at(address);
  if (region) return view_within(region, address, bytes, device, access);
  if (in_arena(address) || in_reservation(address)) return NULL;
  return pages_mapped((void *)address, bytes) ? (char *)address : NULL;
}

void *standin_cuda_resolve(CUdeviceptr address, size_t bytes) {
  DRIVER_LOCKED;
  return resolve(address, bytes, NULL, READS);
}

static CUresult locate(struct side side, size_t width, size_t height, enum access access,
                       char **view) {
  const struct region *region = region_at(side.address);
  void *address = (void *)side.address;
  size_t bytes;
  if (__builtin_mul_overflow(side.pitch, height - 1, &bytes) ||
      __builtin_add_overflow(bytes, width, &bytes))
    return MISUSE(INVALID_VALUE, "the extent overflows");
  if (side.memory_type == CU_MEMORYTYPE_DEVICE &&
      (!region || device_address(region, side.address) != side.address))
    return MISUSE(INVALID_VALUE, "%p is not a device address", address);
  if (side.memory_type == CU_MEMORYTYPE_HOST && region && device_only(region))
    return MISUSE(INVALID_VALUE, "%p is not a host address", address);
  /* As with a plain allocation, the address tells the context. Open MPI relies on that: its streams
   * are those of the context that was current at its start. */
  *view = resolve(side.address, bytes, region && region->import ? NULL : side.device, access);
  if (*view) return CUDA_SUCCESS;
  if (!region)
    return MISUSE(INVALID_VALUE, "the %zu bytes at %p are not allocated", bytes, address);
  if (region->kind == STANDIN_CUDA_MAPPED)
    return MISUSE(INVALID_VALUE, "the %zu bytes at %p are not all mapped for device %d to %s",
                  bytes, address, side.device->ordinal, access == WRITES ? "write" : "read");
  return MISUSE(INVALID_VALUE, "%zu bytes at %p run past the %zu-byte range at %p", bytes, address,
                region->bytes, (void *)region->start);
}

/* Whether the rows of a side that has been located lie in more than one mapping. */
static bool crosses_seam(struct side side, size_t width, size_t height) {
  const struct region *region = region_at(side.address);
  if (!region) return false;
  struct extent first = extent_of(region, side.address);
  return side.pitch * (height - 1) + width > first.start + first.bytes - side.address;
}

static void copy_rows(char *to, size_t to_pitch, const char *from, size_t from_pitch, size_t width,
                      size_t height) {
  for (size_t row = 0; row < height; row++)
    memmove(to + row * to_pitch, from + row * from_pitch, width);
}

static bool in_device_memory(struct side side) {
  const struct region *region = region_at(side.address);
  return region && device_only(region) && !is_host_memory(region);
}

/* Addresses are looked up again, because their memory may have gone since the call. */
static CUresult run_copy(void *payload) {
  struct copy *copy = payload;
  char *to, *from = copy->stage;
  if (locate(copy->to, copy->width, copy->height, WRITES, &to) ||
      (!copy->staged && locate(copy->from, copy->width, copy->height, READS, &from)))
    return MISUSE(ILLEGAL_ADDRESS, "memory went away under a pending copy");
  copy_rows(to, copy->to.pitch, from, copy->staged ? copy->width : copy->from.pitch, copy->width,
            copy->height);
  bool is_on_gpus = in_device_memory(copy->to) && !copy->staged && in_device_memory(copy->from);
  *(is_on_gpus ? &traffic.on_gpus : &traffic.with_host) += copy->width * copy->height;
  traffic.copies_on_gpus += is_on_gpus;
  return CUDA_SUCCESS;
}

enum mode { SYNCHRONOUS, ASYNCHRONOUS, STAGING };

/* A synchronous copy into device memory waits only until the host may reuse its source: one from
 * pageable memory is staged and left in flight, and one from device memory isn't waited for. */
static CUresult copy_2d(struct side to, struct side from, size_t width, size_t height,
                        enum mode mode, CUstream stream) {
  TRY(resolve_stream(&stream));
  if (width == 0 || height == 0) return CUDA_SUCCESS;
  char *to_view, *from_view;
  if (!to.device) to.device = from.device = stream_context(stream)->device;
  TRY(locate(to, width, height, WRITES, &to_view));
  TRY(locate(from, width, height, READS, &from_view));
  /* A 1D copy has no pitch. No caller can know that the driver minds, so this isn't printed. */
  if (to.pitch && (crosses_seam(to, width, height) || crosses_seam(from, width, height)))
    return CUDA_ERROR_INVALID_VALUE;

  bool staged = mode != ASYNCHRONOUS && in_device_memory(to) && !region_at(from.address);
  bool waits = mode == SYNCHRONOUS && !staged && !(in_device_memory(to) && in_device_memory(from));
  if (staged && mode == SYNCHRONOUS) TRY(finish_stream(stream));
  struct copy *copy = allocate(sizeof *copy + (staged ? width * height : 0));
  *copy = (struct copy){to, from, width, height, staged};
  if (staged) copy_rows(copy->stage, width, from_view, from.pitch, width, height);
  enqueue(stream, run_copy, copy);
  return waits ? finish_stream(stream) : CUDA_SUCCESS;
}

static CUresult copy_now(struct side to, struct side from, size_t bytes) {
  return copy_2d(to, from, bytes, 1, SYNCHRONOUS, NULL);
}

static CUresult copy_later(struct side to, struct side from, size_t bytes, CUstream stream) {
  return copy_2d(to, from, bytes, 1, ASYNCHRONOUS, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  return copy_now(UNIFIED(to), UNIFIED(from), bytes);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  return copy_now(DEVICE(to), HOST(from), bytes);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  return copy_now(HOST(to), DEVICE(from), bytes);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  ENTER(NEEDS_CONTEXT);
  return copy_now(DEVICE(to), DEVICE(from), bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return copy_later(UNIFIED(to), UNIFIED(from), bytes, stream);
}

/* libomptarget frees the pageable copy of a kernel's firstprivate data before it waits. */
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return copy_2d(DEVICE(to), HOST(from), bytes, 1, STAGING, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return copy_later(HOST(to), DEVICE(from), bytes, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return copy_later(DEVICE(to), DEVICE(from), bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_context(to_context));
  TRY(check_context(from_context));
  return copy_later((struct side){CU_MEMORYTYPE_DEVICE, to, 0, to_context->device},
                    (struct side){CU_MEMORYTYPE_DEVICE, from, 0, from_context->device}, bytes,
                    stream);
}

static CUresult describe_side(const struct cuda_copy_side *given, const CUDA_MEMCPY2D *copy,
                              struct side *side) {
  if (given->memory_type == CU_MEMORYTYPE_ARRAY)
    return MISUSE(NOT_SUPPORTED, "arrays are not modelled");
  REQUIRE(given->memory_type >= CU_MEMORYTYPE_HOST && given->memory_type <= CU_MEMORYTYPE_UNIFIED);
  REQUIRE(given->pitch <= INT32_MAX && given->x <= given->pitch &&
          copy->width <= given->pitch - given->x);
  CUdeviceptr base =
      given->memory_type == CU_MEMORYTYPE_HOST ? (uintptr_t)given->host : given->device;
  *side = (struct side){given->memory_type, base + given->y * given->pitch + given->x, given->pitch,
                        NULL};
  return CUDA_SUCCESS;
}

static CUresult copy_described(const CUDA_MEMCPY2D *copy, enum mode mode, CUstream stream) {
  REQUIRE(copy);
  struct side to = {0}, from = {0};
  TRY(describe_side(&copy->to, copy, &to));
  TRY(describe_side(&copy->from, copy, &from));
  return copy_2d(to, from, copy->width, copy->height, mode, stream);
}

CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D *copy) {
  ENTER(NEEDS_CONTEXT);
  return copy_described(copy, SYNCHRONOUS, NULL);
}

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *copy) {
  ENTER(NEEDS_CONTEXT);
  return copy_described(copy, SYNCHRONOUS, NULL);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return copy_described(copy, ASYNCHRONOUS, stream);
}

static CUresult locate_fill(const struct fill *fill, CUcontext context, char **view) {
  struct side side = {CU_MEMORYTYPE_DEVICE, fill->address, 0, context->device};
  return locate(side, fill->count * fill->unit, 1, WRITES, view);
}

static CUresult run_fill(void *payload) {
  const struct fill *fill = payload;
  char *view;
  if (locate_fill(fill, running_context, &view))
    return MISUSE(ILLEGAL_ADDRESS, "memory went away under a pending fill");
  if (fill->unit == 1)
    memset(view, (int)fill->value, fill->count);
  else
    for (size_t i = 0; i < fill->count; i++)
      memcpy(view + i * fill->unit, &fill->value, fill->unit);
  return CUDA_SUCCESS;
}

/* Even a synchronous fill is waited for only if it writes host memory. */
static CUresult fill_memory(struct fill fill, enum mode mode, CUstream stream) {
  TRY(resolve_stream(&stream));
  if (fill.count == 0) return CUDA_SUCCESS;
  REQUIRE(fill.address % fill.unit == 0 && fill.count <= SIZE_MAX / fill.unit);
  char *view;
  TRY(locate_fill(&fill, stream_context(stream), &view));
  struct fill *payload = allocate(sizeof *payload);
  *payload = fill;
  enqueue(stream, run_fill, payload);
  bool waits = mode == SYNCHRONOUS && is_host_memory(region_at(fill.address));
  return waits ? finish_stream(stream) : CUDA_SUCCESS;
}

CUresult cuMemsetD8_v2(CUdeviceptr address, uint8_t value, size_t count) {
  ENTER(NEEDS_CONTEXT);
  return fill_memory((struct fill){address, count, sizeof value, value}, SYNCHRONOUS, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr address, uint8_t value, size_t count, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return fill_memory((struct fill){address, count, sizeof value, value}, ASYNCHRONOUS, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, uint16_t value, size_t count, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return fill_memory((struct fill){address, count, sizeof value, value}, ASYNCHRONOUS, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, uint32_t value, size_t count, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return fill_memory((struct fill){address, count, sizeof value, value}, ASYNCHRONOUS, stream);
}

static CUresult run_store(void *payload) {
  const struct fill *store = payload;
  char *view;
  if (locate_fill(store, running_context, &view))
    return MISUSE(ILLEGAL_ADDRESS, "memory went away under a pending store");
  __atomic_store_n((uint32_t *)(void *)view, store->value, __ATOMIC_SEQ_CST);
  return CUDA_SUCCESS;
}

/* Another process may wait for the word, so the store runs with no further call. */
CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value,
                                 unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(flags == 0 && address % sizeof value == 0);
  TRY(resolve_stream(&stream));
  const struct fill store = {address, 1, sizeof value, value};
  char *view;
  TRY(locate_fill(&store, stream_context(stream), &view));
  enqueue(stream, run_store, memcpy(allocate(sizeof store), &store, sizeof store));
  run_in_background(stream);
  return CUDA_SUCCESS;
}
