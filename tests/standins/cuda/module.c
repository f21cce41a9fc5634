/* Modules, and the functions in them. */
#include <string.h>
#include <unistd.h>

#include "kernels.h"

static CUresult new_module(CUmodule *module, const char *ptx) {
  REQUIRE(module);
  *module = allocate(sizeof **module);
  **module = (struct module){TAG_MODULE, current_context(), ptx ? strdup(ptx) : NULL};
  return CUDA_SUCCESS;
}

static CUresult load_image(CUmodule *module, const char *image) {
  REQUIRE(image);
  bool is_binary = strncmp(image, "\177ELF", 4) == 0 || strncmp(image, "\x50\xed\x55\xba", 4) == 0;
  if (is_binary) return new_module(module, NULL);
  if (!strstr(image, ".version"))
    return MISUSE(INVALID_IMAGE, "the image is neither PTX, a cubin nor a fat binary");
  TRY(check_ptx(image));
  return new_module(module, image);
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
  struct signature signature = {0};
  if (module->ptx && !read_ptx_signature(module->ptx, name, &signature))
    return CUDA_ERROR_NOT_FOUND;
  *function = allocate(sizeof **function + strlen(name) + 1);
  **function = (struct function){TAG_FUNCTION, module, module->ptx, signature};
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
