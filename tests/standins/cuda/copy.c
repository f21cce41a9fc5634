/* Copies and fills. */
#include <string.h>

#include "driver.h"

/* One side of a copy, as the caller describes it. */
struct side {
  unsigned memory_type;
  CUdeviceptr address;
  size_t pitch;
};

#define HOST(address) ((struct side){CU_MEMORYTYPE_HOST, (uintptr_t)(address), 0})
#define DEVICE(address) ((struct side){CU_MEMORYTYPE_DEVICE, address, 0})
#define UNIFIED(address) ((struct side){CU_MEMORYTYPE_UNIFIED, address, 0})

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

void *standin_cuda_resolve(CUdeviceptr address, size_t bytes) {
  DRIVER_LOCKED;
  const struct region *region = region_at(address);
  if (region) return view_within(region, address, bytes);
  return !in_arena(address) && pages_mapped((void *)address, bytes) ? (void *)address : NULL;
}

static CUresult locate(struct side side, size_t width, size_t height, char **view) {
  const struct region *region = region_at(side.address);
  void *address = (void *)side.address;
  size_t bytes;
  if (__builtin_mul_overflow(side.pitch, height - 1, &bytes) ||
      __builtin_add_overflow(bytes, width, &bytes))
    return MISUSE(INVALID_VALUE, "the extent overflows");
  if (side.memory_type == CU_MEMORYTYPE_DEVICE && !standin_cuda_view(side.address, 0))
    return MISUSE(INVALID_VALUE, "%p is not a device address", address);
  if (side.memory_type == CU_MEMORYTYPE_HOST && region && device_only(region))
    return MISUSE(INVALID_VALUE, "%p is not a host address", address);
  *view = standin_cuda_resolve(side.address, bytes);
  if (*view) return CUDA_SUCCESS;
  if (!region)
    return MISUSE(INVALID_VALUE, "the %zu bytes at %p are not allocated", bytes, address);
  return MISUSE(INVALID_VALUE, "%zu bytes at %p run past the %zu-byte range at %p", bytes, address,
                region->bytes, (void *)region->start);
}

static void copy_rows(char *to, size_t to_pitch, const char *from, size_t from_pitch, size_t width,
                      size_t height) {
  for (size_t row = 0; row < height; row++)
    memmove(to + row * to_pitch, from + row * from_pitch, width);
}

/* Addresses are looked up again, because their memory may have gone since the call. */
static CUresult run_copy(void *payload) {
  struct copy *copy = payload;
  char *to, *from = copy->stage;
  if (locate(copy->to, copy->width, copy->height, &to) ||
      (!copy->staged && locate(copy->from, copy->width, copy->height, &from)))
    return MISUSE(ILLEGAL_ADDRESS, "memory went away under a pending copy");
  copy_rows(to, copy->to.pitch, from, copy->staged ? copy->width : copy->from.pitch, copy->width,
            copy->height);
  return CUDA_SUCCESS;
}

static bool in_device_memory(struct side side) {
  const struct region *region = region_at(side.address);
  return region && device_only(region) && !is_host_memory(region);
}

enum mode { SYNCHRONOUS, ASYNCHRONOUS };

/* A synchronous copy into device memory waits only until the host may reuse its source: one from
 * pageable memory is staged and left in flight, and one from device memory isn't waited for. */
static CUresult copy_2d(struct side to, struct side from, size_t width, size_t height,
                        enum mode mode, CUstream stream) {
  TRY(resolve_stream(&stream));
  if (width == 0 || height == 0) return CUDA_SUCCESS;
  char *to_view, *from_view;
  TRY(locate(to, width, height, &to_view));
  TRY(locate(from, width, height, &from_view));

  bool staged = mode == SYNCHRONOUS && in_device_memory(to) && !region_at(from.address);
  bool waits = mode == SYNCHRONOUS && !staged && !(in_device_memory(to) && in_device_memory(from));
  if (staged) TRY(finish_stream(stream));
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

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return copy_later(DEVICE(to), HOST(from), bytes, stream);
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
  return copy_later(DEVICE(to), DEVICE(from), bytes, stream);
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
  *side =
      (struct side){given->memory_type, base + given->y * given->pitch + given->x, given->pitch};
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

static CUresult run_fill(void *payload) {
  const struct fill *fill = payload;
  char *view;
  if (locate(DEVICE(fill->address), fill->count * fill->unit, 1, &view))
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
  TRY(locate(DEVICE(fill.address), fill.count * fill.unit, 1, &view));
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
