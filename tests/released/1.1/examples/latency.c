/* Put latency over sizes. A message goes round the PEs, from device copy to device copy, and each PE sends on
 * what it has received, so the bytes really travel. The time is that of one hop.
 *
 * --size: the largest message, in bytes. --steps: the laps of a small message; large ones make fewer. */
#include "example.h"

static unsigned char *message, *device_message;
static long bytes, laps;
static int next, previous;
/* The lap's number, which never goes back, tells a PE that its message is there. */
static uint64_t lap, *flag, *arrived;

static void put_and_flag(void *buffer) {
  shmem_putmem(buffer, buffer, bytes, next);
  shmem_fence();
  shmem_uint64_p(flag, lap, next);
}

static void send(enum way way) {
  if (way == STAGED) {
#pragma omp target update from(message[0 : bytes])
    put_and_flag(message);
  }
  if (way == POC) put_and_flag(device_message);
  if (way == MPI) MPI_Send(device_message, bytes, MPI_BYTE, next, 0, MPI_COMM_WORLD);
  if (way == SYMMAP) symmap_putmem_signal(message, message, bytes, arrived, lap, SYMMAP_SIGNAL_SET, next);
}

static void receive(enum way way) {
  if (way == STAGED) {
    shmem_uint64_wait_until(flag, SHMEM_CMP_GE, lap);
#pragma omp target update to(message[0 : bytes])
  }
  if (way == POC) shmem_uint64_wait_until(flag, SHMEM_CMP_GE, lap);
  if (way == MPI) MPI_Recv(device_message, bytes, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (way == SYMMAP) symmap_signal_wait_until(arrived, SYMMAP_CMP_GE, lap, NULL);
}

static void run(enum way way) {
  for (long i = 0; i < laps; i++) {
    lap++;
    if (me == 0) send(way);
    receive(way);
    if (me != 0) send(way);
  }
}

static unsigned char content(long i) { return noise(0, i) | 1; }

static void reset(void) {
  for (long i = 0; i < bytes; i++) message[i] = me == 0 ? content(i) : 0;
#pragma omp target update to(message[0 : bytes])
}

static long count_wrong(void) {
#pragma omp target update from(message[0 : bytes])
  long wrong = 0;
  for (long i = 0; i < bytes; i++) wrong += message[i] != content(i);
  return wrong;
}

int main(int argc, char **argv) {
  start(argc, argv, "latency", 4 << 20, 1 << 30, 2000);
  if (pes < 2) finish(2, "a put needs a peer. Run it on 2 PEs or more: oshrun -np 2 ...");
  next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  message = host_memory(options.size, 1, 1);
  flag = host_memory(1, sizeof *flag, 1), arrived = symmap_signal_alloc(1);

#pragma omp target data map(alloc : message[0 : options.size])
  {
    device_message = on_device(message);
    for (bytes = 1; bytes <= options.size; bytes *= 4) {
      char label[32];
      snprintf(label, sizeof label, "%ld B", bytes);
      laps = 1 + options.steps / (1 + bytes / 16384);
      race(label, laps * pes, reset, run, count_wrong);
    }
  }
  finish(0, NULL);
}
