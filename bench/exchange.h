/* symmap's side of an exchange: both PEs put with a signal, into two buffers in turn, and both wait. */
#ifndef EXCHANGE_H
#define EXCHANGE_H

#include <symmap.h>

#include "work.h"

static int peer;
static size_t bytes;
static char *out, *in;
static uint64_t *arrived, step;

static void line_up(void) { symmap_barrier_all(); }

static void prepare_exchange(void) {
  char *from = out = filled(LARGEST_EXCHANGE), *to = in = filled(2 * LARGEST_EXCHANGE);
  peer = 1 - symmap_my_pe();
  arrived = symmap_signal_alloc(1);
#pragma omp target enter data map(to : from[0 : LARGEST_EXCHANGE], to[0 : 2 * LARGEST_EXCHANGE])
}

static void exchange(long count) {
  for (long i = 0; i < count; i++) {
    step++;
    symmap_putmem_signal(in + step % 2 * LARGEST_EXCHANGE, out, bytes, arrived, step, SYMMAP_SIGNAL_SET, peer);
    symmap_signal_wait_until(arrived, SYMMAP_CMP_GE, step, NULL);
  }
}

#endif
