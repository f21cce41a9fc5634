/* Shows that the stand-ins' rules bite. Each case runs in processes of its own, one for each PE. */
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/api.h"
#include "hsa/api.h"
#include "nvshmem/api.h"
#include "standins.h"

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                      \
      _exit(1);                                                                                    \
    }                                                                                              \
  } while (0)
#define OK(call) CHECK((call) == 0)

#define GIB ((size_t)1 << 30)

static int me, pes;

/* What the PEs of a case share, apart from NVSHMEM. */
static struct {
  pthread_barrier_t barrier;
  struct unique_id id;
} *shared;

static void barrier(void) { pthread_barrier_wait(&shared->barrier); }

static CUcontext start_cuda(void) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  return context;
}

static CUdeviceptr device_block(size_t bytes) {
  CUdeviceptr block;
  OK(cuMemAlloc_v2(&block, bytes));
  return block;
}

static CUstream stream_with(unsigned flags) {
  CUstream stream;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

/* A word of device memory, as it is now. */
static uint32_t *word(CUdeviceptr address) {
  uint32_t *view = standin_cuda_view(address, sizeof *view);
  CHECK(view);
  return view;
}

#define WORD(pointer) (*word((uintptr_t)(pointer)))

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

static void kernels_run_late_and_faults_stick(void) {
  start_cuda();
  CUmodule module;
  CUfunction fill, unknown;
  OK(cuModuleLoadData(&module, ".version 7.0 .entry fill_u32 .entry unknown"));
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

static void hsa_wants_whole_mapped_pages(void) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct svm_attribute coarse = {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
                                 HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED};
  CHECK(hsa_amd_svm_attributes_set(pages, page, &coarse, 1) == HSA_STATUS_ERROR_NOT_INITIALIZED);
  OK(hsa_init());
  OK(munmap(pages + page, page));
  CHECK(hsa_amd_svm_attributes_set(pages, 8, &coarse, 1) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
  CHECK(hsa_amd_svm_attributes_set(pages, 2 * page, &coarse, 1) ==
        HSA_STATUS_ERROR_INVALID_ARGUMENT);
  OK(hsa_amd_svm_attributes_set(pages, page, &coarse, 1));
  struct standin_hsa_record record;
  CHECK(standin_hsa_record(0, &record) && record.address == pages && record.value == 1);
  CHECK(!standin_hsa_record(1, &record));
}

static void start_nvshmem(void) {
  start_cuda();
  if (me == 0) {
    shared->id.version = VERSION_1(struct unique_id);
    OK(nvshmemx_get_uniqueid(&shared->id));
  }
  barrier();
  struct init_attr attr = {.version = VERSION_1(struct init_attr),
                           .args.version = VERSION_1(struct init_args),
                           .args.unique.version = VERSION_1(struct unique_id_args)};
  OK(nvshmemx_set_attr_uniqueid_args(me, pes, &shared->id, &attr));
  OK(nvshmemx_hostlib_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr));
}

/* Starts NVSHMEM, and gives a symmetric block of 8 words that is zero on every PE. */
static uint32_t *symmetric_words(void) {
  start_nvshmem();
  uint32_t *words = nvshmem_malloc(32);
  memset(&WORD(words), 0, 32);
  barrier();
  return words;
}

static int next(void) { return (me + 1) % pes; }

/* Whether this PE's word is as expected, while no PE does anything else. */
static bool holds(uint32_t *address, uint32_t expected) {
  barrier();
  bool equal = WORD(address) == expected;
  barrier();
  return equal;
}

static void puts_land_at_quiet_in_fence_order(void) {
  uint32_t *words = symmetric_words(), one = 1, two = 2;
  CHECK(nvshmem_my_pe() == me && nvshmemx_init_status() == NVSHMEM_STATUS_LIMITED_MPG);
  nvshmem_putmem(words, &one, 4, next());
  nvshmem_putmem(words + 1, &one, 4, next());
  nvshmem_putmem(words + 1, &two, 4, next());
  nvshmem_fence();
  nvshmem_putmem_nbi(words, &two, 4, next());
  one = two = 3;
  CHECK(holds(words, 0));
  nvshmem_quiet();
  CHECK(holds(words, 3) && holds(words + 1, 1));
  OK(cuMemcpyDtoH_v2(&one, (uintptr_t)nvshmem_ptr(words + 1, next()), 4));
  CHECK(one == 1);
  nvshmem_free(words);
  nvshmemx_hostlib_finalize();
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
}

static void stream_puts_need_the_streams_quiet(void) {
  uint32_t *words = symmetric_words();
  static uint32_t local[2] = {5};
  CUstream stream = stream_with(CU_STREAM_NON_BLOCKING);
  CHECK(!nvshmem_ptr(words, next()) && nvshmem_ptr(words, me) == words);
  OK(nvshmemx_buffer_register(local, sizeof local));
  nvshmemx_putmem_nbi_on_stream(words, local, 4, next(), stream);
  OK(cuStreamSynchronize(stream));
  nvshmem_quiet();
  nvshmemx_quiet_on_stream(stream);
  CHECK(holds(words, 0));
  OK(cuStreamSynchronize(stream));
  CHECK(holds(words, 5));
  nvshmemx_getmem_on_stream(local + 1, words, 4, next(), stream);
  uint64_t *signal = (uint64_t *)words + 2;
  nvshmemx_putmem_signal_on_stream(words + 1, local + 1, 4, signal, 9, NVSHMEM_SIGNAL_ADD, next(),
                                   stream);
  CHECK(local[1] == 0);
  OK(cuStreamSynchronize(stream));
  CHECK(holds(words + 1, 5) && nvshmem_signal_fetch(signal) == 9);
  OK(nvshmemx_buffer_unregister(local));
  nvshmemx_hostlib_finalize();
}

static void network_put_from_unregistered_memory(void) {
  nvshmem_putmem(symmetric_words(), &me, 4, next());
}

static void put_past_the_block(void) { nvshmem_putmem(symmetric_words() + 8, &me, 4, me); }

static void unregister_before_quiet(void) {
  uint32_t *words = symmetric_words();
  OK(nvshmemx_buffer_register(&me, sizeof me));
  nvshmem_putmem_nbi(words, &me, 4, me);
  nvshmemx_buffer_unregister(&me);
}

static void unequal_sizes(void) {
  start_nvshmem();
  nvshmem_malloc(8 + (size_t)me);
}

static void call_without_context(void) {
  start_nvshmem();
  OK(cuCtxSetCurrent(NULL));
  nvshmem_quiet();
}

static void *keep_calling(void *context) {
  OK(cuCtxSetCurrent(context));
  for (;;) nvshmem_quiet();
  return NULL;
}

static void calls_from_two_threads(void) {
  start_nvshmem();
  pthread_t thread;
  OK(pthread_create(&thread, NULL, keep_calling, start_cuda()));
  keep_calling(start_cuda());
}

static void failed_start_shows_only_in_the_status(void) {
  start_nvshmem();
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
  nvshmemx_hostlib_finalize();
}

static void without_flags_each_pe_is_alone(void) {
  start_cuda();
  OK(nvshmemx_hostlib_init_attr(0, NULL));
  CHECK(nvshmem_my_pe() == 0 && nvshmem_n_pes() == 1);
}

static void pe_numbers_can_be_wrong(void) {
  start_nvshmem();
  CHECK(nvshmem_my_pe() == next());
}

static void heap_grows_until_the_gpu_is_full(void) {
  start_nvshmem();
  CHECK(nvshmem_malloc(8 * GIB));
  nvshmem_malloc(8 * GIB - 1);
}

static void fixed_heap_gives_null(void) {
  start_nvshmem();
  CHECK(!nvshmem_malloc(2 * GIB) && nvshmem_align(4096, GIB));
}

static const struct test {
  const char *name;
  void (*body)(void);
  int pes;
  int ending;          /* of every PE: an exit status, or a signal negated */
  const char *message; /* that some PE must print */
  char *setting;
} tests[] = {
#define CASE(body) #body, body
    {CASE(device_memory_faults_on_the_cpu), 1, -SIGSEGV, "", NULL},
    {CASE(contexts_are_per_thread_and_counted), 1, 0, "no context is current", NULL},
    {CASE(copies_stay_inside_their_block), 1, 0, "run past", NULL},
    {CASE(work_waits_for_its_own_stream), 1, 0, "", NULL},
    {CASE(registration_is_by_the_byte), 1, 0, "", "STANDIN_CUDA_HOST_ALIAS=1"},
    {CASE(failures_are_injected_and_counted), 1, 0, "", "STANDIN_CUDA_FAIL=cuMemAlloc_v2:2:999"},
    {CASE(kernels_run_late_and_faults_stick), 1, 0, "no host function", NULL},
    {CASE(hsa_wants_whole_mapped_pages), 1, 0, "", NULL},
    {CASE(puts_land_at_quiet_in_fence_order), 3, 0, "", NULL},
    {CASE(stream_puts_need_the_streams_quiet), 2, 0, "", "STANDIN_NVSHMEM_NETWORK=1"},
    {CASE(network_put_from_unregistered_memory), 2, 99, "nor registered",
     "STANDIN_NVSHMEM_NETWORK=1"},
    {CASE(put_past_the_block), 1, 99, "one symmetric block", NULL},
    {CASE(unregister_before_quiet), 1, 99, "before its quiet", NULL},
    {CASE(unequal_sizes), 2, 99, "the size is 8 here and 9", NULL},
    {CASE(call_without_context), 1, 99, "not current", NULL},
    {CASE(calls_from_two_threads), 1, 99, "must be serialised", NULL},
    {CASE(failed_start_shows_only_in_the_status), 2, 99, "not initialised",
     "STANDIN_NVSHMEM_FAIL=init"},
    {CASE(without_flags_each_pe_is_alone), 2, 0, "", NULL},
    {CASE(pe_numbers_can_be_wrong), 2, 0, "", "STANDIN_NVSHMEM_FAIL=renumber"},
    {CASE(heap_grows_until_the_gpu_is_full), 1, 99, "no room for 8589934592", NULL},
    {CASE(fixed_heap_gives_null), 2, 0, "", "NVSHMEM_DISABLE_CUDA_VMM=1"},
};

static bool passes(const struct test *test) {
  pthread_barrierattr_t across_processes;
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED);
  OK(pthread_barrierattr_init(&across_processes));
  OK(pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED));
  OK(pthread_barrier_init(&shared->barrier, &across_processes, (unsigned)test->pes));
  FILE *log = tmpfile();
  CHECK(log);

  for (me = 0, pes = test->pes; me < pes; me++) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child) continue;
    alarm(20);
    dup2(fileno(log), STDERR_FILENO);
    clearenv();
    if (test->setting) putenv(test->setting);
    test->body();
    _exit(0);
  }
  bool passed = true;
  for (int status; wait(&status) > 0;)
    passed &= (WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status)) == test->ending;

  char text[4096] = "";
  passed &= pread(fileno(log), text, sizeof text - 1, 0) >= 0 && strstr(text, test->message);
  printf("%s %s\n%s", passed ? "ok  " : "FAIL", test->name, passed ? "" : text);
  fclose(log);
  return passed;
}

int main(void) {
  OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  bool passed = true;
  for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) passed &= passes(&tests[i]);
  return !passed;
}
