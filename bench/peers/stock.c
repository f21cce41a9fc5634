/* The baselines, in a job that has no symmap in it. */
#include <omp.h>
#include <shmem.h>

#include "../measure.h"
#include "../work.h"
#include "pipes.h"

static int peer;
static size_t bytes;
static char *out, *in;
static long *flag, step;

static void exchange_staged(long count) {
  char *from = out;
  for (long i = 0; i < count; i++) {
    char *to = in + ++step % 2 * LARGEST_EXCHANGE;
#pragma omp target update from(from[0 : bytes])
    shmem_putmem(to, from, bytes, peer);
    shmem_fence();
    shmem_long_p(flag, step, peer);
    shmem_long_wait_until(flag, SHMEM_CMP_GE, step);
#pragma omp target update to(to[0 : bytes])
  }
}

int main(void) {
  shmem_init();
  peer = 1 - shmem_my_pe();
  omp_set_default_device(shmem_my_pe() % omp_get_num_devices());
  char *from = out = filled(LARGEST_EXCHANGE), *to = in = shmem_align(4096, 2 * LARGEST_EXCHANGE);
  flag = shmem_calloc(16, sizeof *flag);
#pragma omp target enter data map(to : from[0 : LARGEST_EXCHANGE], to[0 : 2 * LARGEST_EXCHANGE])

  void (*const works[])(long) = {[EXCHANGE_STAGED] = exchange_staged, [LAUNCH] = launch, [MAP_EIGHT] = map_eight,
                                 [MAP_LARGE] = map_large, [MAP_ONE_ALONE] = map_one, [MAP_EIGHT_ALONE] = map_eight};
  struct pipes pipes = open_pipes("stock", shmem_my_pe(), 0);
  for (struct turn turn; read(pipes.ask, &turn, sizeof turn) == sizeof turn;) {
    bytes = (size_t)turn.bytes;
    shmem_barrier_all();
    double start = now();
    double result = 0;
    if (turn.work == BYTES_FOR_A_MAP) result = bytes_for_a_map(turn.count);
    else if (turn.work == MAP_AMONG) result = map_among(turn.bytes, turn.count);
    else if (turn.work > BYTES_FOR_A_MAP) result = cpu_time_of(works[turn.work], turn.count);
    else works[turn.work](turn.count);
    /* As for a collective way, the time is the slower PE's. */
    shmem_barrier_all();
    if (turn.work < BYTES_FOR_A_MAP) result = now() - start;
    demand(write(pipes.answer, &result, sizeof result) == sizeof result, "the other job has gone");
  }
  shmem_finalize();
}
