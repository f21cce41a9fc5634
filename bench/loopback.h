/* A race that is meant to be on TCP. A library that is told so may still find a way through shared memory. */
#ifndef LOOPBACK_H
#define LOOPBACK_H

#include "measure.h"
#include "peers/pipes.h"

static inline long loopback_bytes(void) {
  long bytes = 0;
  FILE *counter = fopen("/sys/class/net/lo/statistics/tx_bytes", "r");
  demand(counter && fscanf(counter, "%ld", &bytes) == 1, "the loopback interface's counter can't be read");
  fclose(counter);
  return bytes;
}

/* As `race`. In one more turn of each way, the loopback interface must carry the `bytes` of each operation, or a word. */
static inline void race_on_tcp(struct way *ways, int n_ways, long count, long bytes, void (*line_up)(void)) {
  race(ways, n_ways, count, line_up);
  for (struct way *way = ways; way < ways + n_ways; way++) {
    const long before = loopback_bytes();
    time_way(way, count, line_up);
    line_up();
    demand(loopback_bytes() - before >= count * (bytes < 8 ? 8 : bytes), "a way that is meant to use TCP doesn't");
  }
}

#endif
