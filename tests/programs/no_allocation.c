/* Communication on one node never calls the C allocator, not even the first time. */
#include <symmap.h>

#include "check.h"

void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);

static _Thread_local long calls;

void *malloc(size_t bytes) { return calls++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return calls++, __libc_calloc(count, bytes); }
void *realloc(void *block, size_t bytes) { return calls++, __libc_realloc(block, bytes); }

int main(void) {
  symmap_init();
  int next = (symmap_my_pe() + 1) % symmap_n_pes(), previous = (symmap_my_pe() + symmap_n_pes() - 1) % symmap_n_pes();
  size_t n = 1000 + (size_t)symmap_my_pe();
  long *a = counting(n, 0), plain[4], ghosts[4];
  uint64_t *signal = symmap_signal_alloc(2);
#pragma omp target data map(a[0 : n])
  {
    symmap_exchange *x = symmap_exchange_create();
    symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, a, sizeof *a, (int64_t[]){900, 800}, 2);
    symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, plain + 2, 2 * sizeof *a);
    symmap_exchange_commit(x);
    symmap_exchange *halo = symmap_halo_create(symmap_team_world(), sizeof *a, 1, (size_t[]){4}, (size_t[]){1}, (int[]){previous, next}, 0);
    /* Only a start with more arrays than ever before allocates. */
    void *arrays[] = {a + 600, a + 700, ghosts};
    symmap_exchange_start_on(halo, 3, arrays), symmap_exchange_wait(halo);
    symmap_barrier_all();
    long before = calls;
    CHECK(before > 0);
    for (uint64_t step = 1; step <= 200; step++) {
      symmap_putmem_signal(a, a + 500, 4000, signal, step, SYMMAP_SIGNAL_SET, next);
      symmap_signal_wait_until(signal, SYMMAP_CMP_GE, step, NULL);
      symmap_get2d(plain, 16, a + 500, 800, 16, 2, next);
      symmap_putmem_nbi(a, plain, sizeof plain, next);
      symmap_uint64_atomic_xor(signal + 1, step, next);
      symmap_quiet();
      symmap_exchange_start(x), symmap_exchange_wait(x);
      symmap_exchange_start_on(halo, step % 4, arrays), symmap_exchange_wait(halo);
      symmap_allreduce(plain, plain, 2, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX);
    }
    CHECK(calls == before);
    symmap_barrier_all();
  }
  symmap_finalize();
}
