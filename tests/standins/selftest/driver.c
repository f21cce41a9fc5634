/* The driver's contexts, memory, copies and streams. */
#include "selftest.h"

static void device_memory_faults_on_the_cpu(void) {
  start_cuda();
  *(volatile char *)device_block(8) = 1;
}

static void *allocate_without_context(void *result) {
  CUdeviceptr block;
  *(CUresult *)result = cuMemAlloc_v2(&block, 8);
  return NULL;
}

static void contexts_are_per_thread_and_counted(void) {
  CUdeviceptr block;
  CHECK(cuMemAlloc_v2(&block, 8) == CUDA_ERROR_NOT_INITIALIZED);
  CHECK(start_cuda() == start_cuda());
  pthread_t thread;
  CUresult result;
  OK(pthread_create(&thread, NULL, allocate_without_context, &result));
  OK(pthread_join(thread, NULL));
  CHECK(result == CUDA_ERROR_INVALID_CONTEXT);
  device_block(8);
  OK(cuDevicePrimaryCtxRelease_v2(0));
  CHECK(standin_cuda_live(STANDIN_CUDA_DEVICE) == 1);
  OK(cuDevicePrimaryCtxRelease_v2(0));
  CHECK(standin_cuda_live(STANDIN_CUDA_DEVICE) == 0);
  CHECK(cuMemAlloc_v2(&block, 8) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

static void copies_stay_inside_their_block(void) {
  start_cuda();
  char host[32] = "abcdefgh";
  CUdeviceptr block = device_block(16);
  CHECK(cuMemcpyHtoD_v2(block + 1, host, 16) == CUDA_ERROR_INVALID_VALUE);
  CUDA_MEMCPY2D rows = {.from = {.memory_type = CU_MEMORYTYPE_HOST, .host = host, .pitch = 2},
                        .to = {.memory_type = CU_MEMORYTYPE_DEVICE, .device = block, .pitch = 7},
                        .width = 2,
                        .height = 3};
  OK(cuMemcpy2D_v2(&rows));
  OK(cuMemcpy((uintptr_t)host + 16, block, 16));
  OK(memcmp(host + 30, "ef", 2));
  rows.height = 4;
  CHECK(cuMemcpy2D_v2(&rows) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemFree_v2(block + 1) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFree_v2(block));
  CHECK(cuMemcpy((uintptr_t)host, block, 1) == CUDA_ERROR_INVALID_VALUE);
}

static void work_waits_for_its_own_stream(void) {
  start_cuda();
  CUstream apart = stream_with(CU_STREAM_NON_BLOCKING), other = stream_with(CU_STREAM_NON_BLOCKING);
  CUdeviceptr block = device_block(4);
  uint32_t value = 1, seen;
  OK(cuMemcpyHtoD_v2(block, &value, 4));
  value = 2;
  OK(cuMemcpyDtoHAsync_v2(&seen, block, 4, apart));
  OK(cuStreamSynchronize(apart));
  CHECK(seen != 1);
  CUstream blocking = stream_with(0);
  OK(cuMemcpyDtoHAsync_v2(&seen, block, 4, blocking));
  OK(cuStreamSynchronize(blocking));
  CHECK(seen == 1);

  CUevent event;
  OK(cuEventCreate(&event, 0));
  OK(cuMemcpyHtoDAsync_v2(block, &value, 4, apart));
  OK(cuEventRecord(event, apart));
  OK(cuStreamSynchronize(NULL));
  CHECK(*word(block) == 1);
  OK(cuStreamWaitEvent(other, event, 0));
  OK(cuStreamSynchronize(other));
  CHECK(*word(block) == 2);
}

static void registration_is_by_the_byte(void) {
  start_cuda();
  static _Alignas(256) char host[256];
  OK(cuMemHostRegister_v2(host + 10, 20, 0));
  OK(cuMemHostRegister_v2(host + 30, 20, 0));
  CHECK(cuMemHostRegister_v2(host, 11, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK(cuMemHostUnregister(host + 11) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemHostUnregister(host) == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  CUdeviceptr alias, start;
  OK(cuMemHostGetDevicePointer_v2(&alias, host + 14, 0));
  CHECK(standin_cuda_view(alias, 4) == host + 14 && !standin_cuda_view((uintptr_t)host + 14, 4));
  OK(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (uintptr_t)host + 14));
  CHECK(start == (uintptr_t)host + 10);
  CHECK(cuMemcpyHtoD_v2(device_block(64), host + 30, 64) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemHostUnregister(host + 10));
  CHECK(!standin_cuda_view(alias, 4) && standin_cuda_live(STANDIN_CUDA_REGISTERED) == 1);
}

static void failures_are_injected_and_counted(void) {
  start_cuda();
  CUdeviceptr block = device_block(8);
  CHECK(cuMemAlloc_v2(&block, 8) == CUDA_ERROR_UNKNOWN);
  CHECK(cuMemAlloc_v2(&block, 16 * GIB) == CUDA_ERROR_OUT_OF_MEMORY);
  standin_cuda_fail("cuMemFree_v2", 1, CUDA_ERROR_DEINITIALIZED);
  CHECK(cuMemFree_v2(block) == CUDA_ERROR_DEINITIALIZED);
  OK(cuMemFree_v2(block));
  CHECK(standin_cuda_calls("cuMemAlloc_v2") == 3);
}

static void queries_refuse_before_they_complete(void) {
  start_cuda();
  CUstream stream;
  int priority;
  OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, -100));
  OK(cuStreamGetPriority(stream, &priority));
  CHECK(priority == -5);
  CUdeviceptr block = device_block(4);
  OK(cuStreamQuery(stream));
  OK(cuMemsetD32Async(block, 7, 1, stream));
  for (int i = 0; i < 2; i++) CHECK(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
  CHECK(*word(block) != 7 && standin_cuda_waits() == 0);
  OK(cuStreamQuery(stream));
  OK(cuStreamQuery(stream));
  CHECK(*word(block) == 7 && standin_cuda_waits() == 1);
  OK(cuStreamSynchronize(stream));
  CHECK(standin_cuda_waits() == 2);
}

static void *wait_for_the_device(void *context) {
  OK(cuCtxPushCurrent_v2(context));
  OK(cuCtxSynchronize());
  return NULL;
}

static void a_hold_stops_work_but_not_other_threads(void) {
  CUcontext context = start_cuda();
  CUdeviceptr block = device_block(4);
  static volatile uint64_t released;
  standin_cuda_hold(&released);
  OK(cuMemsetD32Async(block, 7, 1, NULL));
  pthread_t thread;
  OK(pthread_create(&thread, NULL, wait_for_the_device, context));
  while (standin_cuda_waits() == 0) usleep(100);
  for (int i = 0; i < 10; i++) CHECK(cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY);
  CHECK(*word(block) != 7);
  released = 1;
  OK(pthread_join(thread, NULL));
  CHECK(*word(block) == 7);
}

const struct test driver_tests[] = {
    {CASE(device_memory_faults_on_the_cpu), 1, -SIGSEGV, "", NULL},
    {CASE(contexts_are_per_thread_and_counted), 1, 0, "no context is current", NULL},
    {CASE(copies_stay_inside_their_block), 1, 0, "run past", NULL},
    {CASE(work_waits_for_its_own_stream), 1, 0, "", NULL},
    {CASE(registration_is_by_the_byte), 1, 0, "", "STANDIN_CUDA_HOST_ALIAS=1"},
    {CASE(failures_are_injected_and_counted), 1, 0, "", "STANDIN_CUDA_FAIL=cuMemAlloc_v2:2:999"},
    {CASE(queries_refuse_before_they_complete), 1, 0, NULL, NULL},
    {CASE(a_hold_stops_work_but_not_other_threads), 1, 0, NULL, NULL},
    {0},
};
