/* What the files that load images and run kernels share. */
#ifndef STANDIN_CUDA_KERNELS_H
#define STANDIN_CUDA_KERNELS_H

#include "driver.h"

enum { MAX_PARAMETERS = 64, MAX_PARAMETER_BYTES = 4096 };

/* A kernel's parameters, and where each lies when they are packed. */
struct signature {
  size_t count, bytes;
  uint16_t offsets[MAX_PARAMETERS], sizes[MAX_PARAMETERS];
};

/* The host function that runs in place of a kernel. */
struct body {
  const struct body *next;
  const char *name;
  struct signature signature;
  /* Returns false after a memory fault. */
  bool (*run)(const struct body *body, const CUlaunchConfig *shape, void *const *parameters);
  void (*code)(void); /* for `run` to cast and call */
};

/* module.c */

struct module {
  enum tag tag;
  CUcontext context;
  char *ptx, *cubin; /* a copy of the image; both are NULL if it is opaque */
  struct variable *variables;
};

struct function {
  enum tag tag;
  CUmodule module;
  bool has_signature; /* not if the image is opaque */
  struct signature signature;
  const struct body *cpu_build; /* once a launch has looked for it */
  char name[];
};

CUresult check_function(CUfunction function);

/* body.c */

void set_parameter(struct signature *signature, size_t index, size_t offset, size_t bytes);
void add_parameter(struct signature *signature, size_t bytes, size_t alignment);

/* Finds the body, and checks its parameters against the image's. */
CUresult find_body(CUfunction function, const struct body **body);

/* ptx.c */

CUresult check_ptx(const char *ptx);

/* Returns false if there is no such kernel. */
bool read_ptx_signature(const char *ptx, const char *name, struct signature *signature);

/* cubin.c */

CUresult check_cubin(const char *cubin);
size_t cubin_bytes(const char *cubin);
bool read_cubin_signature(const char *cubin, const char *name, struct signature *signature);

/* `initial` is NULL for a variable that starts as zeros. */
bool find_cubin_variable(const char *cubin, const char *name, size_t *bytes, const char **initial);

/* cpu_build.c. Both give NULL if the CPU build has no such name. */

const struct body *cpu_build_body(const char *name);
void *cpu_build_variable(const char *name);

/* ../symmap_kernels.c */

/* NULL unless `name` is one of symmap's kernels. */
const struct body *symmap_body(const char *name);

#endif
