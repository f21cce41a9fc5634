/* What an address means, as the buffers behind it come and go. */
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <symmap.h>
#include <sys/mman.h>

#include "check.h"

/* GCC 12 takes a variable that only a data directive names for unused. */
#pragma GCC diagnostic ignored "-Wunused-variable"

static int me, next;
static long table[64];
/* A thread posts the first when it has come to its place, and waits there for the second. */
static sem_t arrived, released;

#pragma omp declare target
long small[4], beside[4];
#pragma omp end declare target

/* On the host-offload device, a kernel can call the host's functions through a pointer. */
static void hold(void) { CHECK(sem_post(&arrived) == 0 && sem_wait(&released) == 0); }

static void *hold_in_kernel(void *data) {
  long *copied = data;
  uintptr_t function = (uintptr_t)hold;
#pragma omp target map(to : copied[0 : 64])
  copied[0] = -1, ((void (*)(void))function)();
  return NULL;
}

static pthread_t start_holding(void *(*body)(void *), void *data) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, data) == 0 && sem_wait(&arrived) == 0);
  return thread;
}

static void stop_holding(pthread_t thread) { CHECK(sem_post(&released) == 0 && pthread_join(thread, NULL) == 0); }

/* What a put from `source` delivers. */
static long sent_from(long *box, const long *source) {
  long got;
  CHECK(symmap_putmem(box, source, sizeof got, me) == 0 && symmap_getmem(&got, box, sizeof got, me) == 0);
  return got;
}

static void a_kernel_s_own_copy_never_counts(void) {
  long *box = omp_target_alloc(8, 0), *sources[] = {table, counting(64, 0)};
  for (int i = 0; i < 2; i++) {
    sources[i][0] = 1;
    pthread_t thread = start_holding(hold_in_kernel, sources[i]);
    CHECK(sent_from(box, sources[i]) == 1);
    stop_holding(thread);
    sources[i][0] = 2;
    CHECK(sent_from(box, sources[i]) == 2);
  }
}

static void a_kernel_s_copy_counts_while_a_data_construct_keeps_it(void) {
  long *box = omp_target_alloc(1024, 0), *kept = counting(200, 5);
  pthread_t thread = start_holding(hold_in_kernel, kept);
#pragma omp target enter data map(alloc : kept[8 : 8])
  stop_holding(thread);
  CHECK(sent_from(box, kept) == -1);
  a_kernel_s_own_copy_never_counts();
  REFUSED(symmap_getmem(kept, box, 65 * sizeof *kept, me), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
  REFUSED(symmap_putmem(kept, table, 8, me), SYMMAP_ERROR_NOT_SYMMETRIC, "a target construct mapped it");
#pragma omp target exit data map(delete : kept[8 : 8])
  CHECK(sent_from(box, kept) == 5);
}

static void an_association_counts_until_it_ends(void) {
  long *box = omp_target_alloc(64, 0), *copy = omp_target_alloc(64, 0), *host = counting(8, 3), mark = 40 + me;
  CHECK(sent_from(box, host) == 3 && omp_target_associate_ptr(host, copy, 32, 16, 0) == 0);
  CHECK(symmap_putmem(host, &mark, sizeof mark, next) == 0 && symmap_barrier_all() == 0);
  CHECK(sent_from(box, host) == 40 + next && sent_from(box, copy + 2) == 40 + next);
  omp_target_free(copy, 0);
  REFUSED(symmap_putmem(box, host, 8, me), SYMMAP_ERROR_FREED, "freed or unmapped");
  CHECK(omp_target_disassociate_ptr(host, 0) == 0 && sent_from(box, host) == 3);
}

static void a_range_may_be_associated_with_itself(void) {
  long *host = counting(8, 3);
  CHECK(omp_target_associate_ptr(host, host, 64, 0, 0) == 0);
#pragma omp target nowait
  usleep(1);
#pragma omp taskwait
#pragma omp target data map(host[0 : 8]) if (me == 0)
  CHECK(!symmap_is_symmetric(host));
  CHECK(symmap_barrier_all() == 0 && omp_target_disassociate_ptr(host, 0) == 0);
}

static void *allocate_while_held(size_t bytes, int device) { return (void)device, hold(), malloc(bytes); }
static void free_plainly(void *address, int device) { (void)device, free(address); }

static void *hold_in_allocator(void *data) {
  long *mapped = data;
#pragma omp target enter data map(alloc : mapped[0 : 1])
  return NULL;
}

/* A put that asked the runtime would wait for its lock, which a thread holds here. */
static void a_put_from_plain_memory_never_asks_the_runtime(void) {
  long *box = omp_target_alloc(8, 0), *plain = counting(2, 7);
  CHECK(omp_target_associate_ptr(plain, box, 8, 0, 0) == 0 && omp_target_disassociate_ptr(plain, 0) == 0);
  CHECK(__tgt_set_device_allocator(0, allocate_while_held, free_plainly) == 0);
  pthread_t thread = start_holding(hold_in_allocator, counting(1, 0));
  table[3] = 9;
  CHECK(sent_from(box, plain) == 7 && sent_from(box, &table[3]) == 9);
  stop_holding(thread);
  CHECK(__tgt_set_device_allocator(0, shmem_partition_malloc, shmem_partition_free) == 0);
}

static void a_global_has_its_own_size(void) {
  long *box = omp_target_alloc(64, 0), *values = counting(8, 1);
  CHECK(symmap_putmem(box, values, 64, me) == 0 && symmap_getmem(small, box, sizeof small, me) == 0);
  REFUSED(symmap_getmem(small + 1, box, sizeof small, me), SYMMAP_ERROR_OUT_OF_BOUNDS, "which has 32 bytes");
  REFUSED(symmap_getmem(beside, box, sizeof beside + 1, me), SYMMAP_ERROR_OUT_OF_BOUNDS, "declare target global");
#pragma omp target update from(small, beside)
  CHECK(counts_up(small, 4, 1) && beside[0] == 0);
}

/* The library has a `declare target indirect` function, for which the device allocates a table of two words. */
static void a_late_library_s_table_is_no_list_item(void) {
  long pair[2] = {0}, mark = 1 + me, *box = omp_target_alloc(8, 0);
  void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
  CHECK(library);
#pragma omp target data map(pair)
  {
    CHECK(symmap_barrier_all() == 0 && symmap_putmem(pair + 1, &mark, sizeof mark, next) == 0);
    symmap_barrier_all();
  }
  long (*set_on_device)(long) = (long (*)(long))dlsym(library, "set_on_device"), *global = dlsym(library, "global");
  CHECK(pair[1] == 1 + next && set_on_device(21) == 42 && *global == 0 && sent_from(box, global) == 42);

  /* Once the library has gone, its global's address may be anything's. */
  void *page = (void *)((uintptr_t)global & -(uintptr_t)getpagesize());
  CHECK(dlclose(library) == 0);
  CHECK(mmap(page, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == page);
  *global = 6;
  CHECK(sent_from(box, global) == 6);
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), next = 1 - me;
  CHECK(symmap_n_pes() == 2 && sem_init(&arrived, 0, 0) == 0 && sem_init(&released, 0, 0) == 0);
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  RUN_CASES(argc, argv, CASE(a_kernel_s_own_copy_never_counts), CASE(a_kernel_s_copy_counts_while_a_data_construct_keeps_it),
            CASE(an_association_counts_until_it_ends), CASE(a_range_may_be_associated_with_itself),
            CASE(a_put_from_plain_memory_never_asks_the_runtime),
            CASE(a_global_has_its_own_size), CASE(a_late_library_s_table_is_no_list_item));
  symmap_finalize();
}
