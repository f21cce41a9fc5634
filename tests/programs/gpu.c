/* libomptarget's CUDA plugin under the hook, on the stand-in driver. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <standins.h>

#include "check.h"

#ifndef STOCK
#include <shmem.h>
#include <symmap.h>
#endif

#define STANDIN(function) ((__typeof__(function) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), #function))

static void small_local_maps(void) {
  long *a = counting(1024, 0);
#ifndef STOCK
  symmap_init();
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#endif
  /* The device starts here, so that the count is of the maps alone. */
  omp_target_free(omp_target_alloc(1 << 20, 0), 0);
  uint64_t before = STANDIN(standin_cuda_calls)("cuMemAlloc_v2");
  for (int i = 0; i < 10000; i++) {
    size_t n = 1 + (size_t)i % 7 * 80;
#pragma omp target data map(a[0 : n], a[512 : n])
    a[0] = 5;
  }
  CHECK(a[0] == 0);
  printf("%lu\n", (unsigned long)(STANDIN(standin_cuda_calls)("cuMemAlloc_v2") - before));
}

#ifdef STOCK
int main(void) { small_local_maps(); }
#else

void *llvm_omp_target_alloc_host(size_t, int), *llvm_omp_target_alloc_shared(size_t, int);
void llvm_omp_target_free_host(void *, int), llvm_omp_target_free_shared(void *, int);

static int made, freed, seen_device;

static void *allocate(size_t bytes, int device) { return made++, seen_device = device, omp_target_alloc(bytes, device); }
static void release(void *address, int device) { freed++, omp_target_free(address, device); }

static void only_device_memory_is_caught(void) {
  long a[2] = {1, 2};
  int last = omp_get_num_devices() - 1;
  CHECK(__tgt_set_device_allocator(last, allocate, release) == 0);
#pragma omp target data map(a) device(last)
  a[0] = 9;
#pragma omp target data map(a) device(last - 1)
  a[1] = 9;
  CHECK(a[0] == 1 && a[1] == 2 && made == 1 && freed == 1 && seen_device == last);
  long *host = llvm_omp_target_alloc_host(8, last), *shared = llvm_omp_target_alloc_shared(8, last);
  *host = *shared = 1;
  llvm_omp_target_free_host(host, last), llvm_omp_target_free_shared(shared, last);
  CHECK(made == 1 && freed == 1 && STANDIN(standin_cuda_live)(STANDIN_CUDA_MANAGED) == 0);
}

/* The GPU has 16 MiB. */
static void idle_blocks_make_room(void) {
  static void *blocks[1536];
  symmap_init();
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
  for (int i = 0; i < 1536; i++) CHECK((blocks[i] = omp_target_alloc(8192, 0)));
  for (int i = 0; i < 1536; i++) omp_target_free(blocks[i], 0);
  CHECK(omp_target_alloc(12 << 20, 0) && omp_target_alloc(8192, 0));
}

/* The CUDA ordinal of the device that holds `address`, or -1. */
static int ordinal_of(void *address) {
  int (*attribute)(void *, int, void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuPointerGetAttribute");
  int ordinal = 0;
  return attribute(&ordinal, 9, address) == 0 ? ordinal : -1;
}

/* There are four host-offload devices, and then the GPUs. DEVICES has a digit for each PE. */
static void the_heap_follows_the_device(void) {
  symmap_init();
  int me = symmap_my_pe(), pes = symmap_n_pes(), device = getenv("DEVICES")[me] - '0';
  long a[1] = {me}, got;
#pragma omp target data map(a) device(device)
  {
    CHECK(ordinal_of(omp_get_mapped_ptr(a, device)) == (device < 4 ? -1 : device - 4));
    symmap_barrier_all();
    symmap_getmem(&got, a, sizeof got, (me + 1) % pes);
    CHECK(got == (me + 1) % pes);
    symmap_barrier_all();
  }
  symmap_finalize();
}

static void map_one(void) {
  long a[1] = {0};
  symmap_init();
#pragma omp target enter data map(to : a)
}

static void a_driver_failure_is_an_error(void) {
  long a[1] = {0};
  symmap_init();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
#pragma omp target data map(alloc : a)
  {
    STANDIN(standin_cuda_fail)("cuMemcpyAsync", 1, 700);
    REFUSED(symmap_putmem(a, &(long){1}, 8, 0), SYMMAP_ERROR_LIBRARY, "CUDA_ERROR_ILLEGAL_ADDRESS");
    REFUSED(symmap_putmem(symmap_signal_alloc(1), a, 8, 0), SYMMAP_ERROR_UNSUPPORTED, "Copy it to the host");
  }
  symmap_finalize();
}

#define NVSHMEM(result, function, ...) ((result (*)(__VA_ARGS__))dlsym(dlopen("libnvshmem_host.so.3", RTLD_NOW), #function))

static void end_nvshmem(void) { NVSHMEM(void, nvshmemx_hostlib_finalize, void)(); }

/* With flags 0, the process is PE 0 of 1. */
static void use_the_program_s_nvshmem(void) {
  long a[1] = {1};
  symmap_init();
  /* A map leaves the device's context current. */
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target data map(a)
  symmap_scope_end();
  CHECK(NVSHMEM(int, nvshmemx_hostlib_init_attr, unsigned, void *)(0, NULL) == 0);
#pragma omp target data map(a)
  symmap_putmem(a, &(long){2}, sizeof a, 0), symmap_quiet();
  CHECK(a[0] == 2 && STANDIN(standin_cuda_calls)("cuMemCreate") == 0);
}

static void finalize_symmap_first(void) {
  symmap_finalize();
  CHECK(NVSHMEM(int, nvshmemx_init_status, void)() >= 2);
  end_nvshmem();
}

static void plain_openshmem_is_routed(void) {
  symmap_init();
  int me = shmem_my_pe(), pes = shmem_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  double d[4] = {0}, *host_d = d;
  short s[8] = {0};
  long a[4] = {me, me + 1, me + 2, me + 3}, got[4], *host = shmem_calloc(8, sizeof *host);
#pragma omp target data map(d, s, a)
  {
    shmem_barrier_all();
#pragma omp target data use_device_addr(d, s, a)
    {
      shmem_double_p(d, me + 0.5, next);
      shmem_ctx_double_put_nbi(SHMEM_CTX_DEFAULT, d + 1, (double[]){1.5, 2.5}, 2, next);
      shmem_ctx_quiet(SHMEM_CTX_DEFAULT);
      /* In OpenSHMEM a host address is host memory, mapped or not. */
      host_d[3] = 7;
      shmem_put64(d + 3, host_d + 3, 1, next);
      shmem_short_iput(s, (short[]){1, 2, 3}, 3, 1, 3, next);
      shmem_long_get_nbi(got, a, 4, next);
      shmem_quiet();
      CHECK(counts_up(got, 4, next) && shmem_long_g(a + 2, previous) == previous + 2);
      /* Between the GPU and the library's own heap, and within that heap. */
      shmem_putmem_nbi(host, a, sizeof got, next);
      shmem_long_p(host + 4, 9, next);
      shmem_barrier_all();
      shmem_long_get(a, host + 4, 1, next);
      CHECK(counts_up(host, 4, previous) && (shmem_ptr(a, next) == NULL) == (getenv("STANDIN_NVSHMEM_NETWORK") && pes > 1));
      shmem_long_atomic_add(host + 5, 2, next);
    }
    shmem_barrier_all();
  }
  CHECK(d[0] == previous + 0.5 && d[2] == 2.5 && d[3] == 7 && s[3] == 2 && s[4] == 0 && s[6] == 3);
  CHECK(a[0] == 9 && host[5] == 2);

  /* The local side need not be symmetric. */
  symmap_scope_begin(SYMMAP_SCOPE_ASYMMETRIC);
  long *own = omp_target_alloc(sizeof(long), omp_get_default_device());
  symmap_scope_end();
  shmem_long_get(own, host + 4, 1, next);
  shmem_long_put(host + 6, own, 1, next);
  shmem_barrier_all();
  CHECK(host[6] == 9);
  symmap_finalize();
}

static void a_plain_atomic_is_an_error(void) {
  symmap_init();
  shmem_long_atomic_add(omp_target_alloc(8, 0), 1, 0);
}

static void an_atomic_on_a_context_is_an_error(void) {
  symmap_init();
  shmem_ctx_int_atomic_compare_swap(SHMEM_CTX_DEFAULT, omp_target_alloc(8, 0), 1, 2, 0);
}

static void releasing_a_lock_completes_transfers(void) {
  static long lock;
  symmap_init();
  long *word = omp_target_alloc(8, 0), got = 0;
  shmem_long_p(word, 7, 0);
  shmem_set_lock(&lock);
  shmem_long_get_nbi(&got, word, 1, 0);
  shmem_clear_lock(&lock);
  CHECK(got == 7);
}

static void a_plain_put_is_checked(void) {
  symmap_init();
  shmem_long_put(omp_target_alloc(8, 0), (long[]){1, 2}, 2, 0);
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(small_local_maps), CASE(only_device_memory_is_caught), CASE(the_heap_follows_the_device),
            CASE(map_one), CASE(a_driver_failure_is_an_error), CASE(plain_openshmem_is_routed),
            CASE(a_plain_atomic_is_an_error), CASE(a_plain_put_is_checked), CASE(an_atomic_on_a_context_is_an_error),
            CASE(releasing_a_lock_completes_transfers), CASE(use_the_program_s_nvshmem), CASE(end_nvshmem),
            CASE(finalize_symmap_first), CASE(idle_blocks_make_room));
}
#endif
