/* The symmetric heap: what is symmetric, where blocks go, and when they are reused. */
#include <omp.h>
#include <pthread.h>
#include <shmem.h>
#include <stdint.h>
#include <symmap.h>

#include "check.h"

static int me, pes, next, previous;

static char *device_copy(const void *host) { return omp_get_mapped_ptr(host, omp_get_default_device()); }

/* Whether every PE has `address` at the same distance from its first block. */
static int is_same_everywhere(const void *address) {
  static char *first;
  static long offset;
  if (!first) first = shmem_partition_malloc(1, omp_get_default_device());
  offset = (const char *)address - first;
  shmem_barrier_all();
  int same = shmem_long_g(&offset, next) == offset;
  shmem_barrier_all();
  return same;
}

static void uneven_sizes(void) {
  size_t n = 1 + 1000 * (size_t)me;
  long *a = counting(n, 0), *b = counting(3, 0);
#pragma omp target data map(a[0 : n], b[0 : 3])
  {
    char *explicit = omp_target_alloc(77 * n, omp_get_default_device());
    CHECK(is_same_everywhere(device_copy(a)) && is_same_everywhere(device_copy(b)) && is_same_everywhere(explicit));
    CHECK((uintptr_t)device_copy(b) % 256 == 0 && (uintptr_t)explicit % 256 == 0 && symmap_is_symmetric(explicit));
    omp_target_free(explicit, omp_get_default_device());
  }
}

struct particle {
  int id, charge, flavour, spin;
  double mass;
};

static void partly_mapped_structs(void) {
  /* libomptarget's padding depends on the host address, which here differs between PEs. */
  char *raw = aligned_alloc(64, 128);
  struct particle *p = (struct particle *)(raw + 8 * (me % 2));
  *p = (struct particle){1, 2, 3, 4, 5.0};
  int mark = 100 + me;
#pragma omp target data map(p->spin, p->mass)
  {
    CHECK(is_same_everywhere(device_copy(&p->spin)) && (uintptr_t)device_copy(&p->mass) % 8 == 0);
    shmem_int_p((int *)device_copy(&p->spin), mark, next);
    shmem_barrier_all();
  }
  CHECK(p->spin == 100 + previous && p->mass == 5.0 && p->flavour == 3);
}

static void different_sections_of_one_member(void) {
  struct {
    int tag;
    long u[80];
  } g = {0};
  long mark = 30 + me, *mine = &g.u[me * 5];
#pragma omp target data map(g.u[me * 5 : 5])
  {
    symmap_barrier_all();
    symmap_putmem(mine + 1, &mark, sizeof mark, next);
    symmap_barrier_all();
  }
  CHECK(mine[0] == 0 && mine[1] == 30 + previous);

  /* Where the PEs map the same section, it keeps its place in the struct's alignment. */
  struct {
    _Alignas(16) double v[100];
  } s = {{0}};
#pragma omp target data map(s.v[1 : 99])
  CHECK((uintptr_t)device_copy(&s.v[2]) % 16 == 0);
}

/* Threads map and unmap one table all the time, each with a buffer of its own of the same size. */
static void threads_share_a_map(void) {
  long *table = counting(64, 0);
#pragma omp parallel num_threads(3)
  {
    long *own = counting(64, 1000), *host_own = own, *shared = table;
    for (int i = 0; i < 30000; i++) {
#pragma omp target data map(to : shared[0 : 64], own[0 : 64]) device(me % 4)
#pragma omp target data use_device_ptr(shared, own) device(me % 4)
      CHECK(shared == omp_get_mapped_ptr(table, me % 4) && own == omp_get_mapped_ptr(host_own, me % 4));
    }
  }
}

static void a_source_on_another_device_is_its_device_copy(void) {
  long a[1] = {0}, b[1] = {0};
#pragma omp target data map(a)
  {
    symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
#pragma omp target data map(alloc : b) device((me + 1) % 4)
    {
#pragma omp target device((me + 1) % 4)
      b[0] = 42;
      symmap_putmem(a, b, sizeof b, me);
    }
    symmap_scope_end();
  }
  CHECK(a[0] == 42 && b[0] == 0);
}

struct vector {
  size_t n;
  long *data;
};
#pragma omp declare mapper(struct vector v) map(v, v.data[0 : v.n])

static void mappers(void) {
  /* Not on the stack: libomptarget leaves an array of such structs mapped. */
  struct vector *v = malloc(2 * sizeof *v);
  for (int i = 0; i < 2; i++) v[i] = (struct vector){4 + (size_t)me, counting(4 + me, 0)};
  long mark = 50 + me;
#pragma omp target data map(v[0 : 2])
  {
    CHECK(is_same_everywhere(device_copy(v[0].data)) && is_same_everywhere(device_copy(v[1].data)));
    symmap_putmem(v[1].data + 3, &mark, sizeof mark, next);
    symmap_barrier_all();
  }
  CHECK(v[0].data[3] == 3 && v[1].data[3] == 50 + previous);

  /* The mapper's part takes the place of the second item, whose block must go back. */
  symmap_stats before, after;
  long *data = counting(4, 0);
  struct vector one = {4, data};
  symmap_get_stats(&before, sizeof before);
#pragma omp target enter data map(to : one, data[0 : 4])
  CHECK(symmap_is_symmetric(data));
  char *bytes = (char *)&one;
#pragma omp target exit data map(delete : data[0 : 4], bytes[0 : sizeof one])
  symmap_get_stats(&after, sizeof after);
  CHECK(!omp_target_is_present(data, me % 4) && !omp_target_is_present(&one, me % 4));
  CHECK(after.used_bytes == before.used_bytes);
}

static void *unmap_on_this_thread(void *data) {
  long *a = data;
#pragma omp target exit data map(delete : a[0 : 1000]) device(me % 4)
  return NULL;
}

static void frees_never_wait(void) {
  long *buffers[3] = {counting(1000, 0), counting(1000, 0), counting(1000, 0)};
  char *copies[3];
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(alloc : buffers[i][0 : 1000])
    copies[i] = device_copy(buffers[i]);
  }
  /* PE 0 frees while the others are in a barrier of the program's, each PE in its own order and on any thread. */
  if (me != 0) shmem_barrier_all();
  for (int i = 0; i < 3; i++) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, unmap_on_this_thread, buffers[(i + me) % 3]) == 0);
    pthread_join(thread, NULL);
  }
  if (me == 0) shmem_barrier_all();
  /* All three blocks are free again, so the same requests get them. */
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(alloc : buffers[i][0 : 1000])
    CHECK(device_copy(buffers[i]) == copies[i]);
  }
}

static void a_late_put_never_lands_in_a_new_buffer(void) {
  size_t n = 100000;
  long *old = counting(n, 0), *new = counting(n, 7), *junk = counting(n, -500000);
#pragma omp target enter data map(alloc : old[0 : n])
  if (me != 0) {
#pragma omp target exit data map(delete : old[0 : n])
  }
#pragma omp target data map(new[0 : n])
  {
    symmap_barrier_all();
    for (int pe = 0; me == 0 && pe < pes; pe++) symmap_putmem(old, junk, n * sizeof *old, pe);
    symmap_barrier_all();
  }
  CHECK(counts_up(new, n, 7));
#pragma omp target exit data map(delete : old[0 : n])
}

static void kernels_and_threads_stay_local(void) {
  long *shared = counting(4, 0);
  for (int i = 0; i < 3 * me; i++) {
    long *a = counting(5000, 0), big[300] = {1}, sum = 0;
#pragma omp target teams distribute parallel for map(to : a[0 : 5000]) firstprivate(big) reduction(+ : sum)
    for (int j = 0; j < 5000; j++) sum += a[j] * big[0];
    CHECK(sum == 4999L * 2500);
#pragma omp parallel num_threads(2)
    {
      long own[4];
#pragma omp target data map(alloc : own) device(me % 4)
      CHECK(!symmap_is_symmetric(own));
    }
#pragma omp target enter data map(to : a[0 : 5000]) nowait
#pragma omp taskwait
    CHECK(!symmap_is_symmetric(a));
#pragma omp target exit data map(delete : a[0 : 5000])
    free(a);
  }
#pragma omp target data map(shared[0 : 4])
  {
    /* Present data, use_device_ptr and an empty section involve nobody. */
    size_t none = 0;
    long *empty = counting(1, 0);
    if (me == 0) {
#pragma omp target data map(shared[1 : 2], empty[0 : none]) use_device_ptr(shared)
      CHECK(symmap_is_symmetric(shared));
    }
    CHECK(is_same_everywhere(device_copy(shared)));
  }
}

static int maps_symmetrically(void) {
  long a[4];
  int is_symmetric;
#pragma omp target data map(alloc : a) device(me % 4)
  is_symmetric = symmap_is_symmetric(a);
  return is_symmetric;
}

static void scopes_nest(void) {
  int by_default = getenv("SYMMAP_DEFAULT_SCOPE") == NULL;
  CHECK(maps_symmetrically() == by_default);
  symmap_scope_begin(SYMMAP_SCOPE_LOCAL);
  CHECK(!maps_symmetrically());
  symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
  CHECK(maps_symmetrically());
#pragma omp parallel num_threads(2)
#pragma omp masked
  {
    symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
    CHECK(maps_symmetrically());
    symmap_scope_end();
  }
  symmap_scope_end();
  CHECK(!maps_symmetrically());
  void *direct = shmem_partition_malloc(me, omp_get_default_device());
  CHECK(pes == 1 ? direct == NULL : symmap_is_symmetric(direct));
  shmem_partition_free(direct, omp_get_default_device());
  symmap_scope_end();
  CHECK(maps_symmetrically() == by_default);
}

static void blocks_above_4_gib(void) {
  size_t bytes = (size_t)9 << 29;
  int device = omp_get_default_device();
  char *big = omp_target_alloc(bytes, device), *after = omp_target_alloc(8, device);
  long mark = 42 + me, got;
  CHECK(big && after >= big + bytes && is_same_everywhere(after));
  symmap_putmem(big + bytes - 8, &mark, 8, next);
  symmap_barrier_all();
  symmap_getmem(&got, big + bytes - 8, 8, me);
  CHECK(got == 42 + previous && *(long *)(big + (uint32_t)(bytes - 8)) == 0);
}

static void a_full_heap_gives_null_and_recovers(void) {
  int device = omp_get_default_device();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  void *half = omp_target_alloc(600 << 10, device);
  CHECK(half && omp_target_alloc(me == 0 ? 600 << 10 : 8, device) == NULL);
  CHECK(strstr(symmap_last_error(), "600 KiB asked, the largest free block is 424 KiB of 1 MiB"));
  CHECK(shmem_partition_malloc(SIZE_MAX, device) == NULL);
  omp_target_free(half, device);
  CHECK(omp_target_alloc(1 << 20, device) == half);
}

static void a_full_heap_ends_a_map(void) {
  size_t n = 1 << 18;
  long *u = counting(n, 0);
#pragma omp target enter data map(to : u[0 : n])
}

static void a_second_device_is_an_error(void) {
  long a[4], b[4];
#pragma omp target enter data map(alloc : a)
#pragma omp target enter data map(alloc : b) device(me == 1 ? 3 : me % 4)
}

static void the_program_keeps_its_own_heap(void) {
  void *own = shmem_malloc((size_t)atoi(getenv("OWN_MIB")) << 20), *ours = omp_target_alloc(1 << 30, me % 4);
  CHECK(own && ours && !symmap_is_symmetric(own));
  /* What symmap tells libomptarget is not passed on to the program's children. */
  CHECK(getenv("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD") == NULL);
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  CHECK(me == shmem_my_pe() && pes == shmem_n_pes() && symmap_node_pe() == me);
  /* Programs choose their device after the start, and PEs choose different ones. */
  omp_set_default_device(me % 4);
  RUN_CASES(argc, argv, CASE(uneven_sizes), CASE(partly_mapped_structs), CASE(mappers), CASE(threads_share_a_map),
            CASE(different_sections_of_one_member), CASE(a_source_on_another_device_is_its_device_copy),
            CASE(frees_never_wait),
            CASE(a_late_put_never_lands_in_a_new_buffer), CASE(kernels_and_threads_stay_local), CASE(scopes_nest),
            CASE(blocks_above_4_gib), CASE(a_full_heap_gives_null_and_recovers), CASE(a_full_heap_ends_a_map),
            CASE(a_second_device_is_an_error), CASE(the_program_keeps_its_own_heap));
  symmap_finalize();
}
