/* An exchange whose data is used: each step writes every cache line of what it sends, and checks every cache line of
 * what it receives. Without that, the data would stay in the sender's cache, and never reach the other core. */
#ifndef USED_H
#define USED_H

#include "peers/pipes.h"

enum { LINE = 64 };

static inline void write_lines(char *data, size_t bytes, long step) {
  for (size_t at = 0; at < bytes; at += LINE) *(long *)(data + at) = step;
}

static inline void check_lines(const char *data, size_t bytes, long step) {
  long wrong = 0;
  for (size_t at = 0; at < bytes; at += LINE) wrong |= *(const long *)(data + at) ^ step;
  demand(wrong == 0, "an exchange gave wrong data");
}

#endif
