/* What the test programs share. Each has several cases, and runs those named by its arguments. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                              \
  do {                                                                                \
    if (!(condition)) {                                                               \
      fprintf(stderr, "CHECK failed at %s:%d: %s\n", __FILE__, __LINE__, #condition); \
      _exit(3);                                                                       \
    }                                                                                 \
  } while (0)

/* Demands the error `code`, with `text` in its message. Errors must have been set to return. */
#define REFUSED(call, code, text)                                                                    \
  do {                                                                                               \
    int status_ = (call);                                                                            \
    if (status_ != (code) || !strstr(symmap_last_error(), text)) {                                   \
      fprintf(stderr, "CHECK failed at %s:%d: %s gave %d: %s\n", __FILE__, __LINE__, #call, status_, \
              symmap_last_error());                                                                  \
      _exit(3);                                                                                      \
    }                                                                                                \
  } while (0)

struct test_case {
  const char *name;
  void (*run)(void);
};

#define CASE(name) {#name, name}

/* Runs the cases that the arguments name, in their order, or with "all", every one. */
#define RUN_CASES(argc, argv, ...)                                    \
  do {                                                                \
    const struct test_case cases_[] = {__VA_ARGS__};                  \
    run_cases(argc, argv, cases_, sizeof cases_ / sizeof cases_[0]); \
  } while (0)

static inline void run_cases(int argc, char **argv, const struct test_case *cases, size_t count) {
  CHECK(argc > 1);
  for (int argument = 1; argument < argc; argument++) {
    int found = 0;
    for (size_t i = 0; i < count; i++) {
      if (strcmp(argv[argument], "all") == 0 || strcmp(argv[argument], cases[i].name) == 0) {
        cases[i].run();
        found = 1;
      }
    }
    CHECK(found);
  }
}

/* `count` longs that count up from `first`. */
static inline long *counting(size_t count, long first) {
  long *values = (long *)malloc(count * sizeof *values + 1);
  CHECK(values);
  for (size_t i = 0; i < count; i++) values[i] = first + (long)i;
  return values;
}

static inline int counts_up(const long *values, size_t count, long first) {
  for (size_t i = 0; i < count; i++)
    if (values[i] != first + (long)i) return 0;
  return 1;
}

#endif
