/* One exchange with two neighbours, and one call of each other kind, for the statistics and the trace. It prints the most
 * that the commit has taken from the C heap on any PE. */
#include <symmap.h>

#include "check.h"

void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);

static _Thread_local long asked;

void *malloc(size_t bytes) { return asked += (long)bytes, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return asked += (long)(count * bytes), __libc_calloc(count, bytes); }
void *realloc(void *block, size_t bytes) { return asked += (long)bytes, __libc_realloc(block, bytes); }

int main(void) {
  symmap_init();
  int me = symmap_my_pe(), pes = symmap_n_pes();
  static long u[2][1 << 14];
  symmap_exchange *x = symmap_exchange_create();
  symmap_exchange_add(x, SYMMAP_SEND, (me + 1) % pes, 0, u[0], sizeof u[0]);
  symmap_exchange_add(x, SYMMAP_RECEIVE, (me + pes - 1) % pes, 0, u[1], sizeof u[1]);
  long cost = -asked;
  symmap_exchange_commit(x);
  cost += asked;
  for (int step = 0; step < 8; step++) symmap_exchange_start(x), symmap_exchange_wait(x);
  symmap_allreduce(&cost, &cost, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX);
  symmap_broadcast(u, sizeof u, 0);
  if (me == 0) printf("%ld\n", cost);
  symmap_exchange_free(x);
  return symmap_finalize();
}
