/* All-to-all over sizes: every PE sends a block of its device copy to every PE. The time is that of one exchange.
 *
 * --size: the largest block, in bytes. --steps: the exchanges of small blocks; large ones make fewer. */
#include "example.h"

/* Two halves of `all` bytes. Each exchange sends one half, and fills the other. */
static unsigned char *blocks, *device_blocks;
static long bytes, all, exchanges;

/* Sends block p of the half at `out` to block `me` of the half at `in` on PE p. PEs start with different peers. */
static void exchange(enum way way, long in, long out) {
  if (way == MPI) {
    MPI_Alltoall(device_blocks + out, bytes, MPI_BYTE, device_blocks + in, bytes, MPI_BYTE, MPI_COMM_WORLD);
    return;
  }
#pragma omp target update from(blocks[out : all]) if (way == STAGED)
  for (int i = 1; i <= pes; i++) {
    int pe = (me + i) % pes;
    long to = in + me * bytes, from = out + pe * bytes;
    if (way == STAGED) shmem_putmem_nbi(blocks + to, blocks + from, bytes, pe);
    if (way == POC) shmem_putmem_nbi(device_blocks + to, device_blocks + from, bytes, pe);
    if (way == SYMMAP) symmap_putmem_nbi(blocks + to, blocks + from, bytes, pe);
  }
  if (way == SYMMAP) symmap_barrier_all();
  else shmem_barrier_all();
#pragma omp target update to(blocks[in : all]) if (way == STAGED)
}

/* Each exchange sends back what the last one brought, so the bytes really travel. */
static void run(enum way way) {
  for (long i = 0; i < exchanges; i++) exchange(way, (i + 1) % 2 * all, i % 2 * all);
}

static unsigned char content(long from, long to, long i) { return noise(from * pes + to, i) | 1; }

static void reset(void) {
  for (int pe = 0; pe < pes; pe++)
    for (long i = 0; i < bytes; i++) blocks[pe * bytes + i] = content(me, pe, i);
  memset(blocks + all, 0, all);
#pragma omp target update to(blocks[0 : 2 * all])
}

static long count_wrong(void) {
#pragma omp target update from(blocks[0 : 2 * all])
  long wrong = 0;
  for (int pe = 0; pe < pes; pe++)
    for (long i = 0; i < bytes; i++)
      wrong += blocks[pe * bytes + i] != content(me, pe, i) || blocks[all + pe * bytes + i] != content(pe, me, i);
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "all_to_all", 4 << 20, 1 << 30, 2000);
  long most = pes * options.size;
  blocks = host_memory(2 * most, 1, 1);

#pragma omp target data map(alloc : blocks[0 : 2 * most])
  {
    device_blocks = on_device(blocks);
    for (bytes = 1; bytes <= options.size; bytes *= 4) {
      char label[32];
      snprintf(label, sizeof label, "%ld B", bytes);
      all = pes * bytes, exchanges = 2 + options.steps / (1 + all / 16384);
      race(label, exchanges, reset, run, count_wrong);
    }
  }
  finish(0, NULL);
}
