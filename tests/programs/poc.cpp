// A program in the style of the proof of concept's: it knows <shmem.h>, and nothing of symmap.
#include <shmem.h>

#include <cstdint>
#include <initializer_list>

#include "check.h"

extern "C" int __tgt_set_device_allocator(int64_t device, void *alloc, void *dealloc);
extern "C" int __tgt_reset_device_allocator(int64_t device);

static int me, next, previous;

static void put_and_get() {
  const size_t n = 1000;
  long *a = static_cast<long *>(shmem_malloc(n * sizeof *a)), *b = new long[n], *c = new long[n];
  for (size_t i = 0; i < n; i++) a[i] = me * 10000 + i;
#pragma omp target data map(to : a[0 : n]) map(from : b[0 : n], c[0 : n])
  {
    shmem_barrier_all();
#pragma omp target data use_device_ptr(a, b, c)
    {
      shmem_putmem(b, a, n / 2 * sizeof *a, next);
      shmem_putmem_nbi(b + n / 2, a + n / 2, n / 2 * sizeof *a, next);
      shmem_getmem_nbi(c, a, n * sizeof *a, next);
    }
    shmem_barrier_all();
  }
  CHECK(counts_up(a, n, me * 10000) && counts_up(b, n, previous * 10000) && counts_up(c, n, next * 10000));
  shmem_free(a);
  delete[] b;
  delete[] c;
}

static void single_words() {
  uint64_t *table = new uint64_t[64]();
  table[7] = 100 + me;
#pragma omp target data map(tofrom : table[0 : 64])
  {
    shmem_barrier_all();
#pragma omp target data use_device_ptr(table)
    shmem_uint64_p(&table[9], shmem_uint64_g(&table[7], next) + 1, next);
    shmem_barrier_all();
  }
  CHECK(table[9] == 101u + me);
  delete[] table;
}

static void struct_of_pointers() {
  struct {
    int n;
    long *a, *b, *c, *d, *e, *f, *g, *h, *i, *j, *k, *l;
  } s;
  const int n = s.n = 20;
  for (long **member : {&s.a, &s.b, &s.c, &s.d, &s.e, &s.f, &s.g, &s.h, &s.i, &s.j, &s.k, &s.l}) *member = counting(n, me);
#pragma omp target data map(s.a[0 : n], s.b[0 : n], s.c[0 : n], s.d[0 : n], s.e[0 : n], s.f[0 : n], s.g[0 : n], \
                            s.h[0 : n], s.i[0 : n], s.j[0 : n], s.k[0 : n], s.l[0 : n])
  {
    long *from = s.b, *to = s.k;
    shmem_barrier_all();
#pragma omp target data use_device_ptr(from, to)
    shmem_long_put(to, from, n, next);
    shmem_barrier_all();
  }
  CHECK(counts_up(s.k, n, previous) && counts_up(s.j, n, me) && counts_up(s.l, n, me));
}

// Larger than the default heap, so it shows that the partition's size counts.
static void partition_size() {
  void *block = shmem_partition_malloc(size_t(5) << 28, 0);
  CHECK(block);
  shmem_partition_free(block, 0);
}

int main(int argc, char **argv) {
  setenv("SHMEM_MAX_PARTITIONS", "1", 1);
  setenv("SHMEM_SYMMETRIC_PARTITION0", "SIZE=1.5g:KIND=LIBOMP", 1);
  shmem_init();
  me = shmem_my_pe();
  next = (me + 1) % shmem_n_pes();
  previous = (me + shmem_n_pes() - 1) % shmem_n_pes();
  CHECK(__tgt_set_device_allocator(0, (void *)shmem_partition_malloc, (void *)shmem_partition_free) == 0);
  RUN_CASES(argc, argv, CASE(put_and_get), CASE(single_words), CASE(struct_of_pointers), CASE(partition_size));
  CHECK(__tgt_reset_device_allocator(0) == 0);
  shmem_finalize();
}
