/* The driver's virtual memory management, within a process and between two. */
#include "selftest.h"

#define GRANULE (2 * MIB)

enum { DESCRIPTOR = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR };

static CUresult try_create(CUmemGenericAllocationHandle *handle, size_t bytes, int handle_types) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, handle_types,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  return cuMemCreate(handle, bytes, &properties, 0);
}

static CUmemGenericAllocationHandle create(size_t bytes, int handle_types) {
  CUmemGenericAllocationHandle handle;
  OK(try_create(&handle, bytes, handle_types));
  return handle;
}

static CUdeviceptr reserve(size_t bytes) {
  CUdeviceptr address;
  OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

static CUresult grant(CUdeviceptr address, size_t bytes, int device) {
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuMemSetAccess(address, bytes, &access, 1);
}

/* Two mappings side by side, that device 0 has access to. */
static CUdeviceptr two_mappings(void) {
  start_cuda();
  CUdeviceptr base = reserve(1024 * GIB);
  for (size_t i = 0; i < 2; i++)
    OK(cuMemMap(base + i * GRANULE, GRANULE, 0, create(GRANULE, 0), 0));
  OK(grant(base, 2 * GRANULE, 0));
  return base;
}

static size_t used(void) {
  size_t available, total;
  OK(cuMemGetInfo_v2(&available, &total));
  return total - available;
}

static void mappings_fault_on_the_cpu(void) { *(volatile char *)two_mappings() = 1; }

static void mappings_are_whole_and_need_access(void) {
  start_cuda();
  CUdeviceptr base = reserve(3 * GRANULE);
  CUmemGenericAllocationHandle handle = create(2 * GRANULE, 0), other;
  int file;
  CHECK(try_create(&other, MIB, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(try_create(&other, 16 * GIB, 0) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemExportToShareableHandle(&file, handle, DESCRIPTOR, 0));
  CHECK(cuMemMap(base, GRANULE, GRANULE, handle, 0));
  CHECK(cuMemMap(base + 2 * GRANULE, 2 * GRANULE, 0, handle, 0));
  OK(cuMemMap(base, 2 * GRANULE, 0, handle, 0));
  CHECK(cuMemMap(base + GRANULE, 2 * GRANULE, 0, handle, 0));
  CHECK(cuMemsetD8_v2(base, 0, 1) && grant(base, GRANULE, 0) && grant(base, 3 * GRANULE, 0));
  OK(grant(base, 2 * GRANULE, 1));
  CHECK(cuMemsetD8_v2(base, 0, 1));
  OK(grant(base, 2 * GRANULE, 0));
  OK(cuMemsetD8_v2(base, 0, 1));
  OK(cuCtxSynchronize());
  CHECK(cuMemUnmap(base, GRANULE) && cuMemAddressFree(base, 3 * GRANULE) && cuMemFree_v2(base));
  OK(cuMemRelease(handle));
  CHECK(cuMemRelease(handle) && used() == 2 * GRANULE);
  OK(cuMemUnmap(base, 2 * GRANULE));
  CHECK(used() == 0 && standin_cuda_live(STANDIN_CUDA_MAPPED) == 0);
  OK(cuMemAddressFree(base, 3 * GRANULE));
}

static void mappings_have_no_ipc_handle(void) {
  CUipcMemHandle handle;
  CHECK(cuIpcGetMemHandle(&handle, two_mappings()) == CUDA_ERROR_INVALID_VALUE);
}

static void only_1d_work_crosses_a_seam(void) {
  CUdeviceptr seam = two_mappings() + GRANULE, start;
  size_t bytes;
  OK(cuMemGetAddressRange_v2(&start, &bytes, seam + 1));
  CHECK(start == seam && bytes == GRANULE);
  char host[8];
  OK(cuMemsetD8_v2(seam - 4, 'a', 8));
  OK(cuMemcpyDtoH_v2(host, seam - 4, 8));
  OK(memcmp(host, "aaaaaaaa", 8));
  CHECK(!standin_cuda_view(seam + GRANULE - 4, 8));
  CUDA_MEMCPY2D rows = {.from = {.memory_type = CU_MEMORYTYPE_HOST, .host = host, .pitch = 2},
                        .to = {.memory_type = CU_MEMORYTYPE_DEVICE, .device = seam - 4, .pitch = 4},
                        .width = 2,
                        .height = 2};
  CHECK(cuMemcpy2D_v2(&rows) == CUDA_ERROR_INVALID_VALUE);
  rows.to.device = seam;
  OK(cuMemcpy2D_v2(&rows));
}

static void unmapping_does_not_wait(void) {
  CUdeviceptr base = two_mappings();
  OK(cuMemsetD8Async(base, 0, 1, NULL));
  OK(cuMemUnmap(base, 2 * GRANULE));
  CHECK(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
}

/* Both PEs call this. PE 0's `file` is closed there, and PE 1 gets it as the result. */
static int hand_over(int file) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof file)] = {0};
  struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (me == 1) {
    OK(recvmsg(shared->sockets[1], &message, 0));
    memcpy(&file, CMSG_DATA(header), sizeof file);
    return file;
  }
  *header = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &file, sizeof file);
  OK(sendmsg(shared->sockets[0], &message, 0));
  OK(close(file));
  return -1;
}

static CUresult import(CUmemGenericAllocationHandle *handle, int file) {
  return cuMemImportFromShareableHandle(handle, (void *)(intptr_t)file, DESCRIPTOR);
}

/* PE 0 makes a granule that starts with a 7, and lets go of it. PE 1 gets its descriptor. */
static int granule_of_pe_0(void) {
  start_cuda();
  int file = -1;
  if (me == 0) {
    CUmemGenericAllocationHandle handle = create(GRANULE, DESCRIPTOR);
    CUdeviceptr base = reserve(GRANULE);
    OK(cuMemMap(base, GRANULE, 0, handle, 0));
    OK(grant(base, GRANULE, 0));
    *word(base) = 7;
    OK(cuMemExportToShareableHandle(&file, handle, DESCRIPTOR, 0));
    OK(cuMemUnmap(base, GRANULE));
    OK(cuMemRelease(handle));
  }
  return hand_over(file);
}

static void check_pe_0_uses(size_t bytes) {
  barrier();
  CHECK(used() == (me == 0 ? bytes : 0));
  barrier();
}

static void memory_lives_until_every_process_lets_go(void) {
  int file = granule_of_pe_0();
  CUdeviceptr base = reserve(GRANULE);
  CUmemGenericAllocationHandle handle = 0;
  check_pe_0_uses(GRANULE);
  if (me == 1) OK(import(&handle, file) || close(file));
  check_pe_0_uses(GRANULE);
  if (me == 1) OK(cuMemMap(base, GRANULE, 0, handle, 0) || cuMemRelease(handle));
  check_pe_0_uses(GRANULE);
  if (me == 1) CHECK(!grant(base, GRANULE, 0) && *word(base) == 7 && !cuMemUnmap(base, GRANULE));
  check_pe_0_uses(0);
}

static void the_maker_cannot_import(void) {
  start_cuda();
  CUmemGenericAllocationHandle handle = create(GRANULE, DESCRIPTOR);
  int file;
  OK(cuMemExportToShareableHandle(&file, handle, DESCRIPTOR, 0));
  CHECK(import(&handle, file) && import(&handle, STDERR_FILENO));
}

static void a_hidden_gpus_memory_cannot_be_imported(void) {
  if (me == 1) putenv("STANDIN_CUDA_FIRST=1");
  int file = granule_of_pe_0();
  unsigned char uuid[16];
  OK(cuDeviceGetUuid_v2(uuid, 0));
  CHECK(uuid[0] == 0x50 + me);
  CUmemGenericAllocationHandle handle;
  if (me == 1) CHECK(import(&handle, file) == CUDA_ERROR_INVALID_DEVICE);
}

static void peer_access_can_be_missing(void) {
  CHECK(grant(two_mappings(), GRANULE, 1) == CUDA_ERROR_INVALID_DEVICE);
  int can;
  CHECK(!cuDeviceCanAccessPeer(&can, 1, 0) && !can);
}

static void virtual_memory_can_be_missing(void) {
  start_cuda();
  int has;
  CUmemGenericAllocationHandle handle;
  CHECK(!cuDeviceGetAttribute(&has, 102, 0) && !has);
  CHECK(try_create(&handle, GRANULE, 0) == CUDA_ERROR_NOT_SUPPORTED);
}

const struct test virtual_memory_tests[] = {
    {CASE(mappings_fault_on_the_cpu), 1, -SIGSEGV, NULL, NULL},
    {CASE(mappings_are_whole_and_need_access), 1, 0, "for device 0", "STANDIN_CUDA_DEVICES=2"},
    {CASE(mappings_have_no_ipc_handle), 1, 0, NULL, NULL},
    {CASE(only_1d_work_crosses_a_seam), 1, 0, NULL, NULL},
    {CASE(unmapping_does_not_wait), 1, 0, "went away", NULL},
    {CASE(memory_lives_until_every_process_lets_go), 2, 0, NULL, NULL},
    {CASE(the_maker_cannot_import), 1, 0, "this process made", NULL},
    {CASE(a_hidden_gpus_memory_cannot_be_imported), 2, 0, NULL, NULL},
    {CASE(peer_access_can_be_missing), 1, 0, NULL, "STANDIN_CUDA_DEVICES=2 STANDIN_CUDA_PEERS=0"},
    {CASE(virtual_memory_can_be_missing), 1, 0, NULL, "STANDIN_CUDA_VMM=0"},
    {0},
};
