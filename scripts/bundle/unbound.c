/* Preloaded beside Open MPI 5. Where the launcher of 4 has not bound a PE, smcuda frees the topology's signature twice. Without that
 * signature, it asks hwloc. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

int PMIx_Get(const void *process, const char *key, const void *info, size_t count, void **value) {
  enum { NOT_FOUND = -46 };
  if (key && strcmp(key, "pmix.toposig") == 0) return NOT_FOUND;
  return ((__typeof__(PMIx_Get) *)dlsym(RTLD_NEXT, "PMIx_Get"))(process, key, info, count, value);
}
