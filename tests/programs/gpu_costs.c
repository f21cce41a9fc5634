/* What a step and a collective call cost on a GPU, as the stand-in driver counts it. ROUTE says how GPU data must travel: by "peers"
 * (peer access), through the "host" of one node, or over a "network". Without it, only the results are checked. The program must
 * start MPI: see either_team.h. */
#include <cuda/api.h>
#include <standins.h>

#include "arrays.h"
#include "cuda_calls.h"
#include "either_team.h"

/* In the first steps, a halo finds its arrays' GPU, and its neighbours map what they need. In two more, the kernels' lists of places
 * are copied to the GPU. */
enum { FIRST_STEPS = 2, STEPS_WITH_LISTS = FIRST_STEPS + 2, STEPS = STEPS_WITH_LISTS + 4 };

struct cost {
  uint64_t launches, waits, allocations, bytes_with_host, bytes_on_gpus, copies_on_gpus;
};

static int is_counted(void) { return getenv("ROUTE") != NULL; }

static int route_is(const char *name) { return is_counted() && strcmp(getenv("ROUTE"), name) == 0; }

/* What has been spent since `before`. A neighbour's array is mapped once, in whichever step first needs that, and must then stay so. */
static struct cost since(struct cost before) {
  if (!is_counted()) return before;
  const char *const allocators[] = {"cuMemAlloc_v2",        "cuMemFree_v2",          "cuMemHostAlloc",  "cuMemFreeHost",
                                    "cuMemHostRegister_v2", "cuIpcCloseMemHandle", "cuModuleLoadData"};
  uint64_t allocations = 0;
  for (size_t i = 0; i < sizeof allocators / sizeof *allocators; i++) allocations += STANDIN(standin_cuda_calls)(allocators[i]);
  const struct standin_cuda_traffic traffic = STANDIN(standin_cuda_traffic)();
  return (struct cost){.launches = STANDIN(standin_cuda_calls)("cuLaunchKernel") - before.launches,
                       .waits = STANDIN(standin_cuda_waits)() - before.waits,
                       .allocations = allocations - before.allocations,
                       .bytes_with_host = traffic.with_host - before.bytes_with_host,
                       .bytes_on_gpus = traffic.on_gpus - before.bytes_on_gpus,
                       .copies_on_gpus = traffic.copies_on_gpus - before.copies_on_gpus};
}

static struct cost so_far(void) { return since((struct cost){0}); }

static uint64_t on_all_pes(uint64_t count) {
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  return count;
}

/* Runs the step with this `number` on `arrays`, or with none, on the exchange's own. Checks the limits that all steps have. */
static struct cost step(symmap_exchange *x, int number, size_t count, const struct array *arrays) {
  void *names[4];
  for (size_t a = 0; a < count; a++) names[a] = arrays[a].name;
  const struct cost before = so_far();
  OK(count ? symmap_exchange_start_on(x, count, names) : symmap_exchange_start(x));
  const struct cost of_start = since(before);
  for (int is_done = 0; number % 2 && !is_done;) OK(symmap_exchange_test(x, &is_done));
  OK(symmap_exchange_wait(x));
  const struct cost cost = since(before);
  if (number >= FIRST_STEPS) {
    CHECK(cost.launches <= 2 && cost.allocations == 0);
    CHECK(of_start.waits <= (uint64_t)route_is("network") && cost.waits <= of_start.waits + 1);
  }
  return cost;
}

/* A cube in a ring of PEs along x, which is its own neighbour along y and z. */
enum { N = 30, SIDE = N + 2, CELLS = SIDE * SIDE * SIDE };

static symmap_exchange *cube_halo(void) {
  const int neighbours[] = {previous, next, me, me, me, me};
  symmap_exchange *halo = symmap_halo_create(team, sizeof(long), 3, (size_t[]){SIDE, SIDE, SIDE}, (size_t[]){1, 1, 1}, neighbours, 1);
  CHECK(halo);
  return halo;
}

/* How many of a cell's coordinates are among these two. */
static int coordinates_at(int cell, int low, int high) {
  int count = 0;
  for (int axis = 0; axis < 3; axis++, cell /= SIDE) count += cell % SIDE == low || cell % SIDE == high;
  return count;
}

static int is_ghost(int cell) { return coordinates_at(cell, 0, N + 1) > 0; }

/* It tells the cell's place in the whole domain. */
static long value_of(int cell, int salt) {
  const int x = cell % SIDE - 1, y = cell / SIDE % SIDE - 1, z = cell / SIDE / SIDE - 1;
  return ((salt * 1000L + ((me + pes) * N + x) % (pes * N)) * N + (y + N) % N) * N + (z + N) % N;
}

static void fill_cube(struct array a, int salt, int has_ghosts) {
  for (int cell = 0; cell < CELLS; cell++) ((long *)a.host)[cell] = is_ghost(cell) && !has_ghosts ? -1 : value_of(cell, salt);
  publish(a);
}

static void a_halo_on_two_fields_that_swap(void) {
  struct array levels[4];
  for (int a = 0; a < 4; a++) levels[a] = make(a % 2 ? LOCAL_BLOCK : SYMMETRIC_MAP, CELLS * sizeof(long));
  symmap_exchange *halo = cube_halo();
  for (int number = 0; number < STEPS; number++) {
    const struct array *fields = levels + number % 2 * 2;
    for (int a = 0; a < 2; a++) fill_cube(fields[a], number + a, 0);
    const struct cost cost = step(halo, number, 2, fields);
    if (route_is("peers") && number >= STEPS_WITH_LISTS) CHECK(cost.bytes_with_host == 0);
    if (route_is("host")) CHECK(cost.bytes_with_host >= 2 * 4 * N * N * sizeof(long));
    for (int a = 0; a < 2; a++) {
      const long *u = (long *)fetch(fields[a]);
      for (int cell = 0; cell < CELLS; cell++) CHECK(u[cell] == value_of(cell, number + a));
    }
  }
  OK(symmap_exchange_free(halo));
  for (int a = 0; a < 4; a++) discard(levels[a]);
}

/* A cell on k faces has 2^k - 1 ghosts. */
static void a_sum_on_receipt(void) {
  struct array a = make(SYMMETRIC_MAP, CELLS * sizeof(long));
  symmap_exchange *halo = cube_halo(), *sum = symmap_exchange_reverse(halo, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM);
  CHECK(sum);
  for (int number = 0; number < STEPS; number++) {
    fill_cube(a, number, 1);
    const struct cost cost = step(sum, number, 1, &a);
    if (route_is("peers") && number >= STEPS_WITH_LISTS) CHECK(cost.bytes_with_host == 0);
    const long *u = (long *)fetch(a);
    for (int cell = 0; cell < CELLS; cell++) CHECK(u[cell] == value_of(cell, number) << (is_ghost(cell) ? 0 : coordinates_at(cell, 1, N)));
  }
  OK(symmap_exchange_free(sum));
  OK(symmap_exchange_free(halo));
  discard(a);
}

/* A ring of PEs, each with 1 MiB of ghosts on either side of twice as much. */
enum { WIDTH = MIB / sizeof(long) };

static symmap_exchange *wide_halo(void) {
  symmap_exchange *halo = symmap_halo_create(team, sizeof(long), 1, (size_t[]){4 * WIDTH}, (size_t[]){WIDTH}, (int[]){previous, next}, 0);
  CHECK(halo);
  return halo;
}

static long first_of(int pe, int salt) { return 1000000L * (pe + 100 * salt); }

static void refill(struct array a, int salt) {
  for (size_t i = 0; i < a.bytes / sizeof(long); i++) ((long *)a.host)[i] = first_of(me, salt) + (long)i;
  publish(a);
}

static int has_wide_ghosts(struct array a, int salt) {
  const long *u = (long *)fetch(a);
  return counts_up(u, WIDTH, first_of(previous, salt) + 2 * WIDTH) && counts_up(u + WIDTH, 2 * WIDTH, first_of(me, salt) + WIDTH) &&
         counts_up(u + 3 * WIDTH, WIDTH, first_of(next, salt) + WIDTH);
}

/* Either end of a link may make the copy. */
static void demand_single_copies(struct cost cost, uint64_t pieces) {
  CHECK(cost.launches == 0 && cost.bytes_with_host == 0);
  CHECK(on_all_pes(cost.copies_on_gpus) == pieces * (uint64_t)pes && on_all_pes(cost.bytes_on_gpus) == pieces * (uint64_t)pes * MIB);
}

static void a_large_piece_crosses_in_one_copy(void) {
  for (enum kind kind = SYMMETRIC_MAP; kind < PLAIN; kind += 2) {
    struct array levels[] = {make(kind, 4 * MIB), make(kind, 4 * MIB)};
    symmap_exchange *halo = wide_halo(), *shift = symmap_exchange_create_on(team);
    for (int number = 0; number < STEPS; number++) {
      refill(levels[number % 2], number);
      const struct cost cost = step(halo, number, 1, &levels[number % 2]);
      if (route_is("peers") && number >= FIRST_STEPS) demand_single_copies(cost, 2);
      CHECK(has_wide_ghosts(levels[number % 2], number));
    }
    OK(symmap_exchange_add(shift, SYMMAP_SEND, next, 0, levels[0].name, MIB));
    OK(symmap_exchange_add(shift, SYMMAP_RECEIVE, previous, 0, levels[1].name, MIB));
    OK(symmap_exchange_commit(shift));
    for (int number = 0; number < STEPS; number++) {
      refill(levels[0], number);
      const struct cost cost = step(shift, number, 0, NULL);
      if (route_is("peers") && number >= FIRST_STEPS) demand_single_copies(cost, 1);
      CHECK(counts_up((long *)fetch(levels[1]), WIDTH, first_of(previous, number)));
    }
    OK(symmap_exchange_free(shift));
    OK(symmap_exchange_free(halo));
    discard(levels[0]), discard(levels[1]);
  }
}

/* Whichever PE makes a copy maps its neighbour's array, so each may do that once, and once more as it learns the cycle. */
static void many_arrays_that_take_turns_stay_mapped(void) {
  enum { ARRAYS = 11, TURNS = 6 };
  struct array arrays[ARRAYS];
  for (int a = 0; a < ARRAYS; a++) refill(arrays[a] = make(LOCAL_MAP, 4 * MIB), a);
  symmap_exchange *halo = wide_halo();
  const struct cost before = so_far();
  for (int number = 0; number < TURNS * ARRAYS; number++) step(halo, number % 2, 1, &arrays[number % ARRAYS]);
  CHECK(since(before).allocations < 3 * ARRAYS);
  OK(symmap_exchange_free(halo));
  for (int a = 0; a < ARRAYS; a++) CHECK(has_wide_ghosts(arrays[a], a));
  for (int a = 0; a < ARRAYS; a++) discard(arrays[a]);
}

/* It is no case by itself. As a CUDA-aware UCX does, it page-locks the window that has the signals and the staging memory. */
static void lock_the_window(void) {
  enum { PORTABLE_AND_MAPPED = 3 };
  const uintptr_t signal = (uintptr_t)symmap_signal_alloc(1);
  FILE *maps = fopen("/proc/self/maps", "r");
  uintptr_t start, end;
  do CHECK(fscanf(maps, "%lx-%lx%*[^\n]", &start, &end) == 2);
  while (signal < start || signal >= end);
  fclose(maps);
  enter_context();
  OK(DRIVER(cuMemHostRegister_v2, uintptr_t, size_t, unsigned)(start, end - start, PORTABLE_AND_MAPPED));
}

/* Each step's arrays are new, often at the addresses of the last. Some are on the host while their neighbours' are on a GPU. */
static void large_arrays_come_and_go(void) {
  symmap_exchange *halo = wide_halo();
  for (int number = 0; number < 14; number++) {
    struct array arrays[2];
    const size_t count = number % 5 == 4 ? 2 : 1;
    for (size_t a = 0; a < count; a++) {
      const int is_on_host = number > 6 && (number + me + (int)a) % 3 == 0;
      refill(arrays[a] = make(is_on_host ? PLAIN : (number + me) % 4 ? LOCAL_MAP : ASYMMETRIC_BLOCK, 4 * MIB), number);
    }
    step(halo, number % 2, count, arrays);
    for (size_t a = 0; a < count; a++) CHECK(has_wide_ghosts(arrays[a], number));
    for (size_t a = 0; a < count; a++) discard(arrays[a]);
  }
  OK(symmap_exchange_free(halo));
}

/* The driver maps the inboxes, and then nothing more. */
static void arrays_that_cannot_be_mapped_will_do(void) {
  struct array a = make(LOCAL_MAP, 4 * MIB);
  symmap_exchange *halo = wide_halo();
  for (int number = 0; number < STEPS; number++) {
    if (number == 2) STANDIN(standin_cuda_fail)("cuIpcOpenMemHandle_v2", 0, CUDA_ERROR_OUT_OF_MEMORY);
    refill(a, number);
    OK(symmap_exchange_start_on(halo, 1, (void *[]){a.name}));
    if (me == 0) usleep(10000);
    OK(symmap_exchange_wait(halo));
    CHECK(has_wide_ghosts(a, number));
  }
  STANDIN(standin_cuda_fail)("cuIpcOpenMemHandle_v2", 0, 0);
  OK(symmap_exchange_free(halo));
  discard(a);
}

/* As a framework's allocator gives it. Such memory has no IPC handle. */
static struct array in_virtual_memory(size_t bytes) {
  const CUmemLocation gpu = {CU_MEM_LOCATION_TYPE_DEVICE, omp_get_default_device()};
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = gpu};
  const CUmemAccessDesc access = {gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle;
  CUdeviceptr address;
  enter_context();
  OK(STANDIN(cuMemCreate)(&handle, bytes, &properties, 0));
  OK(STANDIN(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
  OK(STANDIN(cuMemMap)(address, bytes, 0, handle, 0));
  OK(STANDIN(cuMemSetAccess)(address, bytes, &access, 1));
  return (struct array){LOCAL_BLOCK, bytes, (char *)address, malloc(bytes)};
}

static void memory_that_cannot_be_exported_will_do(void) {
  struct array a = me % 2 ? make(LOCAL_MAP, 4 * MIB) : in_virtual_memory(4 * MIB);
  symmap_exchange *halo = wide_halo();
  for (int number = 0; number < STEPS; number++) {
    refill(a, number);
    const struct cost cost = step(halo, number, 1, &a);
    if (route_is("peers") && number >= STEPS_WITH_LISTS) CHECK(cost.bytes_with_host == 0);
    CHECK(has_wide_ghosts(a, number));
  }
  OK(symmap_exchange_free(halo));
}

/* Between its start and its wait, PE 0 is inside MPI until its neighbours' waits have ended. */
static void a_wait_needs_only_the_neighbour_s_start(void) {
  if (!route_is("peers") && !route_is("host")) return;
  struct array a = make(LOCAL_MAP, 4 * MIB);
  symmap_exchange *halo = wide_halo();
  for (int number = 0; number < STEPS; number++) {
    refill(a, number);
    OK(symmap_exchange_start_on(halo, 1, (void *[]){a.name}));
    if (me == 0) MPI_Barrier(MPI_COMM_WORLD);
    OK(symmap_exchange_wait(halo));
    if (me != 0) MPI_Barrier(MPI_COMM_WORLD);
    CHECK(has_wide_ghosts(a, number));
  }
  OK(symmap_exchange_free(halo));
  discard(a);
}

enum call { ALLREDUCE, ALLREDUCE_IN_PLACE, BROADCAST, ALLGATHER, ALLTOALL, ALLTOALL_IN_PLACE, CALLS };

/* The terms' sizes differ widely, so that a sum in another order has other bits. */
static struct cost call_once(enum call call, struct array dest, struct array source) {
  const size_t count = dest.bytes / sizeof(double), part = dest.bytes / (size_t)pes;
  for (size_t i = 0; i < count; i++)
    ((double *)dest.host)[i] = ((double *)source.host)[i] = (double)(1L << (i + 7 * (size_t)me) % 40) / (3.0 + (double)(i % 11) + me);
  publish(dest), publish(source);
  const struct cost before = so_far();
  const void *from = call == ALLREDUCE_IN_PLACE || call == ALLTOALL_IN_PLACE ? dest.name : source.name;
  if (call <= ALLREDUCE_IN_PLACE) OK(symmap_team_allreduce(team, dest.name, from, count, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM));
  if (call == BROADCAST) OK(symmap_team_broadcast(team, dest.name, dest.bytes, pes - 1));
  if (call == ALLGATHER) OK(symmap_team_allgather(team, dest.name, from, part));
  if (call >= ALLTOALL) OK(symmap_team_alltoall(team, dest.name, from, part));
  return since(before);
}

/* With `kind` PLAIN on some PE, or with no route between the GPUs, all go through the host. */
static void compare_with_host(enum call call, enum kind kind, size_t bytes, int stays_on_gpus) {
  struct array dest = make(kind, bytes), source = make(kind, bytes), expected = make(PLAIN, bytes), on_host = make(PLAIN, bytes);
  call_once(call, expected, on_host);
  /* The pool keeps a huge block only once it has been asked for that again. */
  const int first_calls = bytes > 64 * MIB ? 2 : 1;
  for (int turn = 0; turn <= first_calls; turn++) {
    const struct cost cost = call_once(call, dest, source);
    CHECK(memcmp(fetch(dest), expected.host, bytes) == 0);
    /* The first call tries a word on each peer. */
    if (stays_on_gpus) CHECK(cost.bytes_with_host <= (turn == 0 ? 2 * sizeof(uint64_t) * (size_t)pes : 0));
    if (turn == first_calls) CHECK(cost.allocations == 0);
  }
  discard(dest), discard(source), discard(expected), discard(on_host);
}

static int has_route_between_gpus(void) { return route_is("peers") || (route_is("network") && getenv("MPI_TAKES_GPU_MEMORY")); }

static void large_collectives_stay_on_the_gpus(void) {
  const size_t unit = sizeof(double) * (size_t)pes;
  for (enum call call = 0; call < CALLS; call++) {
    compare_with_host(call, SYMMETRIC_MAP, ((64 << 10) + unit - 1) / unit * unit, has_route_between_gpus());
    compare_with_host(call, LOCAL_BLOCK, 40001 * unit, has_route_between_gpus());
    compare_with_host(call, me == 1 ? PLAIN : LOCAL_MAP, 40001 * unit, 0);
  }
}

/* It is more than the staging memory, and than the largest block that the pool keeps at first. */
static void huge_collectives_allocate_nothing(void) {
  for (enum call call = 0; call < CALLS; call++) compare_with_host(call, LOCAL_MAP, 72 * MIB, has_route_between_gpus());
}

int main(int argc, char **argv) {
  start_team();
  omp_set_default_device(me % omp_get_num_devices());
  RUN_CASES(argc, argv, CASE(a_halo_on_two_fields_that_swap), CASE(a_sum_on_receipt), CASE(a_large_piece_crosses_in_one_copy),
            CASE(many_arrays_that_take_turns_stay_mapped), CASE(lock_the_window), CASE(large_arrays_come_and_go),
            CASE(memory_that_cannot_be_exported_will_do), CASE(a_wait_needs_only_the_neighbour_s_start),
            CASE(arrays_that_cannot_be_mapped_will_do), CASE(large_collectives_stay_on_the_gpus), CASE(huge_collectives_allocate_nothing));
  end_team();
}
