/* An image is never run: a kernel's body is a host function of its name. */
#include <string.h>

#include "kernels.h"

void set_parameter(struct signature *signature, size_t index, size_t offset, size_t bytes) {
  if (index >= MAX_PARAMETERS || offset + bytes > MAX_PARAMETER_BYTES)
    die("a kernel has more than %d parameters, or %d bytes of them", MAX_PARAMETERS,
        MAX_PARAMETER_BYTES);
  signature->offsets[index] = (uint16_t)offset;
  signature->sizes[index] = (uint16_t)bytes;
  if (index < signature->count) return;
  signature->count = index + 1;
  signature->bytes = offset + bytes;
}

void add_parameter(struct signature *signature, size_t bytes, size_t alignment) {
  set_parameter(signature, signature->count, round_up(signature->bytes, alignment), bytes);
}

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

static bool run_once(const struct body *body, const CUlaunchConfig *shape UNUSED,
                     void *const *parameters) {
  return ((standin_cuda_kernel)body->code)(parameters) == 0;
}

static const struct body built_in = {
    NULL, "fill_u32", {3, 24, {0, 8, 16}, {8, 4, 8}}, run_once, (void (*)(void))fill_u32};
static const struct body *defined = &built_in;

void standin_cuda_define_kernel(const char *name, standin_cuda_kernel code, size_t count,
                                const size_t *sizes) {
  DRIVER_LOCKED;
  struct body *body = allocate(sizeof *body);
  *body = (struct body){defined, strdup(name), {0}, run_once, (void (*)(void))code};
  for (size_t i = 0; i < count; i++) {
    size_t lowest_bit = sizes[i] & -sizes[i];
    add_parameter(&body->signature, sizes[i], lowest_bit && lowest_bit < 16 ? lowest_bit : 16);
  }
  defined = body;
}

static CUresult compare_parameters(CUfunction function, const struct body *body) {
  const struct signature *image = &function->signature, *host = &body->signature;
  if (image->count != host->count)
    return MISUSE(INVALID_VALUE, "kernel %s has %zu parameters in its image and %zu in its body",
                  function->name, image->count, host->count);
  for (size_t i = 0; i < image->count; i++)
    if (image->sizes[i] != host->sizes[i])
      return MISUSE(INVALID_VALUE,
                    "parameter %zu of kernel %s has %d bytes in its image and %d in its body", i,
                    function->name, image->sizes[i], host->sizes[i]);
  return CUDA_SUCCESS;
}

CUresult find_body(CUfunction function, const struct body **body) {
  *body = defined;
  while (*body && strcmp((*body)->name, function->name) != 0) *body = (*body)->next;
  if (!*body) *body = symmap_body(function->name);
  if (!*body && !function->cpu_build) function->cpu_build = cpu_build_body(function->name);
  if (!*body) *body = function->cpu_build;
  if (!*body) return MISUSE(NOT_SUPPORTED, "kernel %s has no host function to run", function->name);
  return function->has_signature ? compare_parameters(function, *body) : CUDA_SUCCESS;
}
