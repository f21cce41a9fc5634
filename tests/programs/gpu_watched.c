/* What only the stand-in driver can show: what a call costs, and what happens while a GPU is busy or full. */
#define _GNU_SOURCE
#include <dirent.h>
#include <standins.h>

#include "gpu.h"

static uint64_t calls(const char *const *functions) {
  uint64_t count = 0;
  while (*functions) count += STANDIN(standin_cuda_calls)(*functions++);
  return count;
}

#define CALLS(...) calls((const char *[]){__VA_ARGS__, NULL})

struct cost {
  uint64_t launches, waits, allocations, copies;
};

static struct cost cost(void) {
  return (struct cost){CALLS("cuLaunchKernel"), STANDIN(standin_cuda_waits)(),
                       CALLS("cuMemAlloc_v2", "cuMemHostAlloc", "cuMemHostRegister_v2", "cuModuleLoadData"),
                       CALLS("cuMemcpyAsync", "cuMemcpy2DAsync_v2")};
}

/* A cube in a ring of PEs along x, which is its own neighbour along y and z. Each cell holds its place in the whole. */
static void a_halo_costs_two_launches(void) {
  enum { N = 6, SIDE = N + 2, STEPS = 5 };
  const ptrdiff_t strides[3] = {1, SIDE, SIDE * SIDE};
  struct array grid = make(SYMMETRIC_MAP, SIDE * SIDE * SIDE * sizeof(long));
  long *u = (long *)grid.host, expected[SIDE * SIDE * SIDE];
  for (int i = 0; i < SIDE * SIDE * SIDE; i++) {
    int x = i % SIDE - 1, y = i / SIDE % SIDE - 1, z = i / SIDE / SIDE - 1;
    expected[i] = ((me + pes) * N + x) % (pes * N) * 100 + (y + N) % N * 10 + (z + N) % N;
    u[i] = x >= 0 && x < N && y >= 0 && y < N && z >= 0 && z < N ? expected[i] : -1;
  }
  publish(grid);
  symmap_exchange *x = symmap_exchange_create();
  for (int way = 0; way < 27; way++) {
    if (way == 13) continue;
    size_t counts[3];
    long edge = 0, ghosts = 0;
    for (int axis = 0, rest = way; axis < 3; axis++, rest /= 3) {
      counts[axis] = rest % 3 == 1 ? N : 1;
      edge += (rest % 3 == 2 ? N : 1) * strides[axis], ghosts += (rest % 3 == 2 ? N + 1 : rest % 3) * strides[axis];
    }
    const int pe = (me + pes + way % 3 - 1) % pes;
    symmap_exchange_add_block(x, SYMMAP_SEND, pe, way, u + edge, sizeof *u, 3, counts, strides);
    symmap_exchange_add_block(x, SYMMAP_RECEIVE, pe, 26 - way, u + ghosts, sizeof *u, 3, counts, strides);
  }
  CHECK(symmap_exchange_commit(x) == 0);
  /* Only between nodes does the start wait too. */
  const uint64_t waits = getenv("BETWEEN_NODES") ? 2 : 1;
  for (int turn = 0, is_done = 0; turn < STEPS; turn++) {
    const struct cost before = cost();
    CHECK(symmap_exchange_start(x) == 0);
    for (is_done = 0; turn % 2 && !is_done;) CHECK(symmap_exchange_test(x, &is_done) == 0);
    CHECK(symmap_exchange_wait(x) == 0);
    const struct cost after = cost();
    CHECK(after.launches - before.launches == 2 && after.waits - before.waits == waits && after.allocations == before.allocations);
    /* The kernels' lists of places, for even and for odd steps, are copied once. */
    CHECK(after.copies - before.copies <= (turn < 2 ? 2 : 0));
    CHECK(memcmp(fetch(grid), expected, sizeof expected) == 0);
  }
  symmap_exchange_free(x), discard(grid);
}

/* On TCP, PE 1's signal lands only while PE 0 makes progress. PE 0's GPU does nothing until it has. */
static void the_network_goes_on_while_a_gpu_is_waited_for(void) {
  uint64_t *signals = symmap_signal_alloc(2);
  struct array a = counted(SYMMETRIC_MAP, 2, 5);
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, me, 0, a.name, 8), symmap_exchange_add(x, SYMMAP_RECEIVE, me, 0, a.name + 8, 8);
  CHECK(symmap_exchange_commit(x) == 0);
  for (int turn = 0; turn < 2; turn++) {
    symmap_barrier_all();
    if (me == 1) usleep(100000), symmap_putmem_signal(NULL, NULL, 0, signals + turn, 1, SYMMAP_SIGNAL_SET, 0);
    if (me != 0) continue;
    STANDIN(standin_cuda_hold)(signals + turn);
    if (turn == 0) CHECK(symmap_putmem(a.name, &(long){9}, 8, 0) == 0);
    else step(x);
    CHECK(signals[turn] == 1);
  }
  static const uint64_t released = 1;
  STANDIN(standin_cuda_hold)(&released);
  if (me == 0) CHECK(((long *)fetch(a))[1] == 9);
  symmap_exchange_free(x), discard(a);
}

/* The heap has 90 MiB. */
static void a_full_heap_is_an_error_that_loses_nothing(void) {
  struct array kept = counted(SYMMETRIC_MAP, 100, me);
  CHECK(!shmem_partition_malloc(96 * MIB, omp_get_default_device()) && strstr(symmap_last_error(), "SYMMAP_HEAP_SIZE"));
  struct array fits = make(SYMMETRIC_MAP, 80 * MIB);
  long got[100];
  CHECK(symmap_getmem(got, kept.name, sizeof got, next) == 0 && counts_up(got, 100, next));
  symmap_barrier_all();
  discard(fits), discard(kept);
}

/* The first load of the kernels fails. */
static void a_commit_may_be_tried_again(void) {
  struct array in = counted(ASYMMETRIC_MAP, 9, -1), out = counted(ASYMMETRIC_MAP, 9, me);
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, out.name, out.bytes);
  symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, in.name, in.bytes);
  REFUSED(symmap_exchange_commit(x), SYMMAP_ERROR_COLLECTIVE, "no room for symmap's kernels");
  CHECK(symmap_exchange_commit(x) == 0);
  step(x);
  CHECK(counts_up((long *)fetch(in), 9, previous));
}

static int has_thread(const char *wanted) {
  DIR *threads = opendir("/proc/self/task");
  int is_there = 0;
  for (struct dirent *entry; (entry = readdir(threads));) {
    char path[300], name[32] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", entry->d_name);
    FILE *file = fopen(path, "r");
    is_there |= file && fscanf(file, "%31s", name) == 1 && strcmp(name, wanted) == 0;
    if (file) fclose(file);
  }
  return closedir(threads), is_there;
}

static void tell_of_nvshmem_s_proxy(void) {
  discard(make(SYMMETRIC_MAP, 1));
  puts(has_thread("nvshmem-proxy") ? "there is a proxy" : "there is no proxy");
}

int main(int argc, char **argv) {
  start_on_gpus();
  RUN_CASES(argc, argv, CASE(a_halo_costs_two_launches), CASE(the_network_goes_on_while_a_gpu_is_waited_for),
            CASE(a_full_heap_is_an_error_that_loses_nothing), CASE(a_commit_may_be_tried_again), CASE(tell_of_nvshmem_s_proxy));
  CHECK(symmap_finalize() == 0);
}
