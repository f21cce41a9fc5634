/* Messages, settings, call counts and injected failures. Each library links its own copy. */
#ifndef STANDIN_SUPPORT_H
#define STANDIN_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, index + 1)))
#define UNUSED __attribute__((unused))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* Each library defines these: its name in messages, and the variable that injects failures. */
extern const char library_name[];
extern const char failure_variable[];

/* Prints one line, and returns `code`. */
int refuse(int code, const char *format, ...) PRINTF_LIKE(2);

/* Prints one line, and exits with status 99. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);

/* A number from the environment, perhaps fractional, with K, M, G or T as powers of 1024. */
size_t setting(const char *name, size_t fallback);

/* Zeroed memory; never NULL. */
void *allocate(size_t bytes);

/* Fills the start of a new block with junk, so that nothing can count on zeros. */
void poison(void *block, size_t bytes);

size_t page_size(void);

/* Whether every page under the range is mapped, with any protection. */
bool pages_mapped(const void *address, size_t bytes);

static inline size_t round_down(size_t value, size_t unit) { return value / unit * unit; }
static inline size_t round_up(size_t value, size_t unit) {
  return round_down(value + unit - 1, unit);
}

/* The caller holds its library's lock for these three. */

/* Counts a call. Returns the failure injected into it, or 0. */
int count_call(const char *function);
uint64_t calls_of(const char *function);
void inject_failure(const char *function, uint64_t nth, int code);

#endif
