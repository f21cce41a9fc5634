/* __tgt_set_device_allocator with allocators of the test's own. It needs no launcher. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <shmem.h>
#include <symmap.h>

#include "check.h"

void *llvm_omp_target_alloc_host(size_t, int);
void *llvm_omp_target_alloc_shared(size_t, int);
void *llvm_omp_target_alloc_device(size_t, int);
void llvm_omp_target_free_host(void *, int);
void llvm_omp_target_free_shared(void *, int);
void llvm_omp_target_free_device(void *, int);

/* Two allocators, which mark their blocks so that each notices one of the other's. */
static struct {
  int made, freed, device;
  size_t bytes;
} seen[2];

static void *allocate(int which, size_t bytes, int device) {
  long *block = malloc(bytes + 64);
  block[0] = which;
  seen[which].made++, seen[which].device = device, seen[which].bytes = bytes;
  return block + 8;
}

static void release(int which, void *address, int device) {
  long *block = (long *)address - 8;
  CHECK(block[0] == which && device == seen[which].device);
  seen[which].freed++;
  free(block);
}

static void *allocate_0(size_t bytes, int device) { return allocate(0, bytes, device); }
static void *allocate_1(size_t bytes, int device) { return allocate(1, bytes, device); }
static void release_0(void *address, int device) { release(0, address, device); }
static void release_1(void *address, int device) { release(1, address, device); }
static void *refuse(size_t bytes, int device) { return (void)bytes, (void)device, NULL; }

static void start(int device) {
  memset(seen, 0, sizeof seen);
  CHECK(__tgt_set_device_allocator(device, allocate_0, release_0) == 0);
}

static void every_device_allocation_arrives(void) {
  long small[1] = {1}, *large = counting(10000, 0), private[300] = {2};
  omp_set_default_device(2);
  start(2);
#pragma omp target data map(small)
  CHECK(seen[0].made == 1 && seen[0].bytes == 8 && seen[0].device == 2);
  /* With libomptarget's pool on, this block would come back only after main. */
  CHECK(seen[0].freed == 1);
#pragma omp target map(large[0 : 10000]) firstprivate(private)
  large[5] += private[0];
  CHECK(large[5] == 7 && seen[0].made == 3 && seen[0].freed == 3);
  omp_target_free(omp_target_alloc(5, 2), 2);
  llvm_omp_target_free_device(llvm_omp_target_alloc_device(5, 2), 2);
#pragma omp target map(small) nowait
  small[0]++;
#pragma omp taskwait
  CHECK(small[0] == 2 && seen[0].made == 6 && seen[0].freed == 6);
  CHECK(__tgt_reset_device_allocator(2) == 0);
  omp_set_default_device(0);
}

static void other_devices_and_kinds_are_untouched(void) {
  long a[4] = {0};
  start(0);
#pragma omp target map(a) device(1)
  a[0] = 1;
  omp_target_free(omp_target_alloc(64, 1), 1);
  omp_target_free(omp_target_alloc(64, omp_get_initial_device()), omp_get_initial_device());
  llvm_omp_target_free_host(llvm_omp_target_alloc_host(64, 0), 0);
  llvm_omp_target_free_shared(llvm_omp_target_alloc_shared(64, 0), 0);
  CHECK(a[0] == 1 && seen[0].made == 0 && seen[0].freed == 0);
  CHECK(__tgt_reset_device_allocator(0) == 0);
}

static void a_block_returns_to_its_maker(void) {
  long before[4], first[4], second[4], after[4];
#pragma omp target enter data map(alloc : before)
  start(0);
#pragma omp target enter data map(alloc : first)
  CHECK(__tgt_set_device_allocator(0, allocate_1, release_1) == 0);
#pragma omp target enter data map(alloc : second)
#pragma omp target exit data map(delete : first, before)
  CHECK(seen[0].freed == 1 && seen[1].freed == 0 && __tgt_reset_device_allocator(0) == 0);
#pragma omp target enter data map(alloc : after)
#pragma omp target exit data map(delete : second, after)
  CHECK(seen[0].made == 1 && seen[1].made == 1 && seen[1].freed == 1);
}

static void bad_arguments(void) {
  REFUSED(__tgt_set_device_allocator(4, allocate_0, release_0), SYMMAP_ERROR_OFFLOAD, "from 0 to 3");
  REFUSED(__tgt_set_device_allocator(-1, allocate_0, release_0), SYMMAP_ERROR_OFFLOAD, "device -1 is not");
  REFUSED(__tgt_set_device_allocator(1LL << 32, allocate_0, release_0), SYMMAP_ERROR_OFFLOAD, "not an offload device");
  REFUSED(__tgt_reset_device_allocator(9), SYMMAP_ERROR_OFFLOAD, "device 9");
  REFUSED(__tgt_set_device_allocator(0, NULL, release_0), SYMMAP_ERROR_ARGUMENT, "a function is null");
  REFUSED(__tgt_set_device_allocator(0, allocate_0, NULL), SYMMAP_ERROR_ARGUMENT, "a function is null");
}

static void null_ends_a_map(void) {
  /* With padding, libomptarget wouldn't notice the null. */
  _Alignas(16) struct {
    int a, b, c;
  } s = {0};
  CHECK(__tgt_set_device_allocator(0, refuse, release_0) == 0);
  CHECK(omp_target_alloc(8, 0) == NULL);
  puts("omp_target_alloc gave NULL");
#pragma omp target enter data map(to : s.b, s.c)
}

static void set_is_refused(void) { CHECK(__tgt_set_device_allocator(0, allocate_0, release_0) == SYMMAP_ERROR_OFFLOAD); }

static void plain_shmem_malloc_is_a_pair(void) {
  shmem_init();
  int me = shmem_my_pe(), pes = shmem_n_pes();
  long *a = counting(4, 10 * me), *b = counting(4, 0);
  CHECK(__tgt_set_device_allocator(0, shmem_malloc, shmem_free) == 0);
#pragma omp target data map(a[0 : 4], b[0 : 4])
  {
    shmem_barrier_all();
#pragma omp target data use_device_ptr(a, b)
    shmem_long_put(b, a, 4, (me + 1) % pes);
    shmem_barrier_all();
  }
  CHECK(counts_up(b, 4, 10 * ((me + pes - 1) % pes)));
  shmem_finalize();
}

/* An allocator of the program's that passes on to symmap's, with a header of its own. */
static void *with_header(size_t bytes, int device) { return (char *)shmem_partition_malloc(bytes + 32, device) + 32; }
static void without_header(void *address, int device) { shmem_partition_free((char *)address - 32, device); }

static void symmap_s_allocator_can_be_wrapped(void) {
  symmap_init();
  int me = symmap_my_pe();
  long a[4] = {0}, mark = 5 + me;
  CHECK(__tgt_set_device_allocator(0, with_header, without_header) == 0);
#pragma omp target data map(a)
  {
    symmap_barrier_all();
    symmap_putmem(a + 3, &mark, 8, 1 - me);
    symmap_barrier_all();
#pragma omp target map(mark)
    mark = a[3];
  }
  CHECK(a[3] == 6 - me && mark == 6 - me);
  symmap_finalize();
}

static void *start_as_a_library(void *unused) {
  symmap_init();
  return unused;
}

/* The program itself never calls symmap_init. */
static void a_library_may_start_on_another_thread(void) {
  shmem_init();
  CHECK(__tgt_set_device_allocator(0, shmem_partition_malloc, shmem_partition_free) == 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, start_as_a_library, NULL) == 0 && pthread_join(thread, NULL) == 0);
  long a[4] = {0}, mark = 5 + shmem_my_pe();
#pragma omp target data map(a)
  {
    symmap_barrier_all();
    symmap_putmem(a + 3, &mark, sizeof mark, 1 - shmem_my_pe());
    symmap_barrier_all();
  }
  CHECK(a[3] == 6 - shmem_my_pe());
  symmap_finalize(), shmem_finalize();
}

static void *(*unwrapped_alloc)(size_t, int);

static void find_unwrapped_alloc(void) {
  /* The dynamic symbol names the wrapper by now, so this takes the address from the file. */
  Dl_info info;
  char command[512];
  size_t offset;
  CHECK(dladdr(omp_target_memcpy, &info));
  snprintf(command, sizeof command, "nm -D --defined-only %s | grep ' omp_target_alloc@'", info.dli_fname);
  FILE *output = popen(command, "r");
  CHECK(output && fscanf(output, "%zx", &offset) == 1 && pclose(output) == 0);
  unwrapped_alloc = (void *(*)(size_t, int))((char *)info.dli_fbase + offset);
}

static void a_stray_allocation_is_reported(void) {
  find_unwrapped_alloc();
  start(0);
  for (int i = 0; i < 2; i++) omp_target_free(unwrapped_alloc(1234, 0), 0);
  CHECK(seen[0].made == 0);
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(every_device_allocation_arrives), CASE(other_devices_and_kinds_are_untouched),
            CASE(a_block_returns_to_its_maker), CASE(bad_arguments), CASE(null_ends_a_map), CASE(set_is_refused),
            CASE(plain_shmem_malloc_is_a_pair), CASE(symmap_s_allocator_can_be_wrapped),
            CASE(a_library_may_start_on_another_thread),
            CASE(a_stray_allocation_is_reported));
}
