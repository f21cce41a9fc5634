/* What an exchange promises. With WITH_MPI, symmap runs on MPI. */
#include <malloc.h>
#include <mpi.h>

#include "arrays.h"

static int me, pes, next, previous;

static void step(symmap_exchange *x) { CHECK(symmap_exchange_start(x) == 0 && symmap_exchange_wait(x) == 0); }

/* All of `out` goes to the next PE's `in`. */
static symmap_exchange *ring(struct array in, struct array out) {
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, out.name, out.bytes);
  symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, in.name, in.bytes);
  symmap_exchange_commit(x);
  return x;
}

static void any_memory_will_do(void) {
  for (size_t count = 1; count < 30000; count *= 13) {
    for (int kinds = 0; kinds < KINDS * KINDS; kinds++) {
      struct array in = counted(kinds / KINDS, count, -1), out = counted(kinds % KINDS, count, 100 * me);
      symmap_exchange *x = ring(in, out);
      step(x);
      CHECK(counts_up((long *)fetch(in), count, 100 * previous));
      symmap_exchange_free(x), discard(in), discard(out);
    }
  }
}

/* The list numbers its elements from `first`, as a mesh's global numbers do. So its base lies in no buffer, or in another. */
static void a_list_s_base_may_lie_before_its_array(void) {
  long *pool = counting(300, 1000 * me), *u = pool + 200;
  for (int mapped = 0; mapped < 4; mapped++) {
#pragma omp target data map(to : pool[100 : 100]) if (mapped & 1)
#pragma omp target data map(to : u[0 : 100]) if (mapped & 2)
    for (int64_t first = 1; first < 1000000; first *= 60) {
      struct array got = counted(PLAIN, 2, -1);
      symmap_exchange *x = symmap_exchange_create();
      if (mapped & 2) u[0] = u[99] = -1;
      symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, (void *)((uintptr_t)u - 8 * (size_t)first), 8, (int64_t[]){first + 99, first}, 2);
      symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, got.name, got.bytes);
      symmap_exchange_commit(x), step(x);
      CHECK(memcmp(got.host, (long[]){1000 * previous + 299, 1000 * previous + 200}, got.bytes) == 0);
      u[0] = 1000 * me + 200, u[99] = 1000 * me + 299;
      symmap_exchange_free(x), discard(got);
    }
  }
  free(pool);
}

/* The PEs share a grid along x, unevenly. It is periodic but along z, so each is its own neighbour too. */
static void a_grid_has_26_neighbours(void) {
  long n[3] = {2 + me, 3, 4}, first = 2 * me + me * (me - 1) / 2, width = 2 * pes + pes * (pes - 1) / 2;
  ptrdiff_t strides[3] = {1, n[0] + 2, (n[0] + 2) * (n[1] + 2)};
  long cells = strides[2] * (n[2] + 2);
  for (int is_open = 0; is_open < 2; is_open++) {
    struct array grid = make(SYMMETRIC_MAP, (size_t)cells * sizeof(long));
    long *u = (long *)grid.host, *expected = counting((size_t)cells, 0);
    for (long i = 0; i < cells; i++) {
      long x = i % strides[1] - 1, y = i % strides[2] / strides[1] - 1, z = i / strides[2] - 1;
      int is_own = x >= 0 && x < n[0] && y >= 0 && y < n[1] && z >= 0 && z < n[2];
      expected[i] = is_open && (z < 0 || z == n[2]) ? -1 : (first + x + width) % width * 100 + (y + 3) % 3 * 10 + (z + 4) % 4;
      u[i] = is_own ? expected[i] : -1;
    }
    publish(grid);
    symmap_exchange *x = symmap_exchange_create();
    for (int way = 0; way < 27; way++) {
      int d[3] = {way % 3 - 1, way / 3 % 3 - 1, way / 9 - 1}, pe = is_open && d[2] ? -1 : (me + d[0] + pes) % pes;
      size_t counts[3];
      long edge = 0, halo = 0;
      for (int axis = 0; axis < 3; axis++) {
        counts[axis] = d[axis] ? 1 : (size_t)n[axis];
        edge += strides[axis] * (d[axis] > 0 ? n[axis] : 1), halo += strides[axis] * (d[axis] > 0 ? n[axis] + 1 : 1 + d[axis]);
      }
      if (way == 13) continue;
      symmap_exchange_add_block(x, SYMMAP_SEND, pe, way, u + edge, sizeof *u, 3, counts, strides);
      symmap_exchange_add_block(x, SYMMAP_RECEIVE, pe, 26 - way, u + halo, sizeof *u, 3, counts, strides);
    }
    symmap_exchange_commit(x);
    step(x), step(x);
    CHECK(memcmp(fetch(grid), expected, grid.bytes) == 0);
    symmap_exchange_free(x), discard(grid), free(expected);
  }
}

static void barrier_of_symmap(void) { symmap_barrier_all(); }
static void barrier_of_mpi(void) { MPI_Barrier(MPI_COMM_WORLD); }

#if !defined(WITH_MPI) && __has_include(<symmap/shmem.h>)
#include <shmem.h>
#define barrier_of_openshmem shmem_barrier_all
#else
#define barrier_of_openshmem barrier_of_mpi
#endif

/* Each PE in turn waits while all the others are blocked between their start and their wait. */
static void a_wait_needs_only_the_neighbours_starts(void) {
  for (size_t count = 1; count < 300000; count *= 64) {
    for (int kind = 0; kind < 6; kind++) {
      void (*barrier)(void) = (void (*[])(void)){barrier_of_symmap, barrier_of_mpi, barrier_of_openshmem}[kind / 2];
      struct array in = counted(kind % 2 * PLAIN, count, -1), out = counted(kind % 2 * PLAIN, count, me);
      symmap_exchange *x = ring(in, out);
      for (int first = 0; first < pes && first < 2; first++) {
        symmap_exchange_start(x);
        if (me != first) barrier();
        symmap_exchange_wait(x);
        if (me == first) barrier();
        CHECK(counts_up((long *)fetch(in), count, previous));
      }
      symmap_exchange_free(x), discard(in), discard(out);
    }
  }
}

/* Data flows one way, to a PE that is slow, and the sender spoils its source after each wait. */
static void a_fast_sender_overwrites_nothing(void) {
  for (size_t count = 2; count < 30000; count *= 100) {
    struct array data = counted(SYMMETRIC_MAP, count, 0);
    symmap_exchange *x = symmap_exchange_create();
    if (me < 2 && pes > 1) symmap_exchange_add(x, me == 0 ? SYMMAP_SEND : SYMMAP_RECEIVE, 1 - me, 0, data.name, data.bytes);
    symmap_exchange_commit(x);
    for (long turn = 1; turn < 6; turn++) {
      for (size_t i = 0; i < count && me == 0; i++) ((long *)data.host)[i] = turn + (long)i;
      if (me == 0) publish(data);
      if (me == 1) usleep(5000);
      CHECK(me != 1 || counts_up((long *)fetch(data), count, turn - 1));
      step(x);
    }
    symmap_exchange_free(x), discard(data);
  }
}

static size_t memory_in_use(void) {
  struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

/* Each is freed after the next is built, and at different times on different PEs. */
static void one_for_each_step_leaks_nothing(void) {
  struct array in = counted(PLAIN, 6000, -1), out = counted(SYMMETRIC_MAP, 6000, me);
  symmap_exchange *old = NULL;
  symmap_stats before, after;
  size_t memory = 0, turns = getenv("TURNS") ? (size_t)atoi(getenv("TURNS")) : 200;
  for (size_t turn = 0; turn < turns; turn++) {
    if (turn == turns / 2) symmap_get_stats(&before, sizeof before), memory = memory_in_use();
    in.bytes = out.bytes = (1 + turn * 997 % 6000) * sizeof(long);
    symmap_exchange *x = ring(in, out);
    if (me % 2) symmap_exchange_free(old);
    step(x);
    if (me % 2 == 0) symmap_exchange_free(old);
    old = x;
  }
  symmap_get_stats(&after, sizeof after);
  CHECK(after.high_water_bytes <= before.high_water_bytes + 200000 && (turns < 1000 || memory_in_use() <= memory + 20000));
  CHECK(counts_up((long *)in.host, in.bytes / sizeof(long), previous));
  symmap_exchange_free(old), discard(in), discard(out);
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
  symmap_init();
#else
  symmap_init();
  MPI_Init(&argc, &argv);
#endif
  me = symmap_my_pe(), pes = symmap_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  RUN_CASES(argc, argv, CASE(any_memory_will_do), CASE(a_list_s_base_may_lie_before_its_array),
            CASE(a_grid_has_26_neighbours), CASE(a_wait_needs_only_the_neighbours_starts),
            CASE(a_fast_sender_overwrites_nothing), CASE(one_for_each_step_leaks_nothing));
  /* This one outlives the finalize. */
  struct array in = counted(PLAIN, 1, -1), out = counted(PLAIN, 1, me);
  symmap_exchange *x = ring(in, out);
  step(x);
  symmap_finalize(), MPI_Finalize();
  return symmap_exchange_free(x);
}
