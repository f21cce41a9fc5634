/* NVSHMEM's start, heap and transfers. */
#include <glob.h>

#include "selftest.h"

static void start_nvshmem(void) {
  OK(setenv("NVSHMEM_DISABLE_NVLS", "1", 0));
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

/* The length of the driver's allocation under the start of a block that the heap must grow for. */
static size_t allocation_under_a_large_block(void) {
  start_nvshmem();
  CUdeviceptr block = (uintptr_t)nvshmem_malloc(GIB);
  size_t bytes;
  OK(cuMemGetAddressRange_v2(NULL, &bytes, block));
  CHECK(standin_cuda_view(block, GIB));
  return bytes;
}

static void growth_leaves_a_seam(void) { CHECK(allocation_under_a_large_block() == GIB / 2); }

static void fixed_heap_has_no_seam(void) { CHECK(allocation_under_a_large_block() == GIB); }

static void peers_are_near_and_far(void) {
  uint32_t *words = symmetric_words();
  for (int pe = 0; pe < pes; pe++) CHECK(!nvshmem_ptr(words, pe) == (pe / 2 != me / 2));
  CHECK(nvshmem_team_n_pes(NVSHMEM_TEAM_SHARED) == (me < 2 ? 2 : 1));
}

static void far_peers_need_a_transport(void) {
  start_nvshmem();
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
}

static void late_failure_shows_only_in_a_crash(void) {
  start_nvshmem();
  CHECK(nvshmemx_init_status() >= NVSHMEM_STATUS_IS_INITIALIZED);
  nvshmem_team_n_pes(NVSHMEM_TEAM_SHARED);
}

static void late_failure_leaves_the_others_waiting(void) {
  start_nvshmem();
  nvshmem_malloc(8);
}

static void nvls_fails_late_on_a_shared_gpu(void) { late_failure_shows_only_in_a_crash(); }

static void nvls_starts_on_separate_gpus(void) {
  if (me == 1) putenv("STANDIN_CUDA_FIRST=1");
  CHECK(symmetric_words() && nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
}

static bool has_proxy(void) {
  glob_t threads;
  bool found = false;
  OK(glob("/proc/self/task/*/comm", 0, NULL, &threads));
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    char name[32];
    FILE *file = fopen(threads.gl_pathv[i], "r");
    CHECK(file && fgets(name, sizeof name, file) && fclose(file) == 0);
    found |= strcmp(name, "nvshmem-proxy\n") == 0;
  }
  globfree(&threads);
  return found;
}

/* On PE 0 the last setting comes too late: making a unique id has read them all. */
static void the_proxy_goes_only_with_both_settings(void) {
  putenv("NVSHMEM_DISABLE_NVLS=1");
  struct unique_id id = {.version = VERSION_1(struct unique_id)};
  if (me == 0) OK(nvshmemx_get_uniqueid(&id));
  putenv("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY=1");
  start_nvshmem();
  CHECK(has_proxy() == (me == 0));
  nvshmemx_hostlib_finalize();
}

const struct test nvshmem_tests[] = {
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
    {CASE(growth_leaves_a_seam), 1, 0, NULL, NULL},
    {CASE(fixed_heap_has_no_seam), 1, 0, NULL, "NVSHMEM_DISABLE_CUDA_VMM=1"},
    {CASE(peers_are_near_and_far), 3, 0, NULL, "STANDIN_NVSHMEM_PES_PER_NODE=2"},
    {CASE(far_peers_need_a_transport), 3, 0, NULL,
     "STANDIN_NVSHMEM_PES_PER_NODE=2 NVSHMEM_REMOTE_TRANSPORT=none"},
    {CASE(late_failure_shows_only_in_a_crash), 2, -SIGSEGV, NULL, "STANDIN_NVSHMEM_FAIL=late"},
    {CASE(late_failure_leaves_the_others_waiting), 2, 99, "PE 1 didn't come",
     "STANDIN_NVSHMEM_FAIL=late:1 STANDIN_NVSHMEM_TIMEOUT=1"},
    {CASE(nvls_fails_late_on_a_shared_gpu), 2, -SIGSEGV, NULL, "NVSHMEM_DISABLE_NVLS=0"},
    {CASE(nvls_starts_on_separate_gpus), 2, 0, NULL, "NVSHMEM_DISABLE_NVLS=0"},
    {CASE(the_proxy_goes_only_with_both_settings), 2, 0, NULL, "NVSHMEM_REMOTE_TRANSPORT=none"},
    {0},
};
