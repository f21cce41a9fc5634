/* Memory kinds beside an OpenMP runtime, and the pinning of mapped buffers. With -DNO_KERNELS it has no target
 * region, and so runs on the stand-in driver too. */
#include <omp.h>

#include "memory_check.h"

static void device_kind(void) {
  int device = omp_get_num_devices() - 1, host = omp_get_initial_device();
  omp_set_default_device(device);
  long *sent = counting(100, 5), got[100], *block = symmap_alloc(sizeof got, SYMMAP_KIND_DEVICE, -1);
  CHECK(block && symmap_kind_of(block + 99) == SYMMAP_KIND_DEVICE);
  CHECK(omp_target_memcpy(block, sent, sizeof got, 0, 0, device, host) == 0);
  CHECK(omp_target_memcpy(got, block, sizeof got, 0, 0, host, device) == 0 && counts_up(got, 100, 5));
  CHECK(symmap_free(block) == 0);
  for (int kind = SYMMAP_KIND_PINNED; kind <= SYMMAP_KIND_UNIFIED; kind++)
    NO_BLOCK(symmap_alloc(8, kind, device + 1), "not an offload device");
}

static void a_pinned_block(void) {
  void *block = symmap_alloc(100, SYMMAP_KIND_PINNED, -1);
  CHECK(block && symmap_kind_of(block) == SYMMAP_KIND_PINNED && symmap_free(block) == 0);
}

/* Four host-offload devices, and then two GPUs, whose registered memory has addresses of its own. */
static void device_numbers(void) {
  CHECK(omp_get_num_devices() == 6);
  CHECK(attribute(DEVICE_ORDINAL, symmap_alloc(8, SYMMAP_KIND_DEVICE, 5)) == 1);
  CHECK(attribute(DEVICE_ORDINAL, symmap_alloc(8, SYMMAP_KIND_MANAGED, 5)) == 1);
  CHECK(attribute(MEMORY_TYPE, symmap_alloc(8, SYMMAP_KIND_DEVICE, 1)) == 0);
  void *host = new_pages(1), *by_cpu, *by_gpu;
  CHECK(symmap_pin(host, 8, 1, &by_cpu) == 0 && symmap_pin(host, 8, 4, &by_gpu) == 0);
  CHECK(by_cpu == host && by_gpu != host);
}

static void symmetric_blocks(void) {
  CHECK(symmap_init() == 0);
  uint64_t *signals = symmap_signal_alloc(4);
  char *direct = shmem_partition_malloc(100, 0), *allocated = omp_target_alloc(100, 0), *host = new_pages(1);
  CHECK(symmap_kind_of(signals + 3) == SYMMAP_KIND_SYMMETRIC && symmap_kind_of(direct + 99) == SYMMAP_KIND_SYMMETRIC);
  REFUSED(symmap_free(allocated), SYMMAP_ERROR_ARGUMENT, "OpenMP runtime holds it");
#pragma omp target data map(to : host[0 : 100])
  {
    void *copy = omp_get_mapped_ptr(host, 0);
    REFUSED(symmap_free(copy), SYMMAP_ERROR_ARGUMENT, "OpenMP runtime holds it");
    CHECK(symmap_kind_of(copy) == SYMMAP_KIND_SYMMETRIC && symmap_kind_of(host) < 0);
  }
  omp_target_free(allocated, 0);
  /* A collective allocation on one PE alone would hang. */
  if (symmap_my_pe() == 0) {
    void *local = symmap_alloc(100, SYMMAP_KIND_DEVICE, 0);
    CHECK(local && symmap_is_symmetric(local) == 0 && symmap_free(local) == 0);
  }
  REFUSED(symmap_free(direct + 50), SYMMAP_ERROR_ARGUMENT, "is inside");
  CHECK(symmap_free(signals) == 0 && symmap_free(direct) == 0 && symmap_kind_of(direct) < 0);
  REFUSED(symmap_free(direct), SYMMAP_ERROR_FREED, "already freed");
  CHECK(symmap_finalize() == 0);
}

static void *allocate_unified(size_t bytes, int device) { return symmap_alloc(bytes, SYMMAP_KIND_UNIFIED, device); }

static void free_unified(void *block, int device) {
  (void)device;
  CHECK(symmap_free(block) == 0);
}

static void maps_in_the_unified_heap(void) {
  CHECK(__tgt_set_device_allocator(0, (void *)allocate_unified, (void *)free_unified) == 0);
  char *host = new_pages(1);
  void *copy;
#pragma omp target data map(to : host[0 : 100])
  {
    copy = omp_get_mapped_ptr(host, 0);
    CHECK(symmap_kind_of(copy) == SYMMAP_KIND_UNIFIED);
    REFUSED(symmap_free(copy), SYMMAP_ERROR_ARGUMENT, "OpenMP runtime holds it");
  }
  CHECK(symmap_kind_of(copy) < 0);
}

static void map_and_expect(int locked) {
  char *host = new_pages(4);
  size_t n = 3 * PAGE;
#ifndef NO_KERNELS
  /* The host-offload device runs a kernel in this process, so it can ask the system. */
  int (*ask)(const void *) = is_locked, seen = -1;
  uintptr_t function = (uintptr_t)ask, address = (uintptr_t)host;
#pragma omp target map(to : host[0 : n]) map(from : seen)
  seen = host[0] + ((int (*)(const void *))function)((void *)address);
  CHECK(seen == locked && !is_locked(host));
#endif
#pragma omp target enter data map(to : host[0 : n])
#pragma omp target data map(tofrom : host[8 : 8])
  CHECK(is_locked(host) == locked);
#pragma omp target enter data map(to : host[0 : n]) device(1)
#pragma omp target exit data map(from : host[0 : n])
  CHECK(is_locked(host) == locked && is_locked(host + n - 1) == locked && !is_locked(host + n));
#pragma omp target exit data map(from : host[0 : n]) device(1)
  CHECK(!is_locked(host));
}

static void maps_pin(void) { map_and_expect(1); }
static void maps_do_not_pin(void) { map_and_expect(0); }

static void maps_and_pins_keep_their_own_references(void) {
  char *host = new_pages(1), *block = symmap_alloc(100, SYMMAP_KIND_PINNED, -1);
  CHECK(symmap_pin(host, 100, -1, NULL) == 0);
#pragma omp target enter data map(to : host[0 : 100])
#pragma omp target exit data map(from : host[0 : 100])
  CHECK(is_locked(host));
#pragma omp target data map(to : host[0 : 100], block[0 : 100])
  {
    CHECK(symmap_unpin(host, -1) == 0);
    REFUSED(symmap_unpin(host, -1), SYMMAP_ERROR_ARGUMENT, "no pin of the program's");
    REFUSED(symmap_free(block), SYMMAP_ERROR_ARGUMENT, "maps: 1");
    CHECK(is_locked(host));
  }
  CHECK(!is_locked(host) && is_locked(block) && symmap_free(block) == 0);
}

static void a_map_over_the_limit(void) {
  char *host = new_pages(16);
  size_t n = 16 * PAGE;
  limit_locked_pages(4);
#pragma omp target enter data map(to : host[0 : n])
  puts("mapped");
  /* Its unmap must take neither of these two references, which are to the same address. */
  CHECK(!is_locked(host) && symmap_pin(host, 100, -1, NULL) == 0);
#pragma omp target enter data map(to : host[0 : 100]) device(1)
#pragma omp target exit data map(from : host[0 : n])
  CHECK(symmap_unpin(host, -1) == 0 && is_locked(host));
#pragma omp target exit data map(from : host[0 : 100]) device(1)
  CHECK(!is_locked(host));
}

static void one_map(void) {
  char *host = new_pages(1);
#pragma omp target data map(tofrom : host[0 : 100])
  puts("mapped");
  (void)host;
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(device_kind), CASE(a_pinned_block), CASE(device_numbers), CASE(symmetric_blocks), CASE(maps_in_the_unified_heap),
            CASE(maps_pin), CASE(maps_do_not_pin), CASE(maps_and_pins_keep_their_own_references),
            CASE(a_map_over_the_limit), CASE(one_map));
}
