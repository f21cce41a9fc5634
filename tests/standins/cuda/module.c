/* Modules, and the functions and variables in them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels.h"

struct variable {
  struct variable *next;
  CUdeviceptr address;
  char name[];
};

static CUresult new_module(CUmodule *module, const char *ptx, const char *cubin) {
  REQUIRE(module);
  *module = allocate(sizeof **module);
  **module = (struct module){TAG_MODULE, current_context(), .ptx = ptx ? strdup(ptx) : NULL};
  if (cubin) (*module)->cubin = memcpy(allocate(cubin_bytes(cubin)), cubin, cubin_bytes(cubin));
  return CUDA_SUCCESS;
}

static CUresult load_image(CUmodule *module, const char *image) {
  REQUIRE(image);
  if (strncmp(image, "\x50\xed\x55\xba", 4) == 0) return new_module(module, NULL, NULL);
  if (strncmp(image, "\177ELF", 4) == 0) {
    TRY(check_cubin(image));
    return new_module(module, NULL, image);
  }
  if (!strstr(image, ".version"))
    return MISUSE(INVALID_IMAGE, "the image is neither PTX, a cubin nor a fat binary");
  TRY(check_ptx(image));
  return new_module(module, image, NULL);
}

static CUresult check_module(CUmodule module) {
  if (!module || module->tag != TAG_MODULE) return MISUSE(INVALID_HANDLE, "not a live module");
  return check_context(module->context);
}

CUresult check_function(CUfunction function) {
  if (!function || function->tag != TAG_FUNCTION) return MISUSE(INVALID_HANDLE, "not a function");
  return check_module(function->module);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(path);
  return access(path, R_OK) == 0 ? new_module(module, NULL, NULL) : CUDA_ERROR_FILE_NOT_FOUND;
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
  for (struct variable *variable; (variable = module->variables); free(variable)) {
    module->variables = variable->next;
    struct region *region = region_at(variable->address);
    if (region) release_region(region);
  }
  free(module->ptx);
  free(module->cubin);
  module->tag = TAG_DEAD;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(function && name);
  TRY(check_module(module));
  struct signature signature = {0};
  if ((module->ptx && !read_ptx_signature(module->ptx, name, &signature)) ||
      (module->cubin && !read_cubin_signature(module->cubin, name, &signature)))
    return CUDA_ERROR_NOT_FOUND;
  *function = allocate(sizeof **function + strlen(name) + 1);
  bool has_signature = module->ptx || module->cubin;
  **function = (struct function){TAG_FUNCTION, module, has_signature, signature, NULL};
  strcpy((*function)->name, name);
  return CUDA_SUCCESS;
}

/* A variable that the CPU build uses is that build's own. Any other gets device memory. */
static CUresult place_variable(const char *name, size_t bytes, const char *initial,
                               CUdeviceptr *address) {
  void *own = cpu_build_variable(name);
  if (own) {
    *address = (uintptr_t)own;
    if (region_at(*address))
      return MISUSE(NOT_SUPPORTED, "the CPU build's %s serves only one module at a time", name);
    add_region(KIND_VARIABLE, *address, bytes, own);
    return CUDA_SUCCESS;
  }
  TRY(allocate_device_region(KIND_VARIABLE, bytes, address));
  char *view = region_at(*address)->view;
  if (initial)
    memcpy(view, initial, bytes);
  else
    memset(view, 0, bytes);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                              const char *name) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(name);
  TRY(check_module(module));
  if (module->context != current_context())
    return MISUSE(INVALID_CONTEXT, "the module is of another context");
  if (!module->cubin) return MISUSE(NOT_SUPPORTED, "only the variables of a cubin are modelled");
  size_t size;
  const char *initial;
  if (!find_cubin_variable(module->cubin, name, &size, &initial)) return CUDA_ERROR_NOT_FOUND;
  struct variable *variable = module->variables;
  while (variable && strcmp(variable->name, name) != 0) variable = variable->next;
  if (!variable) {
    CUdeviceptr placed;
    TRY(place_variable(name, size, initial, &placed));
    variable = allocate(sizeof *variable + strlen(name) + 1);
    *variable = (struct variable){module->variables, placed};
    strcpy(variable->name, name);
    module->variables = variable;
  }
  if (address) *address = variable->address;
  if (bytes) *bytes = size;
  return CUDA_SUCCESS;
}

/* Callers count the parameters by asking for one too many, so that isn't printed. */
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes) {
  ENTER(NEEDS_INIT);
  REQUIRE(offset);
  TRY(check_function(function));
  if (!function->has_signature) return MISUSE(NOT_SUPPORTED, "the image is opaque");
  if (index >= function->signature.count) return CUDA_ERROR_INVALID_VALUE;
  *offset = function->signature.offsets[index];
  if (bytes) *bytes = function->signature.sizes[index];
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
  enum { MAX_THREADS_PER_BLOCK, SHARED_SIZE_BYTES };
  ENTER(NEEDS_INIT);
  REQUIRE(value);
  TRY(check_function(function));
  if (attribute != MAX_THREADS_PER_BLOCK && attribute != SHARED_SIZE_BYTES)
    return MISUSE(NOT_SUPPORTED, "attribute %d is not modelled", attribute);
  *value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}
