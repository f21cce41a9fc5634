/* Which buffers the PEs pair, and which maps involve no other PE. It builds with clang and with GCC. */
#include <omp.h>
#include <pthread.h>
#include <symmap_device.h>

#include "check.h"

/* GCC 12 takes a variable that only a data directive names for unused. */
#pragma GCC diagnostic ignored "-Wunused-variable"

static int me, next;

/* Whether each PE's put to `buffer` arrives in the other's. */
static int is_paired(long *buffer, long mark) {
  long got;
  symmap_barrier_all();
  symmap_putmem(buffer, &mark, sizeof mark, next);
  symmap_barrier_all();
  symmap_getmem(&got, buffer, sizeof got, me);
  return got == mark;
}

/* The buffer that the latest case has left in doubt. */
static long *latest;

static void put(void) { symmap_putmem(latest, &(long){1}, sizeof(long), next); }

#ifdef WITH_OPENSHMEM
void shmem_putmem(void *, const void *, size_t, int);
/* A program that has this call could use any device address, unseen by symmap. */
void put_by_openshmem(void) { shmem_putmem(symmap_device_copy(latest), &me, sizeof me, next); }
#endif

static void every_remote_use_is_refused(void) {
  const char *text = "may be paired with the wrong buffer";
  long *device = symmap_device_copy(latest), word = 5;
  size_t bytes;
  symmap_set_error_mode(SYMMAP_ERRORS_RETURN);
  REFUSED(symmap_putmem(latest, &word, 8, next), SYMMAP_ERROR_NOT_SYMMETRIC, text);
  REFUSED(symmap_getmem_nbi(&word, device, 8, next), SYMMAP_ERROR_NOT_SYMMETRIC, text);
  REFUSED(symmap_uint64_atomic_add((uint64_t *)latest, 1, next), SYMMAP_ERROR_NOT_SYMMETRIC, text);
  REFUSED(symmap_size_on(latest, next, &bytes), SYMMAP_ERROR_NOT_SYMMETRIC, text);
  CHECK(!symmap_ptr(latest, next) && word == 5);

  symmap_peers peers;
  CHECK(symmap_get_peers(&peers) == 0);
  const int peer = next;
#pragma omp target firstprivate(peers) is_device_ptr(device)
  symmap_device_putmem(&peers, device, device + 1, 8, peer);
  REFUSED(symmap_quiet(), SYMMAP_ERROR_NOT_SYMMETRIC, text);
  symmap_set_error_mode(SYMMAP_ERRORS_FATAL);
}

/* Neither depends on which buffers share a block. */
static void an_exchange_and_a_reference_work(void) {
  symmap_exchange *x = symmap_exchange_create();
  symmap_ref refs[2];
  long got;
  latest[0] = 30 + me;
#pragma omp target update to(latest[0 : 1])
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, latest, 8), symmap_exchange_add(x, SYMMAP_RECEIVE, next, 0, latest + 1, 8);
  symmap_exchange_commit(x), symmap_exchange_start(x), symmap_exchange_wait(x), symmap_exchange_free(x);
  symmap_ref_of(latest, &refs[me]), symmap_allgather(refs, &refs[me], sizeof *refs);
  symmap_ref_get(&got, &refs[next], 8, 8);
  CHECK(got == 30 + me);
  symmap_barrier_all();
}

static void map_species(const int counts[3]) {
  for (int s = 0; s < 3; s++) {
    long *species = counting(counts[s], 0);
#pragma omp target enter data map(to : species[0 : counts[s]])
    if (counts[s] > 0) latest = species;
  }
}

static void each_lacks_another_species(void) { map_species(me ? (int[]){3, 9, 0} : (int[]){0, 5, 7}); }
static void all_lack_the_same_species(void) { map_species((int[]){0, 5 + me, 7}); }
static void one_lacks_the_last_species(void) { map_species((int[]){3, 9, me}); }

static void each_lacks_the_halo_at_its_edge(void) {
  long *left = counting(4, 0), *right = counting(4, 0);
#pragma omp target enter data map(to : left[0 : me ? 4 : 0])
#pragma omp target enter data map(to : right[0 : me ? 0 : 4])
  latest = me ? left : right;
}

/* GCC builds the list of a section whose length varies at run time. */
static void each_maps_only_the_halo_that_it_has_of_any_length(void) {
  const int length = 2 * symmap_n_pes();
  long *left = counting(4, 0), *right = counting(4, 0);
  if (me == 1) {
#pragma omp target enter data map(to : left[0 : length])
  }
  if (me == 0) {
#pragma omp target enter data map(to : right[0 : length])
  }
  latest = me ? left : right;
}

__attribute__((always_inline)) static inline void map_inline(long *u, int length) {
  u[0] = length;
#pragma omp target enter data map(to : u[0 : length])
}

__attribute__((noinline)) static void map_at_the_edge(long *u) { map_inline(u, 2 + me), u[1] = 7; }
__attribute__((noinline)) static void map_inside(long *u) { map_inline(u, 2 + me), u[1] = 8; }

static void one_construct_is_inlined_twice(void) {
  long *u = counting(4, 0);
  me ? map_at_the_edge(u) : map_inside(u);
  CHECK(is_paired(u, 1));
}

static void each_maps_only_the_halo_that_it_has(void) {
  long *left = counting(4, 0), *right = counting(4, 0);
  if (me == 1) {
#pragma omp target enter data map(to : left[0 : 4])
  }
  if (me == 0) {
#pragma omp target enter data map(to : right[0 : 4])
  }
  latest = me ? left : right;
}

static void a_scope_says_that_two_constructs_are_a_pair(void) {
  symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC), each_maps_only_the_halo_that_it_has(), symmap_scope_end();
  CHECK(is_paired(latest, 1));
}

static void two_constructs_map_one_name(void) {
  long *u = counting(4, 0);
  if (me == 0) {
#pragma omp target enter data map(to : u[0 : 4])
  } else {
#pragma omp target enter data map(alloc : u[0 : 4])
  }
  CHECK(is_paired(u, 1));
}

/* The constructs end at different items, and one PE's last block is no map. */
static void the_pes_group_their_items_differently(void) {
  long *a = counting(4, 0), *b = counting(4, 0), *c = counting(4, 0), *last = counting(4, 0);
  symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
  if (me == 0) {
#pragma omp target enter data map(to : a[0 : 4], b[0 : 4])
#pragma omp target enter data map(to : c[0 : 4])
#pragma omp target enter data map(to : last[0 : 4])
  } else {
#pragma omp target enter data map(to : a[0 : 4])
#pragma omp target enter data map(to : b[0 : 4], c[0 : 4])
    last = shmem_partition_malloc(4 * sizeof *last, 0);
  }
  symmap_scope_end();
  CHECK(is_paired(last, 1));
}

static void each_unmaps_another_small_item(void) {
  long *left = counting(4, 0), *u = counting(9, 0), *right = counting(4, 0), *v = counting(9, 0);
#pragma omp target enter data map(alloc : v[0 : 9], left[0 : 4], right[0 : 4], u[0 : 9])
  long *halo = me ? left : right;
#pragma omp target exit data map(delete : halo[0 : 4])
  CHECK(is_paired(u, 1) && is_paired(v, 2));
}

static void later_maps_are_sound(void) {
  long *u = counting(4, 0);
#pragma omp target enter data map(to : u[0 : 4])
  CHECK(is_paired(u, 1));
}

/* PE 1 has far more to copy in, so PE 0 would be out of the construct long before. */
static void a_map_s_data_is_there_when_it_returns(void) {
  const size_t count = me ? 1 << 22 : 2, last = (1 << 22) - 2;
  long *u = counting(count, 0), got = 0, mark = -1;
  for (int round = 0; round < 8; round++) {
    u[count - 2] = round, u[count - 1] = 0;
#pragma omp target data map(u[0 : count])
    {
      if (me == 0) symmap_putmem(symmap_at(u, 8 * last + 8), &mark, 8, 1), symmap_getmem(&got, symmap_at(u, 8 * last), 8, 1);
      symmap_barrier_all();
    }
    CHECK(me ? u[count - 1] == mark : got == round);
  }
}

static void one_looks_pointers_up(void) {
  long *present = counting(4, 0), *absent = counting(4, 0);
  for (int length = 4; length >= 0; length -= 4) {
    for (int i = 0; i < 1 + 2 * (me == 0 && length == 0); i++) {
#pragma omp target enter data map(to : present[0 : length])
#pragma omp target data map(absent[0 : 0])
      CHECK(symmap_is_symmetric(present));
    }
  }
#pragma omp target enter data map(to : absent[0 : 4])
  CHECK(is_paired(present, 1) && is_paired(absent, 2));
}

/* The thread that is to lose waits until the other is inside. */
static void another_thread_wins_each_single(void) {
  long *buffers[] = {counting(8, 0), counting(8, 0)};
  int entered = 0;
#pragma omp parallel num_threads(2)
  for (int round = 0; round < 2; round++) {
    while (omp_get_thread_num() == (me + round) % 2 && __atomic_load_n(&entered, __ATOMIC_ACQUIRE) <= round) usleep(100);
#pragma omp single
    {
      long *buffer = buffers[round];
      __atomic_store_n(&entered, round + 1, __ATOMIC_RELEASE);
      symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
#pragma omp target enter data map(to : buffer[0 : 8])
      symmap_scope_end();
    }
  }
#ifdef __clang__
  CHECK(is_paired(buffers[0], 1) && is_paired(buffers[1], 2));
#endif
}

static void every_thread_opens_a_scope(void) {
#pragma omp parallel num_threads(2)
  {
    long own[4];
#pragma omp single
    usleep(1000);
    symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
#pragma omp target data map(alloc : own)
    CHECK(symmap_is_symmetric(own) == (omp_get_thread_num() == 0));
    symmap_scope_end();
  }
}

static void a_scope_encloses_the_team(void) {
  symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
#pragma omp parallel num_threads(2)
  {
    long own[4];
#pragma omp target data map(alloc : own)
    CHECK(symmap_is_symmetric(own) == (omp_get_thread_num() == 0));
  }
  symmap_scope_end();
}

/* As two `single nowait` may. */
static void singles_run_in_another_order(void) {
  long *a = counting(4, 0), *b = counting(4, 0);
#pragma omp parallel num_threads(2)
  for (int turn = 0; turn < 2; turn++) {
#pragma omp single
    {
      symmap_scope_begin(SYMMAP_SCOPE_SYMMETRIC);
#pragma omp target enter data map(to : a[0 : 4]) if (turn == me)
#pragma omp target enter data map(to : b[0 : 4]) if (turn != me)
      symmap_scope_end();
    }
  }
  latest = a;
}

static void two_items_in_a_directive(void) {
  long *a = counting(4, 0), *b = counting(4, 0);
#pragma omp target enter data map(to : a[0 : 4], b[0 : 4])
  latest = b;
}

static void a_directive_for_each_item(void) {
  long *a = counting(4, 0), *b = counting(4, 0);
#pragma omp target enter data map(to : a[0 : 4])
#pragma omp target enter data map(to : b[0 : 4])
  CHECK(is_paired(a, 1) && is_paired(b, 2));
}

struct vector {
  long *data;
  size_t n;
};

__attribute__((noinline)) static void grow(struct vector *vector, size_t n) {
  long *old = vector->data, *new = vector->data = counting(n, 0);
#pragma omp target enter data map(alloc : new[0 : n])
#pragma omp target exit data map(delete : old[0 : vector->n]) if (old)
  vector->n = n;
}

static void grow_one_of_two(int which) {
  struct vector vectors[2] = {{0}};
  grow(&vectors[0], 10), grow(&vectors[1], 10), grow(&vectors[which], 35 + me);
  latest = vectors[0].data;
  symmap_barrier_all();
}

static void each_grows_another_vector(void) { grow_one_of_two(me); }
static void all_grow_the_same_vector(void) { grow_one_of_two(1), put(); }

/* Without the last barrier, these would pass for containers that grow. */
static void each_unmaps_another_buffer_after_a_barrier(void) {
  long *buffers[3];
  for (int i = 0; i < 3; i++) {
    const int n = i < 2 ? 10 : 20;
    long *buffer = buffers[i] = counting(n, 0);
#pragma omp target enter data map(alloc : buffer[0 : n])
    symmap_barrier_all();
  }
  long *unwanted = buffers[me];
#pragma omp target exit data map(delete : unwanted[0 : 10])
  CHECK(is_paired(buffers[2], 1));
}

static void one_maps_members_that_point_to_present_data(void) {
  static struct inner {
    long tag, *data;
  } inner;
  static struct {
    long *first, gap, *second;
    struct inner *inner;
  } s, t, u;
  long *data = s.first = s.second = t.second = inner.data = counting(4, 0);
  u.inner = &inner;
#pragma omp target data map(data[0 : 4])
  {
    if (me == 0) {
#pragma omp target enter data map(to : s.first[0 : 4], s.second[0 : 2])
#pragma omp target enter data map(to : t.second, t.second[0 : 4])
#pragma omp target enter data map(to : u.inner->data[0 : 4])
    }
    CHECK(is_paired(s.first, 3));
  }
}

#ifdef __clang__
struct two {
  long *a, *b;
};
#pragma omp declare mapper(pointees : struct two t) map(t.a[0 : 4], t.b[0 : 4])
#endif

/* GCC 12 accepts neither directive. */
static void pointers_are_data_only_in_an_array(void) {
#ifdef __clang__
  long *data = counting(4, 0), **rows = (long **)counting(2, 0);
  static struct two two;
  rows[0] = two.a = two.b = data;
#pragma omp target enter data map(to : rows[0 : 1 + me]) map(to : rows[0][0 : 4])
#pragma omp target enter data map(mapper(pointees), to : two) if (me == 0)
  CHECK(symmap_is_symmetric(rows) && is_paired(data, 4));
#endif
}

static void *launch_and_signal(void *signal) {
  long x = 0, own[2];
  usleep(200 * 1000);
#pragma omp target data map(alloc : own)
#pragma omp target map(x)
  x++;
  symmap_putmem_signal(NULL, NULL, 0, signal, x, SYMMAP_SIGNAL_ADD, 1);
  return NULL;
}

/* PE 1 comes to each allocation only after a thread of PE 0 has mapped and launched. */
static void a_thread_goes_on_while_a_map_waits(void) {
  uint64_t *signal = symmap_signal_alloc(1);
  long a[4], b[4];
  for (uint64_t round = 1; round <= 2; round++) {
    pthread_t worker;
    if (me == 0) CHECK(pthread_create(&worker, NULL, launch_and_signal, signal) == 0);
    if (me == 1) symmap_signal_wait_until(signal, SYMMAP_CMP_EQ, round, NULL);
    if (round == 1) CHECK(omp_target_alloc(8, 0));
#pragma omp target enter data map(alloc : a, b) if (round == 2)
    if (me == 0) pthread_join(worker, NULL);
  }
  CHECK(is_paired(a, 1) && is_paired(b, 2));
}

static void four_items_of_2_mib(void) {
  const size_t n = 1 << 18;
  long *a = counting(n, 0), *b = counting(n, 0), *c = counting(n, 0), *d = counting(n, 0);
  CHECK(omp_target_alloc(1 << 20, 0));
#pragma omp target enter data map(alloc : a[0 : n], b[0 : n], c[0 : n >> me], d[0 : n >> next])
}

int main(int argc, char **argv) {
  symmap_init();
  me = symmap_my_pe(), next = 1 - me;
  CHECK(symmap_n_pes() == 2);
  RUN_CASES(argc, argv, CASE(each_lacks_another_species), CASE(all_lack_the_same_species), CASE(one_lacks_the_last_species),
            CASE(each_lacks_the_halo_at_its_edge), CASE(one_looks_pointers_up), CASE(another_thread_wins_each_single),
            CASE(every_thread_opens_a_scope), CASE(two_items_in_a_directive), CASE(a_directive_for_each_item),
            CASE(each_grows_another_vector), CASE(all_grow_the_same_vector), CASE(each_unmaps_another_buffer_after_a_barrier),
            CASE(one_maps_members_that_point_to_present_data), CASE(a_thread_goes_on_while_a_map_waits),
            CASE(four_items_of_2_mib), CASE(pointers_are_data_only_in_an_array), CASE(a_scope_encloses_the_team),
            CASE(singles_run_in_another_order), CASE(put), CASE(every_remote_use_is_refused), CASE(later_maps_are_sound),
            CASE(an_exchange_and_a_reference_work), CASE(each_maps_only_the_halo_that_it_has), CASE(two_constructs_map_one_name),
            CASE(a_scope_says_that_two_constructs_are_a_pair), CASE(a_map_s_data_is_there_when_it_returns),
            CASE(the_pes_group_their_items_differently), CASE(each_unmaps_another_small_item),
            CASE(each_maps_only_the_halo_that_it_has_of_any_length), CASE(one_construct_is_inlined_twice));
  symmap_finalize();
}
