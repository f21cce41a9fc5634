/* Contexts, and each thread's stack of them. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "driver.h"

enum { STACK_DEPTH = 64 };

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local size_t depth;

CUcontext current_context(void) { return depth ? stack[depth - 1] : NULL; }

CUresult check_context(CUcontext context) {
  if (!context) return MISUSE(INVALID_CONTEXT, "no context is current on this thread");
  if (context->tag != TAG_CONTEXT) return MISUSE(CONTEXT_IS_DESTROYED, "the context is gone");
  return context->fault;
}

static CUresult check_handle(CUcontext context) {
  return context && context->tag == TAG_CONTEXT ? CUDA_SUCCESS
                                                : MISUSE(INVALID_CONTEXT, "not a live context");
}

static CUresult push(CUcontext context) {
  if (depth == STACK_DEPTH)
    die("%s: %d contexts were pushed and not popped", current_call, STACK_DEPTH);
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

/* In exclusive-process mode, takes the device unless another process has it. */
static CUresult claim(struct device *device) {
  if (!model.exclusive_folder || device->contexts) return CUDA_SUCCESS;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/gpu-%d", model.exclusive_folder, device->number);
  device->claim = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (device->claim < 0) die("can't open %s: %m", path);
  if (flock(device->claim, LOCK_EX | LOCK_NB) == 0) return CUDA_SUCCESS;
  close(device->claim);
  return CUDA_ERROR_DEVICE_UNAVAILABLE;
}

static CUcontext new_context(struct device *device) {
  device->contexts++;
  CUcontext context = allocate(sizeof *context);
  *context = (struct context){.tag = TAG_CONTEXT, .device = device, .limits = {1024, MIB, 8 * MIB}};
  context->null_stream = new_stream(context, true);
  return context;
}

/* A context takes its memory with it, host allocations and registrations included. */
static void destroy(CUcontext context) {
  finish_context(context);
  for (struct region *region; (region = any_region_of(context));) release_region(region);
  context->tag = TAG_DEAD;
  if (--context->device->contexts == 0 && model.exclusive_folder) close(context->device->claim);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
  ENTER(NEEDS_INIT);
  REQUIRE(context);
  struct device *device;
  TRY(find_device(ordinal, &device));
  TRY(claim(device));
  if (device->primary_references++ == 0) device->primary = new_context(device);
  *context = device->primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  ENTER(NEEDS_INIT);
  struct device *device;
  TRY(find_device(ordinal, &device));
  if (!device->primary) return MISUSE(INVALID_CONTEXT, "the context is not retained");
  if (--device->primary_references == 0) {
    destroy(device->primary);
    device->primary = NULL;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
  ENTER(NEEDS_INIT);
  REQUIRE(flags && active);
  struct device *device;
  TRY(find_device(ordinal, &device));
  *flags = device->primary_flags;
  *active = device->primary != NULL;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
  ENTER(NEEDS_INIT);
  REQUIRE(flags <= 0xff);
  struct device *device;
  TRY(find_device(ordinal, &device));
  device->primary_flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal) {
  ENTER(NEEDS_INIT);
  REQUIRE(context && flags <= 0xff);
  struct device *device;
  TRY(find_device(ordinal, &device));
  TRY(claim(device));
  return push(*context = new_context(device));
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  ENTER(NEEDS_INIT);
  TRY(check_handle(context));
  if (context == context->device->primary)
    return MISUSE(INVALID_CONTEXT, "a primary context is released, not destroyed");
  destroy(context);
  if (current_context() == context) depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ENTER(NEEDS_INIT);
  TRY(check_handle(context));
  return push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER(NEEDS_INIT);
  if (depth == 0) return check_context(NULL);
  if (context) *context = current_context();
  depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER(NEEDS_INIT);
  if (context) TRY(check_handle(context));
  if (depth) depth--;
  return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER(NEEDS_INIT);
  REQUIRE(context);
  *context = current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  ENTER(NEEDS_INIT);
  REQUIRE(device);
  /* Runtimes ask this to learn whether there is a context, so its absence is not printed. */
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  TRY(check_context(current_context()));
  *device = current_context()->device->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  ENTER(NEEDS_CONTEXT);
  return finish_context(current_context());
}

static CUresult check_limit(unsigned limit) {
  return limit < LENGTH(current_context()->limits)
             ? CUDA_SUCCESS
             : MISUSE(NOT_SUPPORTED, "limit %u is not modelled", limit);
}

CUresult cuCtxGetLimit(size_t *value, unsigned limit) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(value);
  TRY(check_limit(limit));
  *value = current_context()->limits[limit];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(unsigned limit, size_t value) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_limit(limit));
  current_context()->limits[limit] = value;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(flags == 0);
  TRY(check_handle(peer));
  CUcontext context = current_context();
  if (peer->device == context->device) return MISUSE(INVALID_DEVICE, "the peer is this device");
  if (!model.has_peer_access) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  unsigned bit = 1u << peer->device->ordinal;
  if (context->peers & bit) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  context->peers |= bit;
  return CUDA_SUCCESS;
}
