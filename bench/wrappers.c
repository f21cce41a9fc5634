/* What the OpenSHMEM wrappers add to a call on host memory. They are in place only once the heap is on a GPU. */
#include <omp.h>
#include <pshmem.h>
#include <shmem.h>
#include <symmap.h>

#include "measure.h"

static int peer;
static long *word;

static void line_up(void) { shmem_barrier_all(); }

static void wrapped(long count) {
  for (long i = 0; i < count; i++) shmem_long_p(word, i, peer);
}

static void direct(long count) {
  for (long i = 0; i < count; i++) pshmem_long_p(word, i, peer);
}

int main(void) {
  symmap_init();
  peer = 1 - symmap_my_pe();
  word = shmem_malloc(sizeof *word);
  int device = symmap_node_pe() % omp_get_num_devices();
  long *on_gpu = omp_target_alloc(sizeof *on_gpu, device);
  if (!word || !on_gpu) return fputs("no memory for one word\n", stderr), 1;
  /* Only a wrapper can reach this word, so the job ends here if there is none to measure. */
  shmem_long_p(on_gpu, 1, peer);

  struct way ways[] = {{.run = wrapped}, {.run = direct}};
  race(ways, 2, 100000, line_up);
  char detail[64];
  snprintf(detail, sizeof detail, "%.3g ns against %.3g ns", ways[0].seconds * 1e9, ways[1].seconds * 1e9);
  double added = (ways[0].seconds - ways[1].seconds) * 1e9;
  if (peer == 1) report("shmem_long_p on host memory: ns that its wrapper adds", added, "<=", 5, detail);
  omp_target_free(on_gpu, device);
  symmap_finalize();
}
