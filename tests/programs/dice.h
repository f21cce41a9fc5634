/* Seeded random numbers, the same on every machine. */
#ifndef DICE_H
#define DICE_H

#include <stdint.h>

#include "check.h"

/* A number from 0 to `sides` - 1. */
static inline size_t roll(uint64_t *dice, size_t sides) {
  *dice = *dice * 6364136223846793005u + 1442695040888963407u;
  return (size_t)((*dice >> 32) * sides >> 32);
}

/* The number in the environment variable `name`. */
static inline uint64_t number_in(const char *name) {
  CHECK(getenv(name));
  return strtoull(getenv(name), NULL, 10);
}

#endif
