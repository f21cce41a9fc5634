/* The CPU build: an OpenMP program's kernels, built for this CPU by ../build-for-cpu. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels.h"

struct cpu_kernel {
  const char *name;
  void (*code)(void);
  long count;
};

/* NULL without STANDIN_CUDA_CPU_BUILDS. */
static void *library(void) {
  static void *handle;
  const char *folder = getenv("STANDIN_CUDA_CPU_BUILDS");
  if (handle || !folder || !*folder) return handle;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s.so", folder, program_invocation_short_name);
  handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!handle || !dlsym(handle, "standin_cpu_kernels")) die("can't load the CPU build: %s", dlerror());
  return handle;
}

static void protect(CUdeviceptr start, size_t bytes, int protection) {
  CUdeviceptr first = round_down(start, page_size());
  if (bytes && mprotect((void *)first, start + bytes - first, protection) != 0)
    die("can't open or close device memory: %m");
}

/* Gives the CPU as much of `protection` on device memory as the running kernel has. */
static void protect_device_memory(int protection) {
  unsigned bit = 1u << running_context->device->ordinal;
  struct device *device;
  for (int ordinal = 0; find_device(ordinal, &device) == CUDA_SUCCESS; ordinal++)
    if ((running_context->peers | bit) & 1u << ordinal)
      protect((uintptr_t)device->arena, device->arena_bytes, protection);
  for (const struct region *region = newest_region(); region; region = region->next) {
    if (region->kind == KIND_ATTACHED || region->writers & bit)
      protect(region->start, region->bytes, protection);
    else if (region->readers & bit)
      protect(region->start, region->bytes, protection & PROT_READ);
  }
}

#define EIGHT(at) at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
#define EIGHT_WORDS uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t

struct call {
  void (*code)(void);
  uint64_t words[8][MAX_PARAMETERS / 8];
};

/* A kernel of the CPU build ignores the words that it has no parameters for, which the C calling convention allows. */
static void make_call(void *payload) {
  typedef void kernel_code(EIGHT_WORDS, EIGHT_WORDS, EIGHT_WORDS, EIGHT_WORDS, EIGHT_WORDS,
                         EIGHT_WORDS, EIGHT_WORDS, EIGHT_WORDS);
  struct call *call = payload;
  uint64_t(*words)[MAX_PARAMETERS / 8] = call->words;
  ((kernel_code *)call->code)(EIGHT(words[0]), EIGHT(words[1]), EIGHT(words[2]), EIGHT(words[3]),
                            EIGHT(words[4]), EIGHT(words[5]), EIGHT(words[6]), EIGHT(words[7]));
}

/* A kernel of the CPU build is one call that does the whole grid's work. As on a GPU, other streams go on meanwhile. */
static bool run_on_cpu(const struct body *body, const CUlaunchConfig *shape UNUSED,
                     void *const *parameters) {
  static unsigned running;
  struct call call = {.code = body->code};
  for (size_t i = 0; i < body->signature.count; i++)
    call.words[i / 8][i % 8] = *(uint64_t *)parameters[i];
  running++;
  protect_device_memory(PROT_READ | PROT_WRITE);
  run_unlocked(make_call, &call);
  if (--running == 0) protect_device_memory(PROT_NONE);
  return true;
}

/* A kernel's name starts with two numbers that identify its source file, and that differ between
 * copies of the file. The function and the line follow. */
static const char *without_file(const char *name) {
  int skipped = 0;
  sscanf(name, "__omp_offloading_%*x_%*x_%n", &skipped);
  return name + skipped;
}

const struct body *cpu_build_body(const char *name) {
  const struct cpu_kernel *found = NULL;
  if (!library()) return NULL;
  for (const struct cpu_kernel *kernel = dlsym(library(), "standin_cpu_kernels"); kernel->name; kernel++)
    if (found ? strcmp(kernel->name, name) == 0
              : strcmp(without_file(kernel->name), without_file(name)) == 0)
      found = kernel;
  if (!found) return NULL;
  struct body *body = allocate(sizeof *body);
  *body = (struct body){NULL, found->name, {0}, run_on_cpu, found->code};
  for (long i = 0; i < found->count; i++) add_parameter(&body->signature, 8, 8);
  return body;
}

void *cpu_build_variable(const char *name) {
  void *address = library() ? dlsym(library(), name) : NULL;
  Dl_info found, own;
  /* dlsym searches the libraries that the CPU build needs as well. */
  bool is_own = address && dladdr(address, &found) &&
                dladdr(dlsym(library(), "standin_cpu_kernels"), &own) &&
                found.dli_fbase == own.dli_fbase;
  return is_own ? address : NULL;
}
