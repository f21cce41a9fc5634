/* Images, launches, and the kernels that the driver holds. */
#include "selftest.h"

static void kernels_run_late_and_faults_stick(void) {
  start_cuda();
  CUmodule module;
  CUfunction fill, unknown;
  OK(cuModuleLoadData(&module, ".version 7.0 .target sm_52 .entry unknown() .entry fill_u32("
                               ".param .u64 words, .param .u32 value, .param .u64 count)"));
  OK(cuModuleGetFunction(&fill, module, "fill_u32"));
  OK(cuModuleGetFunction(&unknown, module, "unknown"));
  CUdeviceptr block = device_block(8);
  uint32_t value = 7;
  uint64_t count = 2;
  void *parameters[] = {&block, &value, &count};
  CHECK(cuLaunchKernel(unknown, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL) ==
        CUDA_ERROR_NOT_SUPPORTED);
  OK(cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
  count = 3;
  CHECK(*word(block + 4) != 7);
  OK(cuCtxSynchronize());
  CHECK(*word(block + 4) == 7);
  OK(cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
  CHECK(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(cuMemAlloc_v2(&block, 8) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

static CUfunction load(const char *name, const char *parameters) {
  char ptx[256];
  snprintf(ptx, sizeof ptx, ".version 6.0 .target sm_52 .entry %s(%s)", name, parameters);
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module, ptx));
  OK(cuModuleGetFunction(&function, module, name));
  return function;
}

static void ptx_must_suit_the_device_and_the_body(void) {
  start_cuda();
  CUmodule module;
  CHECK(cuModuleLoadData(&module, ".version 7.0 .target sm_70") == CUDA_ERROR_INVALID_PTX);
  uint64_t zero = 0;
  void *parameters[] = {&zero, &zero, &zero};
  const char *wrong[] = {".param .u64 a", ".param .u64 a, .param .align 4 .b8 b[8], .param .u64 c"};
  for (int i = 0; i < 2; i++)
    CHECK(cuLaunchKernel(load("fill_u32", wrong[i]), 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL) ==
          CUDA_ERROR_INVALID_VALUE);
}

/* Adds `count` entries to a table of 64-bit integers, with packed parameters. */
static CUresult add_entries(CUdeviceptr table, const void *entries, uint64_t count) {
  CUfunction apply = load("symmap_apply", ".param .u64 a, .param .u64 b, .param .u64 c, "
                                          ".param .u64 d, .param .u64 e");
  uint64_t values[] = {table, (uintptr_t)entries, count, 1, 0};
  size_t bytes = sizeof values - 8;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, values, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   NULL};
  CUlaunchConfig config = {.grid = {3, 1, 1}, .block = {5, 1, 1}};
  CHECK(cuLaunchKernelEx(&config, apply, NULL, extra) == CUDA_ERROR_INVALID_VALUE);
  bytes = sizeof values;
  OK(cuLaunchKernelEx(&config, apply, NULL, extra));
  return cuCtxSynchronize();
}

/* 100 entries, each of which adds its number to element 1. */
static void *pinned_entries(void) {
  uint64_t(*entries)[2];
  OK(cuMemHostAlloc((void **)&entries, 100 * sizeof *entries, 0));
  for (uint64_t i = 0; i < 100; i++) entries[i][0] = 1, entries[i][1] = i;
  return entries;
}

static void each_thread_runs_once(void) {
  start_cuda();
  CUdeviceptr table = device_block(16);
  OK(cuMemsetD8_v2(table, 0, 16));
  OK(add_entries(table, pinned_entries(), 100));
  CHECK(*word(table + 8) == 4950);
}

static void kernels_fault_on_pageable_memory(void) {
  start_cuda();
  CHECK(add_entries(device_block(8), (uint64_t[]){0, 0}, 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void kernels_fault_past_a_block(void) {
  start_cuda();
  CHECK(add_entries(device_block(15), pinned_entries(), 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void kernels_fault_on_misalignment(void) {
  start_cuda();
  CHECK(add_entries(device_block(32) + 4, pinned_entries(), 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void kernels_fault_on_another_devices_memory(void) {
  CUcontext first = start_cuda(), second;
  CUdeviceptr table = device_block(16);
  OK(cuCtxCreate_v2(&second, 0, 1));
  CHECK(add_entries(table, pinned_entries(), 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
  OK(cuCtxCreate_v2(&second, 0, 1));
  OK(cuCtxEnablePeerAccess(first, 0));
  OK(add_entries(table, pinned_entries(), 1));
}

const struct test kernel_tests[] = {
    {CASE(kernels_run_late_and_faults_stick), 1, 0, "no host function", NULL},
    {CASE(ptx_must_suit_the_device_and_the_body), 1, 0, "8 bytes in its image and 4", NULL},
    {CASE(each_thread_runs_once), 1, 0, "takes 40 bytes", NULL},
    {CASE(kernels_fault_on_pageable_memory), 1, 0, "out of this device's reach", NULL},
    {CASE(kernels_fault_past_a_block), 1, 0, "out of this device's reach", NULL},
    {CASE(kernels_fault_on_misalignment), 1, 0, "misaligned", NULL},
    {CASE(kernels_fault_on_another_devices_memory), 1, 0, "reach", "STANDIN_CUDA_DEVICES=2"},
    {0},
};
