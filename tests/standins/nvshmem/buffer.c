/* Local buffers outside the heap, registered so that the network can reach them. */
#include <stdlib.h>

#include "library.h"

struct buffer {
  struct buffer *next;
  uintptr_t start;
  size_t bytes;
  uint64_t id; /* the driver's, which changes if the memory is freed or unpinned */
  bool pinned_here;
};

static struct buffer *buffers;

struct memory {
  uint64_t id; /* 0 for pageable memory */
  int managed;
};

static struct memory inspect(uintptr_t address) {
  struct memory memory;
  const int attributes[] = {CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_IS_MANAGED};
  if (cuPointerGetAttributes(2, attributes, (void *[]){&memory.id, &memory.managed}, address))
    FATAL("the driver can't describe %p", (void *)address);
  return memory;
}

static const struct buffer *buffer_at(uintptr_t address) {
  const struct buffer *buffer = buffers;
  while (buffer && address - buffer->start >= buffer->bytes) buffer = buffer->next;
  return buffer;
}

bool is_registered(const void *address, size_t bytes) {
  uintptr_t start = (uintptr_t)address;
  const struct buffer *buffer = buffer_at(start);
  if (buffer && inspect(start).id != buffer->id)
    FATAL("the buffer at %p was freed or unpinned while it was registered", (void *)buffer->start);
  return buffer && bytes <= buffer->bytes - (start - buffer->start);
}

static int pin(void *address, size_t bytes) {
  CUdevice device;
  int same_address;
  if (cuCtxGetDevice(&device) ||
      cuDeviceGetAttribute(&same_address,
                           CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device))
    return NVSHMEMX_ERROR_INTERNAL;
  if (!same_address) return NVSHMEMX_ERROR_INVALID_VALUE;
  return cuMemHostRegister_v2(address, bytes, 0) ? NVSHMEMX_ERROR_INTERNAL : 0;
}

int nvshmemx_buffer_register(void *address, size_t bytes) {
  ENTER;
  uintptr_t start = (uintptr_t)address;
  struct memory memory = inspect(start);
  if (bytes == 0 || memory.managed || in_heap(address) || buffer_at(start))
    return refuse(NVSHMEMX_ERROR_INVALID_VALUE,
                  "PE %d: %s: %p is empty, managed, symmetric or registered already", job.pe,
                  __func__, address);
  if (injected("register")) return NVSHMEMX_ERROR_INTERNAL;
  bool pageable = memory.id == 0;
  int failure = pageable ? pin(address, bytes) : 0;
  if (failure) return refuse(failure, "PE %d: %s: can't pin %p", job.pe, __func__, address);

  /* The real library checks neither of these. */
  if (!standin_cuda_resolve(start, bytes))
    FATAL("%s: %zu bytes at %p run past their allocation", __func__, bytes, address);
  for (const struct buffer *other = buffers; other; other = other->next)
    if (other->start - start < bytes)
      FATAL("%s: the range at %p runs into a registered one", __func__, address);

  struct buffer *buffer = allocate(sizeof *buffer);
  *buffer = (struct buffer){buffers, start, bytes, inspect(start).id, pageable};
  buffers = buffer;
  return 0;
}

static void unregister(struct buffer **link) {
  struct buffer *buffer = *link;
  void *address = (void *)buffer->start;
  if (in_use(address, buffer->bytes))
    FATAL("the buffer at %p is unregistered before its quiet", address);
  if (buffer->pinned_here && cuMemHostUnregister(address))
    FATAL("can't unpin the buffer at %p", address);
  *link = buffer->next;
  free(buffer);
}

void unregister_all(void) {
  while (buffers) unregister(&buffers);
}

int nvshmemx_buffer_unregister(void *address) {
  ENTER;
  struct buffer **link = &buffers;
  while (*link && (*link)->start != (uintptr_t)address) link = &(*link)->next;
  if (!*link)
    return refuse(NVSHMEMX_ERROR_INVALID_VALUE, "PE %d: %s: no buffer starts at %p", job.pe,
                  __func__, address);
  unregister(link);
  return 0;
}

void nvshmemx_buffer_unregister_all(void) {
  ENTER;
  unregister_all();
}
