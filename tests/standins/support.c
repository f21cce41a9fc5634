#include "support.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* One write for the whole line, so that the lines of several PEs don't mix. */
static void print_line(const char *format, va_list arguments) {
  char text[512];
  vsnprintf(text, sizeof text, format, arguments);
  dprintf(STDERR_FILENO, "stand-in %s: %s\n", library_name, text);
}

int refuse(int code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_line(format, arguments);
  va_end(arguments);
  return code;
}

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_line(format, arguments);
  va_end(arguments);
  /* Exit handlers could call back in, or wait for other PEs. */
  _exit(99);
}

size_t setting(const char *name, size_t fallback) {
  static const char units[] = "KkMmGgTt";
  const char *text = getenv(name);
  if (!text || !*text) return fallback;
  char *end;
  long double value = strtold(text, &end);
  bool has_digits = end != text;
  const char *unit = *end ? strchr(units, *end) : NULL;
  if (unit) {
    value *= (size_t)1024 << (unit - units) / 2 * 10;
    end++;
  }
  if (!has_digits || *end || !(value >= 0 && value <= SIZE_MAX / 4))
    die("%s=%s is not a valid number", name, text);
  return (size_t)value;
}

void *allocate(size_t bytes) {
  void *block = calloc(1, bytes ? bytes : 1);
  if (!block) die("out of host memory");
  return block;
}

void poison(void *block, size_t bytes) {
  const size_t limit = 64 << 10;
  memset(block, 0xa5, bytes < limit ? bytes : limit);
}

size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

bool pages_mapped(const void *address, size_t bytes) {
  uintptr_t start = round_down((uintptr_t)address, page_size());
  return bytes <= SIZE_MAX / 2 &&
         msync((void *)start, (uintptr_t)address - start + bytes, MS_ASYNC) == 0;
}

struct tally {
  struct tally *next;
  uint64_t calls;
  uint64_t failing_call; /* 0 for every call */
  int failure;
  char function[];
};

static struct tally *tally_of(const char *function) {
  static struct tally *tallies;
  for (struct tally *tally = tallies; tally; tally = tally->next)
    if (strcmp(tally->function, function) == 0) return tally;
  struct tally *tally = allocate(sizeof *tally + strlen(function) + 1);
  strcpy(tally->function, function);
  tally->next = tallies;
  return tallies = tally;
}

static void inject_from_environment(void) {
  static bool done;
  if (done) return;
  done = true;
  for (const char *text = getenv(failure_variable); text && *text;) {
    char function[64];
    uint64_t nth;
    int code, used;
    if (sscanf(text, "%63[^:]:%" SCNu64 ":%i%n", function, &nth, &code, &used) != 3)
      die("%s: expected FUNCTION:NTH:CODE at \"%s\"", failure_variable, text);
    inject_failure(function, nth, code);
    text += used + (text[used] == ',');
  }
}

void inject_failure(const char *function, uint64_t nth, int code) {
  inject_from_environment();
  struct tally *tally = tally_of(function);
  tally->failing_call = nth ? tally->calls + nth : 0;
  tally->failure = code;
}

int count_call(const char *function) {
  inject_from_environment();
  struct tally *tally = tally_of(function);
  tally->calls++;
  return tally->failing_call == 0 || tally->failing_call == tally->calls ? tally->failure : 0;
}

uint64_t calls_of(const char *function) { return tally_of(function)->calls; }
