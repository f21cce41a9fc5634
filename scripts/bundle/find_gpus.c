/* Describes the driver, its GPUs and NVSHMEM as the loader finds them, in lines of a name, a tab and a text.
 * It fails where there is no GPU. It needs no toolkit, no nvidia-smi and no symmap. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum { COMPUTE_MODE = 20, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

static void *driver;

static _Noreturn void no_gpu(const char *cause) {
  printf("GPU\tnone: %s\n", cause);
  exit(1);
}

static void *function(const char *name) {
  void *found = dlsym(driver, name);
  if (!found) no_gpu(dlerror());
  return found;
}

static void demand(const char *name, int code) {
  char cause[128];
  snprintf(cause, sizeof cause, "%s failed with CUDA error %d", name, code);
  if (code != 0) no_gpu(cause);
}

/* Calls a function of the driver whose parameters have the arguments' types. */
#define CUDA(name, types, ...) demand(#name, ((int(*) types)function(#name))(__VA_ARGS__))

static int attribute(int which, int device) {
  int value;
  CUDA(cuDeviceGetAttribute, (int *, int, int), &value, which, device);
  return value;
}

/* Prints the file behind any links, whose name holds the version. */
static void *find(const char *title, const char *name) {
  struct link_map *map;
  void *library = dlopen(name, RTLD_LAZY);
  if (library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) printf("%s\t%s\n", title, realpath(map->l_name, NULL));
  return library;
}

static void describe(int ordinal) {
  int device;
  char name[256];
  size_t bytes;
  CUDA(cuDeviceGet, (int *, int), &device, ordinal);
  CUDA(cuDeviceGetName, (char *, int, int), name, sizeof name, device);
  CUDA(cuDeviceTotalMem_v2, (size_t *, int), &bytes, device);
  int major = attribute(CAPABILITY_MAJOR, device), minor = attribute(CAPABILITY_MINOR, device);
  const char *mode = attribute(COMPUTE_MODE, device) ? ", in a compute mode that lets no two PEs share it" : "";
  printf("GPU %d\t%s, sm_%d%d, %zu MiB%s\n", ordinal, name, major, minor, bytes >> 20, mode);
}

int main(void) {
  int version, count;
  setlinebuf(stdout);
  printf("C library\tglibc %s\n", gnu_get_libc_version());
  if (!(driver = find("Driver", "libcuda.so.1"))) no_gpu(dlerror());
  CUDA(cuDriverGetVersion, (int *), &version);
  printf("CUDA\t%d.%d\n", version / 1000, version % 1000 / 10);
  if (dlopen("libcuda.so", RTLD_LAZY) != driver)
    puts("libcuda.so\tnot the driver. The checks make their own link, and your programs will need one to see a GPU.");
  CUDA(cuInit, (unsigned), 0);
  CUDA(cuDeviceGetCount, (int *), &count);
  if (count == 0) no_gpu("the driver shows no device");
  for (int ordinal = 0; ordinal < count; ordinal++) describe(ordinal);
  if (!find("NVSHMEM", "libnvshmem_host.so.3")) printf("No NVSHMEM\t%s\n", dlerror());
}
