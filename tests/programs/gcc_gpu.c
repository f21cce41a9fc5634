/* GCC's NVIDIA plugin, on the stand-in driver. */
#include <omp.h>
#include <symmap.h>

#include "check.h"
#include "standins.h"

int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemFree_v2(void *address);

static int made, freed, last_device;
static void *last_block;

static void *allocate(size_t bytes, int device) {
  made++, last_device = device;
  CHECK(cuMemAlloc_v2(&last_block, bytes) == 0);
  return last_block;
}

static void release(void *address, int device) {
  freed++, last_device = device;
  CHECK(cuMemFree_v2(address) == 0);
}

static void hook(void) {
  CHECK(omp_get_num_devices() == 2);
  CHECK(__tgt_set_device_allocator(1, allocate, release) == 0);
  long *a = counting(100, 5), *b = counting(100, 0);
#pragma omp target data map(to: a[0:100]) device(0)
  CHECK(made == 0);
#pragma omp target enter data map(to: a[0:100]) device(1)
  CHECK(made == 1 && last_device == 1 && counts_up(standin_cuda_view((uint64_t)last_block, 800), 100, 5));
#pragma omp target data map(from: b[0:100]) device(1)
  {
    memcpy(standin_cuda_view((uint64_t)last_block, 800), a, 800);
    CHECK(__tgt_reset_device_allocator(1) == 0);
  }
#pragma omp target exit data map(release: a[0:100]) device(1)
  CHECK(counts_up(b, 100, 5) && made == 2 && freed == 2 && standin_cuda_live(STANDIN_CUDA_DEVICE) == 0);
  CHECK(standin_cuda_calls("cuCtxCreate_v2") == 0);
}

static void symmetric(void) {
  symmap_init();
  int me = symmap_my_pe(), pes = symmap_n_pes(), n = 10 + 500 * me;
  long *a = counting((size_t)n, 100 * me), *b = counting((size_t)n, 0);
  omp_set_default_device(symmap_node_pe() % omp_get_num_devices());
#pragma omp target data map(to: a[0:n]) map(tofrom: b[0:n])
  {
    a[0] = -1;
    symmap_barrier_all();
    symmap_putmem(b, a, 10 * sizeof *a, (me + 1) % pes);
    symmap_barrier_all();
  }
  CHECK(counts_up(b, 10, 100 * ((me + pes - 1) % pes)));
  symmap_finalize();
}

/* The program is built with no code for the GPU. */
static void kernel(void) {
  CHECK(__tgt_set_device_allocator(0, allocate, release) == 0);
  long a = 0;
#pragma omp target map(tofrom: a)
  a = 1;
  CHECK(a == 1);
}

int main(int argc, char **argv) { RUN_CASES(argc, argv, CASE(hook), CASE(symmetric), CASE(kernel)); }
