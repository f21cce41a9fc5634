/* Modules and kernels. An image is never run: a kernel's body is a host function of its name. */
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum { MAX_PARAMETERS = 16, MAX_PARAMETER_BYTES = 64 };

struct module {
  enum tag tag;
  CUcontext context;
  char *text; /* the image, if it is PTX */
};

struct function {
  enum tag tag;
  CUmodule module;
  char name[];
};

struct kernel {
  const struct kernel *next;
  const char *name;
  standin_cuda_kernel body;
  size_t count, sizes[MAX_PARAMETERS];
};

struct launch {
  const struct kernel *kernel;
  _Alignas(16) char values[MAX_PARAMETERS][MAX_PARAMETER_BYTES];
};

/* fill_u32(uint32_t *words, uint32_t value, uint64_t count) */
static int fill_u32(void *const *parameters) {
  CUdeviceptr address = *(CUdeviceptr *)parameters[0];
  uint64_t count = *(uint64_t *)parameters[2];
  if (count == 0) return 0;
  uint32_t *words = count <= SIZE_MAX / 4 ? standin_cuda_view(address, count * 4) : NULL;
  if (!words || address % 4) return 1;
  for (uint64_t i = 0; i < count; i++) words[i] = *(uint32_t *)parameters[1];
  return 0;
}

static const struct kernel built_in = {NULL, "fill_u32", fill_u32, 3, {8, 4, 8}};
static const struct kernel *kernels = &built_in;

static char *duplicate(const char *text) { return strcpy(allocate(strlen(text) + 1), text); }

void standin_cuda_define_kernel(const char *name, standin_cuda_kernel body, size_t count,
                                const size_t *sizes) {
  DRIVER_LOCKED;
  if (count > MAX_PARAMETERS) die("kernel %s has more than %d parameters", name, MAX_PARAMETERS);
  struct kernel *kernel = allocate(sizeof *kernel);
  *kernel = (struct kernel){kernels, duplicate(name), body, count, {0}};
  for (size_t i = 0; i < count; i++) {
    if (sizes[i] > MAX_PARAMETER_BYTES) die("parameter %zu of kernel %s is too large", i, name);
    kernel->sizes[i] = sizes[i];
  }
  kernels = kernel;
}

static CUresult new_module(CUmodule *module, const char *text) {
  REQUIRE(module);
  *module = allocate(sizeof **module);
  **module = (struct module){TAG_MODULE, current_context(), text ? duplicate(text) : NULL};
  return CUDA_SUCCESS;
}

static CUresult load_image(CUmodule *module, const char *image) {
  REQUIRE(image);
  bool is_binary = strncmp(image, "\177ELF", 4) == 0 || strncmp(image, "\x50\xed\x55\xba", 4) == 0;
  if (!is_binary && !strstr(image, ".version"))
    return MISUSE(INVALID_IMAGE, "the image is neither PTX, a cubin nor a fat binary");
  return new_module(module, is_binary ? NULL : image);
}

static CUresult check_module(CUmodule module) {
  if (!module || module->tag != TAG_MODULE) return MISUSE(INVALID_HANDLE, "not a live module");
  return check_context(module->context);
}

static CUresult check_function(CUfunction function) {
  if (!function || function->tag != TAG_FUNCTION) return MISUSE(INVALID_HANDLE, "not a function");
  return check_module(function->module);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(path);
  return access(path, R_OK) == 0 ? new_module(module, NULL) : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER(NEEDS_CONTEXT);
  return load_image(module, image);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count UNUSED,
                            int *options UNUSED, void **values UNUSED) {
  ENTER(NEEDS_CONTEXT);
  return load_image(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_module(module));
  module->tag = TAG_DEAD;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(function && name);
  TRY(check_module(module));
  if (module->text && !strstr(module->text, name)) return CUDA_ERROR_NOT_FOUND;
  *function = allocate(sizeof **function + strlen(name) + 1);
  (*function)->tag = TAG_FUNCTION;
  (*function)->module = module;
  strcpy((*function)->name, name);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
  enum { MAX_THREADS_PER_BLOCK };
  ENTER(NEEDS_INIT);
  REQUIRE(value);
  TRY(check_function(function));
  if (attribute != MAX_THREADS_PER_BLOCK)
    return MISUSE(NOT_SUPPORTED, "attribute %d is not modelled", attribute);
  *value = 1024;
  return CUDA_SUCCESS;
}

static CUresult run_launch(void *payload) {
  struct launch *launch = payload;
  void *parameters[MAX_PARAMETERS];
  for (size_t i = 0; i < MAX_PARAMETERS; i++) parameters[i] = launch->values[i];
  if (launch->kernel->body(parameters) == 0) return CUDA_SUCCESS;
  return MISUSE(ILLEGAL_ADDRESS, "kernel %s faulted", launch->kernel->name);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_function(function));
  TRY(resolve_stream(&stream));
  if (function->module->context != stream_context(stream))
    return MISUSE(INVALID_HANDLE, "the kernel and the stream are of different contexts");
  const struct kernel *kernel = kernels;
  while (kernel && strcmp(kernel->name, function->name) != 0) kernel = kernel->next;
  if (!kernel)
    return MISUSE(NOT_SUPPORTED, "kernel %s has no host function to run", function->name);
  if (extra) return MISUSE(NOT_SUPPORTED, "packed parameters are not modelled");
  REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z);
  REQUIRE((double)block_x * block_y * block_z <= 1024 && shared_bytes <= 49152);
  REQUIRE(parameters || kernel->count == 0);

  struct launch *launch = allocate(sizeof *launch);
  launch->kernel = kernel;
  for (size_t i = 0; i < kernel->count; i++)
    memcpy(launch->values[i], parameters[i], kernel->sizes[i]);
  enqueue(stream, run_launch, launch);
  return CUDA_SUCCESS;
}
