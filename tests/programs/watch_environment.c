/* Preloaded, this ends the process if libsymmap changes the environment. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

static void check_caller(void *address) {
  static int has_said;
  Dl_info caller;
  CHECK(dladdr(address, &caller) && !strstr(caller.dli_fname, "libsymmap"));
  if (!has_said++) puts("a library has changed it");
}

#define WATCH(name, parameters, arguments)                           \
  int name parameters {                                              \
    check_caller(__builtin_return_address(0));                       \
    return ((int(*) parameters)dlsym(RTLD_NEXT, #name)) arguments;   \
  }
WATCH(setenv, (const char *name, const char *value, int replaces), (name, value, replaces))
WATCH(unsetenv, (const char *name), (name))
WATCH(putenv, (char *text), (text))
