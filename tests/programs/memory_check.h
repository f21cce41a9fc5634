/* What the tests of memory kinds share. They reach the CUDA driver by dlsym, so they need no toolkit. */
#ifndef MEMORY_CHECK_H
#define MEMORY_CHECK_H

#include <dlfcn.h>
#include <linux/capability.h>
#include <stdint.h>
#include <symmap.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "check.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define NO_BLOCK(call, text) REFUSED((call) ? 0 : -1, -1, text)

static inline void *function_of(const char *library, const char *name) {
  void *handle = dlopen(library, RTLD_NOW);
  CHECK(handle && dlsym(handle, name));
  return dlsym(handle, name);
}

/* A function of the driver that takes the given types. */
#define CUDA(name, ...) ((int (*)(__VA_ARGS__))function_of("libcuda.so.1", #name))
/* A function of standins.h. */
#define STANDIN(name) ((__typeof__(name) *)function_of("libcuda.so.1", #name))

static inline int has_cuda(void) {
  return dlopen("libcuda.so.1", RTLD_NOW) && CUDA(cuInit, unsigned)(0) == 0;
}

/* Makes a GPU's primary context current, for the test's own calls of the driver. */
static inline void use_gpu(int ordinal) {
  void *context;
  CHECK(has_cuda() && CUDA(cuDevicePrimaryCtxRetain, void **, int)(&context, ordinal) == 0);
  CHECK(CUDA(cuCtxSetCurrent, void *)(context) == 0);
}

enum { MEMORY_TYPE = 2, DEVICE_POINTER = 3, IS_MANAGED = 8, DEVICE_ORDINAL = 9 };
enum { TYPE_HOST = 1, TYPE_DEVICE = 2 };

/* What the driver says of an address, or 0. */
static inline uint64_t attribute(int which, const void *address) {
  uint64_t value = 0;
  return CUDA(cuPointerGetAttribute, void *, int, const void *)(&value, which, address) == 0 ? value : 0;
}

/* Asks the driver, or without one the kernel, and never symmap. */
static inline int is_locked(const void *address) {
  if (has_cuda()) return attribute(MEMORY_TYPE, address) == TYPE_HOST;
  FILE *areas = fopen("/proc/self/smaps", "r");
  CHECK(areas);
  char line[4352];
  int inside = 0, locked = 0;
  for (unsigned long start, end; fgets(line, sizeof line, areas);) {
    if (sscanf(line, "%lx-%lx ", &start, &end) == 2) inside = start <= (uintptr_t)address && (uintptr_t)address < end;
    if (inside && strncmp(line, "VmFlags:", 8) == 0) locked = strstr(line, " lo ") != NULL;
  }
  fclose(areas);
  return locked;
}

/* A size of /proc/self/status, such as "VmSize:", in bytes. */
static inline size_t process_bytes(const char *field) {
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  do CHECK(status && fgets(line, sizeof line, status));
  while (strncmp(line, field, strlen(field)) != 0);
  fclose(status);
  return strtoul(line + strlen(field), NULL, 10) << 10;
}

static inline char *new_pages(size_t count) {
  char *pages = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

/* Root ignores the limit for as long as it has CAP_IPC_LOCK. */
static inline void limit_locked_pages(size_t count) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct capabilities[2];
  CHECK(syscall(SYS_capget, &header, capabilities) == 0);
  capabilities[0].effective &= ~(1u << CAP_IPC_LOCK);
  CHECK(syscall(SYS_capset, &header, capabilities) == 0);
  CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){count * PAGE, count * PAGE}) == 0);
}

#endif
