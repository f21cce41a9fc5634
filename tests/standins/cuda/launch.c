/* Launches. The parameters are copied at the call, and the body runs when the stream gets to it. */
#include <string.h>

#include "kernels.h"

struct launch {
  CUfunction function;
  const struct body *body;
  CUlaunchConfig shape;
  _Alignas(16) char values[];
};

static CUresult run_launch(void *payload) {
  struct launch *launch = payload;
  const struct body *body = launch->body;
  if (launch->function->module->tag != TAG_MODULE)
    return MISUSE(LAUNCH_FAILED, "kernel %s was unloaded while it was pending", body->name);
  void *parameters[MAX_PARAMETERS];
  for (size_t i = 0; i < body->signature.count; i++)
    parameters[i] = launch->values + body->signature.offsets[i];
  if (body->run(body, &launch->shape, parameters)) return CUDA_SUCCESS;
  return MISUSE(ILLEGAL_ADDRESS, "kernel %s faulted", body->name);
}

static CUresult check_shape(const CUlaunchConfig *shape) {
  const unsigned *grid = shape->grid, *block = shape->block;
  REQUIRE(grid[0] && grid[1] && grid[2] && block[0] && block[1] && block[2]);
  REQUIRE(grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535 && block[2] <= 64);
  REQUIRE((double)block[0] * block[1] * block[2] <= 1024 && shape->shared_bytes <= 49152);
  REQUIRE(shape->attributes || shape->attribute_count == 0);
  for (unsigned i = 0; i < shape->attribute_count; i++) {
    const CUlaunchAttribute *attribute = &shape->attributes[i];
    if (attribute->id != CU_LAUNCH_ATTRIBUTE_IGNORE &&
        (attribute->id != CU_LAUNCH_ATTRIBUTE_COOPERATIVE || attribute->value[0]))
      return MISUSE(NOT_SUPPORTED, "launch attribute %d is not modelled", attribute->id);
  }
  return CUDA_SUCCESS;
}

/* Finds the packed parameters among the keys and values of `extra`. */
static CUresult find_packed(void **extra, const char **packed, size_t *size) {
  const size_t *bytes = NULL;
  for (; *extra; extra += 2) {
    REQUIRE(*extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      *packed = extra[1];
    else
      bytes = extra[1];
  }
  REQUIRE(bytes && (*packed || *bytes == 0));
  *size = *bytes;
  return CUDA_SUCCESS;
}

static CUresult check_size(CUfunction function, const struct signature *signature, size_t given) {
  if (given == signature->bytes) return CUDA_SUCCESS;
  return MISUSE(INVALID_VALUE, "kernel %s takes %zu bytes of parameters, and was given %zu",
                function->name, signature->bytes, given);
}

/* The stream names the context, so none need be current. libomptarget counts on that. */
static CUresult queue_launch(CUlaunchConfig shape, CUfunction function, void **parameters,
                             void **extra) {
  TRY(check_function(function));
  TRY(resolve_stream(&shape.stream));
  if (function->module->context != stream_context(shape.stream))
    return MISUSE(INVALID_HANDLE, "the kernel and the stream are of different contexts");
  TRY(check_shape(&shape));
  const char *packed = NULL;
  size_t given = 0;
  if (extra) TRY(find_packed(extra, &packed, &given));
  if (extra && function->has_signature) TRY(check_size(function, &function->signature, given));
  const struct body *body;
  TRY(find_body(function, &body));
  const struct signature *signature = &body->signature;
  REQUIRE(parameters ? !extra : extra || signature->count == 0);
  if (extra) TRY(check_size(function, signature, given));

  struct launch *launch = allocate(sizeof *launch + signature->bytes);
  *launch = (struct launch){function, body, shape};
  for (size_t i = 0; i < signature->count; i++)
    memcpy(launch->values + signature->offsets[i],
           packed ? packed + signature->offsets[i] : parameters[i], signature->sizes[i]);
  enqueue(shape.stream, run_launch, launch);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  ENTER(NEEDS_INIT);
  CUlaunchConfig shape = {
      {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, NULL, 0};
  return queue_launch(shape, function, parameters, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  ENTER(NEEDS_INIT);
  REQUIRE(config);
  return queue_launch(*config, function, parameters, extra);
}
