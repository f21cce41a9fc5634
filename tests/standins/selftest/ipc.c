/* What processes share: plain allocations, a stream's stores, and GPUs in exclusive-process mode. */
#include "selftest.h"

/* PE 0 makes a block that starts with a 7, and all get its handle. Each PE has its own GPU, if there are two. */
static CUdeviceptr block_of_pe_0(CUipcMemHandle *handle) {
  CUcontext context;
  int count;
  OK(cuInit(0) || cuDeviceGetCount(&count));
  OK(cuDevicePrimaryCtxRetain(&context, me % count) || cuCtxSetCurrent(context));
  CUdeviceptr block = 0;
  if (me == 0) {
    *word(block = device_block(MIB)) = 7;
    OK(cuIpcGetMemHandle(&shared->handle, block));
  }
  barrier();
  *handle = shared->handle;
  return block;
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle) {
  return cuIpcOpenMemHandle_v2(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static uint32_t word_after_a_peer_s_write(void) {
  CUipcMemHandle handle;
  CUdeviceptr block = block_of_pe_0(&handle);
  if (me == 1) {
    CHECK(!open_handle(&block, handle) && *word(block) == 7);
    CUstream stream = stream_with(0);
    OK(cuMemsetD32Async(block, 8, 1, stream) || cuStreamSynchronize(stream));
  }
  barrier();
  return *word(block);
}

static void a_peer_s_write_arrives(void) { CHECK(word_after_a_peer_s_write() == 8); }

static void a_peer_s_write_can_be_dropped(void) { CHECK(word_after_a_peer_s_write() == 7); }

static void an_import_needs_peer_access(void) {
  CUipcMemHandle handle;
  CUdeviceptr block = block_of_pe_0(&handle);
  if (me == 1) CHECK(open_handle(&block, handle) == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  barrier();
}

static void the_maker_cannot_open_a_handle(void) {
  CUipcMemHandle handle;
  CUdeviceptr block = block_of_pe_0(&handle);
  CHECK(open_handle(&block, handle));
}

static void freed_memory_cannot_be_opened(void) {
  CUipcMemHandle handle;
  CUdeviceptr block = block_of_pe_0(&handle);
  if (me == 0) OK(cuMemFree_v2(block));
  barrier();
  if (me == 1) CHECK(open_handle(&block, handle));
  barrier();
}

static void a_store_runs_with_no_further_call(void) {
  start_cuda();
  CUdeviceptr block = device_block(MIB);
  volatile uint32_t *view = word(block);
  *view = 0;
  OK(cuStreamWriteValue32_v2(stream_with(0), block, 5, 0));
  while (*view != 5) usleep(100);
}

static void one_process_has_a_gpu_in_exclusive_mode(void) {
  if (me == 0) CHECK(mkdtemp(strcpy(shared->folder, "/tmp/standin-XXXXXX")));
  barrier();
  OK(setenv("STANDIN_CUDA_EXCLUSIVE", shared->folder, 1));
  if (me == 0) start_cuda();
  barrier();
  CUcontext context;
  if (me == 1) CHECK(!cuInit(0) && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_ERROR_DEVICE_UNAVAILABLE);
  barrier();
  if (me == 0) OK(chdir(shared->folder) || unlink("gpu-0") || rmdir(shared->folder));
}

const struct test ipc_tests[] = {
    {CASE(a_peer_s_write_arrives), 2, 0, NULL, "STANDIN_CUDA_DEVICES=2"},
    {CASE(a_peer_s_write_can_be_dropped), 2, 0, NULL, "STANDIN_CUDA_DEVICES=2 STANDIN_CUDA_DROPS_WRITES=1"},
    {CASE(an_import_needs_peer_access), 2, 0, NULL, "STANDIN_CUDA_DEVICES=2 STANDIN_CUDA_PEERS=0"},
    {CASE(the_maker_cannot_open_a_handle), 1, 0, "this process made", NULL},
    {CASE(freed_memory_cannot_be_opened), 2, 0, "has freed", NULL},
    {CASE(a_store_runs_with_no_further_call), 1, 0, NULL, NULL},
    {CASE(one_process_has_a_gpu_in_exclusive_mode), 2, 0, NULL, NULL},
    {0},
};
