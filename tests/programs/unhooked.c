/* What is particular to maps that the hook doesn't see. For two PEs or more. With COUNTS_LAUNCHES, the kernel file's function has been
 * compiled as `counted_kernel`. */
#include <math.h>

#include "arrays.h"
#include "either_team.h"

#ifdef COUNTS_LAUNCHES
static int launches;
int counted_kernel(const void *launch);
int symmap_kernels_1(const void *launch) { return launches++, counted_kernel(launch); }
#endif

enum { SIDE = 12, CELLS = SIDE * SIDE * SIDE };

static symmap_exchange *cube_halo(void) {
  const int neighbours[] = {previous, next, me, me, next, previous};
  return symmap_halo_create(team, sizeof(long), 3, (size_t[]){SIDE, SIDE, SIDE}, (size_t[]){1, 1, 1}, neighbours, 1);
}

static symmap_exchange *ring(struct array a, int op) {
  symmap_exchange *x = symmap_exchange_create_on(team);
  if (op) OK(symmap_exchange_set_op(x, SYMMAP_TYPE_INT64, op));
  OK(symmap_exchange_add(x, SYMMAP_SEND, next, 0, a.name, a.bytes / 2));
  OK(symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, a.name + a.bytes / 2, a.bytes / 2) || symmap_exchange_commit(x));
  return x;
}

static void contiguous_pieces_need_no_kernel(void) {
  struct array a = counted(LOCAL_MAP, 2000, 10000 * me);
  symmap_exchange *copy = ring(a, 0), *sum = ring(a, SYMMAP_OP_SUM);
  OK(symmap_exchange_start(copy) || symmap_exchange_wait(copy) || symmap_exchange_start(sum) || symmap_exchange_wait(sum));
  const long *u = (long *)fetch(a);
  for (long i = 0; i < 1000; i++) CHECK(u[i] == 10000 * me + i && u[1000 + i] == 2 * (10000 * previous + i));
  OK(symmap_exchange_free(copy) || symmap_exchange_free(sum));
  discard(a);
}

static void a_missing_kernel_file_is_named(void) {
  struct array a = counted(LOCAL_MAP, CELLS, 0), on_host = counted(PLAIN, CELLS, 0);
  symmap_exchange *halo = cube_halo(), *x = symmap_exchange_create_on(team);
  REFUSED(symmap_exchange_start_on(halo, 1, (void *[]){a.name}), SYMMAP_ERROR_OFFLOAD, "Add symmap_kernels.c, .cpp or .f90");
  OK(symmap_exchange_start_on(halo, 1, (void *[]){on_host.name}) || symmap_exchange_wait(halo) || symmap_exchange_free(halo));
  OK(symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 7, a.name, sizeof(long), (int64_t[]){0, 2}, 2));
  OK(symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 7, on_host.name, 2 * sizeof(long)));
  CHECK(symmap_exchange_commit(x) && strstr(symmap_last_error(), "with tag 7 is not contiguous"));
  OK(symmap_exchange_free(x));
  discard(a), discard(on_host);
}

static void a_kernel_file_with_no_offloading_is_refused(void) {
  struct array a = counted(LOCAL_MAP, CELLS, 0);
  symmap_exchange *halo = cube_halo();
  REFUSED(symmap_exchange_start_on(halo, 1, (void *[]){a.name}), SYMMAP_ERROR_OFFLOAD, "with the program's offload flags");
  OK(symmap_exchange_free(halo));
  discard(a);
}

static void a_put_says_why_and_what_works(void) {
  struct array a = counted(SYMMETRIC_MAP, 1000, 0);
  long word = 1;
  REFUSED(symmap_putmem(a.name, &word, sizeof word, next), SYMMAP_ERROR_NOT_SYMMETRIC, "by an exchange or a collective call");
  CHECK(strstr(symmap_last_error(), "hook") && counts_up((long *)fetch(a), 1000, 0));
  /* Memory that symmap has allocated is still symmetric. */
  uint64_t *words = symmap_signal_alloc(1);
  OK(symmap_putmem(words, &word, sizeof word, next) || symmap_barrier_all());
  CHECK(*words == 1);
  OK(symmap_free(words));
  discard(a);
}

static void an_unmap_since_the_commit_is_noticed(void) {
  struct array a = counted(LOCAL_MAP, 2000, 0), plain = counted(PLAIN, 2000, 0);
  symmap_exchange *x = ring(a, 0), *y = ring(plain, 0);
  char *host = a.host, *later = plain.host;
  CHECK(host && later && symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0);
#pragma omp target exit data map(delete : host[0 : a.bytes])
#pragma omp target enter data map(to : later[0 : plain.bytes])
  REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_FREED, "has been unmapped or freed since the piece was added");
  REFUSED(symmap_exchange_start(y), SYMMAP_ERROR_ARGUMENT, "has been mapped since");
  OK(symmap_exchange_free(x) || symmap_exchange_free(y));
  discard(a), discard(plain);
}

/* The runtime may well give the shorter map the same device address. */
static void a_shorter_or_a_partial_map_is_noticed(void) {
  struct array a = counted(LOCAL_MAP, 2000, 0), plain = counted(PLAIN, 2000, 0);
  symmap_exchange *x = ring(a, 0), *y = ring(plain, 0);
  char *host = a.host, *tail = plain.host + plain.bytes - 8;
  CHECK(host && tail);
#pragma omp target exit data map(delete : host[0 : a.bytes])
#pragma omp target data map(alloc : host[0 : a.bytes - 8], tail[0 : 8])
  {
    REFUSED(symmap_exchange_start(x), SYMMAP_ERROR_FREED, "has been unmapped or freed since the piece was added");
    REFUSED(symmap_exchange_start(y), SYMMAP_ERROR_ARGUMENT, "has been mapped since");
  }
  OK(symmap_exchange_free(x) || symmap_exchange_free(y));
  discard(a), discard(plain);
}

static void only_a_map_of_up_to_4_kib_is_taken_for_parameters(void) {
  for (size_t count = 512; count <= 513; count++) {
    struct array a = counted(LOCAL_MAP, count, 0);
    long sum = 0;
    const int status = symmap_team_allreduce(team, &sum, a.name + 256 * sizeof sum, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM);
    CHECK(count == 512 ? status && strstr(symmap_last_error(), "symmap_device_copy") : !status && sum == 256 * pes);
    discard(a);
  }
}

static void a_map_that_is_too_short_is_refused(void) {
  struct array a = counted(LOCAL_MAP, CELLS - 1, 0);
  symmap_exchange *halo = cube_halo();
  REFUSED(symmap_exchange_start_on(halo, 1, (void *[]){a.name}), SYMMAP_ERROR_OUT_OF_BOUNDS, "");
  REFUSED(symmap_team_allreduce(team, a.name, a.name, CELLS, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM), SYMMAP_ERROR_OUT_OF_BOUNDS, "");
  OK(symmap_exchange_free(halo));
  discard(a);
}

/* The program has been run on a runtime that hides omp_get_mapped_ptr. */
static void a_copy_that_cannot_be_found_is_an_error(void) {
  struct array a = counted(LOCAL_MAP, 1000, 0);
  REFUSED(symmap_team_allreduce(team, a.name, a.name, 1000, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM), SYMMAP_ERROR_UNSUPPORTED, "use_device_addr");
  OK(symmap_team_allreduce(team, on_device(a), on_device(a), 1000, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM));
  CHECK(((long *)fetch(a))[999] == 999 * pes);
  discard(a);
}

static void plain_memory_needs_no_device(void) {
  long sum = 1;
  OK(symmap_team_allreduce(team, &sum, &sum, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM));
  CHECK(sum == pes);
}

/* Each operator gives a device's array the bits that it gives the host's, also where receives overlap. */
static void the_kernel_combines_as_the_cpu_does(void) {
  enum { VALUES = 8, COUNT = VALUES * VALUES };
  const double reals[VALUES] = {NAN, -NAN, -0.0, 0.0, -INFINITY, 1e30, -2.5, 3.25};
  const int64_t integers[VALUES] = {INT64_MIN, INT64_MAX, -1, 0, 1, INT32_MAX, INT32_MIN, 0x5a5a5a5a5a5a};
  int64_t indices[COUNT];
  for (int type = SYMMAP_TYPE_INT32; type <= SYMMAP_TYPE_DOUBLE; type++) {
    const size_t size = type == SYMMAP_TYPE_INT32 || type == SYMMAP_TYPE_FLOAT ? 4 : 8;
    for (int op = SYMMAP_OP_SUM; op <= (type >= SYMMAP_TYPE_FLOAT ? SYMMAP_OP_MAX : SYMMAP_OP_XOR); op++) {
      for (int overlaps = 0; overlaps < 2; overlaps++) {
        struct array arrays[] = {make(LOCAL_MAP, 2 * COUNT * size), make(PLAIN, 2 * COUNT * size)};
        for (int i = 0; i < 2 * COUNT; i++) {
          /* Which of two NaNs a sum keeps is the processor's choice. */
          const int pick = i < COUNT ? i % VALUES : i / VALUES % VALUES, real = op == SYMMAP_OP_SUM && pick == 1 ? 0 : pick;
          const float single = (float)reals[real];
          const void *value = type == SYMMAP_TYPE_DOUBLE ? (const void *)&reals[real] : type == SYMMAP_TYPE_FLOAT ? (const void *)&single : &integers[pick];
          for (int a = 0; a < 2; a++) memcpy(arrays[a].host + (size_t)i * size, value, size);
          indices[i % COUNT] = 2 * COUNT - 1 - i % COUNT / (1 + overlaps);
        }
        publish(arrays[0]);
        symmap_exchange *x = symmap_exchange_create_on(team);
        OK(symmap_exchange_set_base(x, arrays[1].name) || symmap_exchange_set_op(x, type, op));
        OK(symmap_exchange_add(x, SYMMAP_SEND, next, 0, arrays[1].name, COUNT * size));
        OK(symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, previous, 0, arrays[1].name, size, indices, COUNT) || symmap_exchange_commit(x));
        OK(symmap_exchange_start_on(x, 2, (void *[]){arrays[0].name, arrays[1].name}) || symmap_exchange_wait(x) || symmap_exchange_free(x));
        CHECK(memcmp(fetch(arrays[0]), arrays[1].host, arrays[0].bytes) == 0);
        discard(arrays[0]), discard(arrays[1]);
      }
    }
  }
}

/* The same bytes, first at an address that suits wide loads, and then at one that doesn't. */
static void an_array_may_be_at_any_address(void) {
  struct array a = make(LOCAL_MAP, 64);
  symmap_exchange *x = symmap_halo_create(team, 8, 2, (size_t[]){3, 2}, (size_t[]){1, 0}, (int[]){previous, next, -1, -1}, 0);
  const int offsets[] = {8 + previous, me, -8 + next};
  for (int shift = 8; shift > 0; shift /= 2) {
    for (int i = 0; i < 64; i++) a.host[i] = (char)(i + me);
    publish(a);
    OK(symmap_exchange_start_on(x, 1, (void *[]){a.name + shift}) || symmap_exchange_wait(x));
    const char *u = fetch(a) + shift;
    for (int i = 0; i < 48; i++) CHECK(u[i] == shift + i + offsets[i / 8 % 3]);
  }
  OK(symmap_exchange_free(x));
  discard(a);
}

#ifdef COUNTS_LAUNCHES
static void a_step_has_two_launches(void) {
  struct array arrays[] = {counted(LOCAL_MAP, CELLS, 0), counted(LOCAL_MAP, CELLS, 0), counted(LOCAL_MAP, CELLS, 0)};
  void *names[] = {arrays[0].name, arrays[1].name, arrays[2].name};
  symmap_exchange *halo = cube_halo(), *both[] = {halo, symmap_exchange_reverse(halo, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM)};
  for (int step = 0; step < 6; step++) {
    launches = 0;
    OK(symmap_exchange_start_on(both[step % 2], 3, names) || symmap_exchange_wait(both[step % 2]));
    /* The first step also tries the kernel out. */
    CHECK(launches == (step < 2 ? 3 : 2));
  }
  OK(symmap_exchange_free(both[0]) || symmap_exchange_free(both[1]));
  for (int a = 0; a < 3; a++) discard(arrays[a]);
}
#else
static void a_step_has_two_launches(void) { CHECK(!"built with COUNTS_LAUNCHES"); }
#endif

int main(int argc, char **argv) {
  start_team();
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  RUN_CASES(argc, argv, CASE(contiguous_pieces_need_no_kernel), CASE(a_missing_kernel_file_is_named),
            CASE(a_kernel_file_with_no_offloading_is_refused), CASE(a_put_says_why_and_what_works),
            CASE(an_unmap_since_the_commit_is_noticed), CASE(a_map_that_is_too_short_is_refused),
            CASE(a_copy_that_cannot_be_found_is_an_error), CASE(the_kernel_combines_as_the_cpu_does),
            CASE(a_shorter_or_a_partial_map_is_noticed), CASE(only_a_map_of_up_to_4_kib_is_taken_for_parameters),
            CASE(an_array_may_be_at_any_address), CASE(a_step_has_two_launches), CASE(plain_memory_needs_no_device));
  end_team();
}
