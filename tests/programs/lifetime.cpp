// Every way for a program to end leaves status 0, also with buffers still mapped.
#include <shmem.h>
#include <symmap.h>
#include <sys/wait.h>

#include "check.h"

// Its destructor runs after main, and so after any finalize.
static struct Field {
  long *data = nullptr;
  void map() {
    long *a = data = counting(100000, 0);
#pragma omp target enter data map(to : a[0 : 100000])
#pragma omp target
    a[99999] = -1;
  }
  ~Field() {
    if (long *a = data) {
#pragma omp target exit data map(from : a[0 : 100000])
      CHECK(a[99999] == -1 && a[5] == 5);
    }
  }
} field;

static void a_destructor_copies_back_after_the_finalize() {
  symmap_init();
  field.map();
  symmap_finalize();
}

static void no_finalize() {
  symmap_init();
  field.map();
}

static void a_region_encloses_shmem_finalize() {
  shmem_init();
  symmap_init();
  long a[2] = {1, 2}, later[1] = {0}, left[1];
#pragma omp target enter data map(alloc : left)
#pragma omp target data map(a)
  {
    shmem_finalize();
#pragma omp target data map(later)
#pragma omp target
    a[1] = later[0] = 5;
  }
  CHECK(a[0] == 1 && a[1] == 5 && later[0] == 5 && symmap_finalize() == 0);
}

static void openshmem_outlives_symmap() {
  shmem_init();
  symmap_init();
  field.map();
  symmap_finalize();
  long *own = static_cast<long *>(shmem_malloc(8));
  shmem_long_p(own, 3, (shmem_my_pe() + 1) % shmem_n_pes());
  shmem_barrier_all();
  CHECK(*own == 3);
  shmem_finalize();
}

static void a_forked_child_is_no_pe() {
  symmap_init();
  pid_t child = symmap_my_pe() == 0 ? fork() : -1;
  if (child == 0) exit(0);
  int status = 0;
  CHECK(child < 0 || (waitpid(child, &status, 0) == child && status == 0));
  symmap_barrier_all();
  symmap_finalize();
}

static void a_library_comes_and_goes() {
  shmem_init();
  __tgt_set_device_allocator(0, (void *)shmem_partition_malloc, (void *)shmem_partition_free);
  symmap_init(), symmap_init();
  symmap_finalize(), symmap_finalize();
  field.map();
  CHECK(symmap_is_symmetric(field.data));
  shmem_finalize();
  CHECK(symmap_my_pe() == SYMMAP_ERROR_FINALIZED);
}

static void a_barrier_after_the_finalize() {
  symmap_init();
  symmap_finalize();
  symmap_barrier_all();
}

static void one_pe_exits_with_7() {
  symmap_init();
  if (symmap_my_pe() == 1) exit(7);
  symmap_barrier_all();
}

static void global_exit_with_0() {
  shmem_init();
  if (shmem_my_pe() == 0) shmem_global_exit(0);
  pause();
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(a_destructor_copies_back_after_the_finalize), CASE(no_finalize),
            CASE(a_region_encloses_shmem_finalize), CASE(openshmem_outlives_symmap), CASE(a_forked_child_is_no_pe),
            CASE(one_pe_exits_with_7), CASE(global_exit_with_0), CASE(a_library_comes_and_goes),
            CASE(a_barrier_after_the_finalize));
}
