/* What symmap's own kernels do on a GPU, against what its CPU code does. */
#include <math.h>

#include "gpu.h"

/* Bytes at every alignment, by runs of every width, forwards and backwards, in more than one block's share. */
static void every_width_and_alignment_is_packed(void) {
  enum { BYTES = 1 << 18, RUNS = 1500 };
  struct array out = make(SYMMETRIC_MAP, BYTES), in = make(ASYMMETRIC_MAP, BYTES);
  char *expected = malloc(BYTES);
  int64_t indices[RUNS];
  for (int i = 0; i < RUNS; i++) indices[i] = i * 7 % RUNS;
  for (size_t width = 1; width <= 48; width += width < 4 ? 1 : width < 16 ? 4 : 16) {
    const size_t shift = width % 16 ? width % 3 : 16, last = shift + 3 * (RUNS - 1) * width;
    symmap_exchange *x = symmap_exchange_create();
    symmap_exchange_add_block(x, SYMMAP_SEND, next, 0, out.name + last, width, 2, (size_t[]){30, 50}, (ptrdiff_t[]){-3, -90});
    symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, previous, 0, in.name + shift, width, indices, RUNS);
    CHECK(symmap_exchange_commit(x) == 0);
    /* Even and odd steps use different buffers. */
    for (int turn = 0; turn < 3; turn++) {
      for (size_t i = 0; i < BYTES; i++) out.host[i] = (char)(i % 251 + (size_t)(me + turn)), in.host[i] = expected[i] = -1;
      for (size_t i = 0; i < RUNS * width; i++)
        expected[shift + (size_t)indices[i / width] * width + i % width] =
            (char)((last - i / width * 3 * width + i % width) % 251 + (size_t)(previous + turn));
      publish(out), publish(in), step(x);
      CHECK(memcmp(fetch(in), expected, BYTES) == 0);
    }
    symmap_exchange_free(x);
  }
  free(expected), discard(in), discard(out);
}

/* A thousand updates fall on each element, so any other order would give other bits. */
static void a_sum_of_updates_has_the_cpu_s_bits(void) {
  enum { ELEMENTS = 5, COUNT = 5000 };
  static int owners[COUNT];
  static int64_t indices[COUNT];
  static double values[COUNT];
  for (int i = 0; i < COUNT; i++) owners[i] = 0, indices[i] = i * 3 % ELEMENTS, values[i] = sin(i) * pow(10, i % 13);
  struct array table = make(SYMMETRIC_MAP, ELEMENTS * sizeof(double));
  publish(table);
  CHECK(symmap_update(table.name, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM, owners, indices, values, me == pes - 1 ? COUNT : 0) == 0);
  double expected[ELEMENTS] = {0};
  for (int i = 0; i < COUNT && me == 0; i++) expected[indices[i]] += values[i];
  CHECK(memcmp(fetch(table), expected, sizeof expected) == 0);
  REFUSED(symmap_update(table.name + 4, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM, owners, indices, values, 1), SYMMAP_ERROR_ARGUMENT,
          "not a multiple of 8");
  discard(table);
}

/* Memory that OpenMP has never seen, as cudaMalloc gives it. */
static void the_driver_s_own_memory_will_do(void) {
  enter_context();
  long *memory, words[4] = {me, me + 1, -1, -1};
  CHECK(DRIVER(cuMemAlloc_v2, long **, size_t)(&memory, sizeof words) == 0);
  CHECK(DRIVER(cuMemcpyHtoD_v2, long *, long *, size_t)(memory, words, sizeof words) == 0);
  CHECK(DRIVER(cuCtxSynchronize, void)() == 0);
  long most;
  for (int i = 0; i < 2; i++) CHECK(symmap_allreduce(&most, memory + i, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX) == 0 && most == pes - 1 + i);
  symmap_exchange *x = symmap_exchange_create();
  REFUSED(symmap_exchange_add(x, SYMMAP_SEND, next, 0, memory, 64 * MIB), SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end");
  symmap_exchange_add(x, SYMMAP_SEND, next, 0, memory, 16);
  symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, memory + 2, 16);
  CHECK(symmap_exchange_commit(x) == 0);
  step(x), symmap_exchange_free(x);
  CHECK(symmap_allreduce(memory, memory, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_MAX) == 0);
  CHECK(DRIVER(cuMemcpyDtoH_v2, long *, long *, size_t)(words, memory, sizeof words) == 0);
  CHECK(words[0] == pes - 1 && counts_up(words + 2, 2, previous));
  CHECK(DRIVER(cuMemFree_v2, long *)(memory) == 0);
}

/* One message has a piece on each GPU, and one on the host. */
static void pieces_may_be_on_several_gpus(void) {
  const int own = omp_get_default_device();
  struct array out[3], in = counted(SYMMETRIC_MAP, 30, -1);
  symmap_exchange *x = symmap_exchange_create();
  for (int i = 0; i < 3; i++) {
    omp_set_default_device((own + i) % gpus);
    out[i] = counted(i < 2 ? LOCAL_BLOCK : PLAIN, 10, 100 * me + 10 * i);
    symmap_exchange_add(x, SYMMAP_SEND, next, 0, out[i].name, out[i].bytes);
  }
  omp_set_default_device(own);
  symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, in.name, in.bytes);
  CHECK(symmap_exchange_commit(x) == 0);
  step(x), symmap_exchange_free(x);
  CHECK(counts_up((long *)fetch(in), 30, 100 * previous));
  for (int i = 2; i >= 0; i--) omp_set_default_device((own + i) % gpus), discard(out[i]);
  discard(in);
}

int main(int argc, char **argv) {
  start_on_gpus();
  RUN_CASES(argc, argv, CASE(every_width_and_alignment_is_packed), CASE(a_sum_of_updates_has_the_cpu_s_bits),
            CASE(the_driver_s_own_memory_will_do), CASE(pieces_may_be_on_several_gpus));
  CHECK(symmap_finalize() == 0);
}
