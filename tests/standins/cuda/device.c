/* Start-up, and what the devices say about themselves. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct model model;

static struct device devices[MAX_DEVICES];
static int device_count;

CUresult find_device(CUdevice ordinal, struct device **device) {
  if (ordinal < 0 || ordinal >= device_count) return CUDA_ERROR_INVALID_DEVICE;
  *device = &devices[ordinal];
  return CUDA_SUCCESS;
}

struct device *device_numbered(int number) {
  int ordinal = number - devices[0].number;
  return ordinal >= 0 && ordinal < device_count ? &devices[ordinal] : NULL;
}

static CUresult check_device(CUdevice ordinal) {
  struct device *device;
  return find_device(ordinal, &device);
}

bool in_arena(CUdeviceptr address) {
  for (int i = 0; i < device_count; i++)
    if (address - (uintptr_t)devices[i].arena < devices[i].arena_bytes) return true;
  return false;
}

static void report_counts(void) {
  const struct standin_cuda_traffic moved = standin_cuda_traffic();
  printf("counts: %" PRIu64 " launches, %" PRIu64 " waits, %" PRIu64 " bytes with the host, %" PRIu64
         " bytes on GPUs\n",
         standin_cuda_calls("cuLaunchKernel") + standin_cuda_calls("cuLaunchKernelEx"),
         standin_cuda_waits(), moved.with_host, moved.on_gpus);
}

CUresult cuInit(unsigned flags) {
  ENTER(NEEDS_NOTHING);
  REQUIRE(flags == 0);
  if (initialised) return CUDA_SUCCESS;
  size_t count = setting("STANDIN_CUDA_DEVICES", 1);
  if (count > MAX_DEVICES) die("STANDIN_CUDA_DEVICES is at most %d", MAX_DEVICES);
  if (count == 0) return CUDA_ERROR_NO_DEVICE;
  device_count = (int)count;
  size_t total = setting("STANDIN_CUDA_MEMORY", 16 * GIB);
  int first = (int)setting("STANDIN_CUDA_FIRST", 0);
  for (int i = 0; i < device_count; i++)
    devices[i] = (struct device){.ordinal = i, .number = first + i, .total = total};
  model = (struct model){.architecture = (int)setting("STANDIN_CUDA_ARCH", 52),
                         .alias_registered = setting("STANDIN_CUDA_HOST_ALIAS", 0),
                         .has_peer_access = setting("STANDIN_CUDA_PEERS", 1),
                         .has_peer_atomics = setting("STANDIN_CUDA_ATOMICS", 1),
                         .has_vmm = setting("STANDIN_CUDA_VMM", 1),
                         .drops_peer_writes = setting("STANDIN_CUDA_DROPS_WRITES", 0),
                         .exclusive_folder = getenv("STANDIN_CUDA_EXCLUSIVE")};
  if (setting("STANDIN_CUDA_REPORT", 0)) atexit(report_counts);
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  ENTER(NEEDS_NOTHING);
  REQUIRE(version);
  *version = 12040;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER(NEEDS_INIT);
  REQUIRE(count);
  *count = device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER(NEEDS_INIT);
  REQUIRE(device);
  TRY(check_device(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  ENTER(NEEDS_INIT);
  REQUIRE(name && length > 0);
  TRY(check_device(device));
  snprintf(name, (size_t)length, "Stand-in GPU %d", devices[device].number);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *name, int length, CUdevice device) {
  ENTER(NEEDS_INIT);
  REQUIRE(name && length > 0);
  TRY(check_device(device));
  snprintf(name, (size_t)length, "0000:%02x:00.0", devices[device].number + 1);
  return CUDA_SUCCESS;
}

static CUresult get_uuid(unsigned char *uuid, CUdevice device) {
  /* Bytes on both sides of 0x10 and 0x80 show up a formatter that drops zeros or extends signs. */
  static const unsigned char pattern[16] = {0x50, 0x0d, 0x1e, 0xf0, 0x07, 0xa1, 0x4b, 0x02,
                                            0x9c, 0x33, 0xde, 0x71, 0xce, 0x08, 0x80, 0x6f};
  REQUIRE(uuid);
  TRY(check_device(device));
  memcpy(uuid, pattern, sizeof pattern);
  uuid[0] += (unsigned char)devices[device].number;
  /* Real UUIDs may hold a zero byte, where libomptarget 22 cuts a device's name short. */
  if (devices[device].number % 2) uuid[4] = 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(unsigned char *uuid, CUdevice device) {
  ENTER(NEEDS_INIT);
  return get_uuid(uuid, device);
}

CUresult cuDeviceGetUuid_v2(unsigned char *uuid, CUdevice device) {
  ENTER(NEEDS_INIT);
  return get_uuid(uuid, device);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  ENTER(NEEDS_INIT);
  REQUIRE(bytes);
  TRY(check_device(device));
  *bytes = devices[device].total;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  ENTER(NEEDS_INIT);
  REQUIRE(can);
  TRY(check_device(device));
  TRY(check_device(peer));
  *can = model.has_peer_access && device != peer;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, int attribute, CUdevice device, CUdevice peer) {
  enum { NATIVE_ATOMIC_SUPPORTED = 3 };
  ENTER(NEEDS_INIT);
  REQUIRE(value);
  TRY(check_device(device));
  TRY(check_device(peer));
  if (device == peer) return MISUSE(INVALID_DEVICE, "a device is no peer of its own");
  if (attribute != NATIVE_ATOMIC_SUPPORTED)
    return MISUSE(NOT_SUPPORTED, "attribute %d is not modelled", attribute);
  *value = model.has_peer_access && model.has_peer_atomics;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
  ENTER(NEEDS_INIT);
  REQUIRE(value);
  TRY(check_device(device));
  const int bus = devices[device].number + 1, vmm = model.has_vmm;
  const int mode = model.exclusive_folder ? 3 : 0;
  const int major = model.architecture / 10, minor = model.architecture % 10;
  const int known[][2] = {
      {1, 1024},        /* threads in a block */
      {2, 1024},        /* block extent in x */
      {3, 1024},        /* block extent in y */
      {4, 64},          /* block extent in z */
      {5, INT32_MAX},   /* grid extent in x */
      {6, 65535},       /* grid extent in y */
      {7, 65535},       /* grid extent in z */
      {8, 49152},       /* shared memory of a block */
      {9, 65536},       /* constant memory */
      {10, 32},         /* warp size */
      {11, INT32_MAX},  /* largest pitch */
      {12, 65536},      /* registers of a block */
      {13, 1000000},    /* clock, in kHz */
      {15, 1},          /* copies overlap kernels */
      {16, 4},          /* multiprocessors */
      {17, 0},          /* kernels have a time limit */
      {18, 0},          /* integrated */
      {19, 1},          /* maps host memory */
      {20, mode},       /* compute mode */
      {31, 1},          /* concurrent kernels */
      {33, bus},        /* PCI bus */
      {34, 0},          /* PCI device */
      {50, 0},          /* PCI domain */
      {39, 2048},       /* threads on a multiprocessor */
      {40, 2},          /* copy engines */
      {41, 1},          /* unified addressing */
      {75, major},      /* compute capability, major */
      {76, minor},      /* compute capability, minor */
      {82, 65536},      /* registers of a multiprocessor */
      {83, 1},          /* managed memory */
      {88, 0},          /* kernels reach pageable memory */
      {89, 1},          /* concurrent managed access */
      {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, !model.alias_registered},
      {97, 49152}, /* shared memory of a block, on request */
      {99, 1},     /* registers host memory */
      {102, vmm},  /* virtual memory management */
      {103, vmm},  /* the same, with export to file descriptors */
      {110, vmm},  /* the same, with GPUDirect RDMA */
      {113, 1},    /* registers read-only host memory */
      {115, 0},    /* memory pools */
      {133, 0},    /* MPS */
  };
  for (size_t i = 0; i < LENGTH(known); i++) {
    if (known[i][0] != attribute) continue;
    *value = known[i][1];
    return CUDA_SUCCESS;
  }
  return MISUSE(NOT_SUPPORTED, "attribute %d is not modelled", attribute);
}
