/* Reads the target of a PTX image, and the parameters of its kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#define SPACE " \t\r\n"

CUresult check_ptx(const char *ptx) {
  const char *target = strstr(ptx, ".target");
  int architecture;
  char suffix = 0;
  if (!target || sscanf(target, ".target sm_%d%c", &architecture, &suffix) < 1)
    return MISUSE(INVALID_PTX, "the PTX has no .target");
  /* PTX serves later devices too, unless it asks for one architecture's own features. */
  if (suffix == 'a' ? architecture != model.architecture : architecture > model.architecture)
    return MISUSE(INVALID_PTX, "the PTX is for sm_%d, and the device is sm_%d", architecture,
                  model.architecture);
  return CUDA_SUCCESS;
}

/* What follows the name in the kernel's heading, or NULL. */
static const char *find_entry(const char *ptx, const char *name) {
  size_t length = strlen(name);
  while ((ptx = strstr(ptx, ".entry"))) {
    ptx += strlen(".entry");
    ptx += strspn(ptx, SPACE);
    if (strcspn(ptx, SPACE "({") == length && strncmp(ptx, name, length) == 0)
      return ptx + length + strspn(ptx + length, SPACE);
  }
  return NULL;
}

/* Reads the likes of `.param .u64 name` and `.param .align 8 .b8 name[24]`. */
static void read_parameter(char *text, struct signature *signature) {
  size_t bits = 0, alignment = 0, elements = 1;
  for (char *rest = text, *word; (word = strtok_r(rest, SPACE, &rest));) {
    /* After the type, an alignment is that of what a pointer points to. */
    if (!bits && strcmp(word, ".align") == 0) alignment = strtoul(rest, NULL, 10);
    sscanf(word, ".%*1[bsuf]%zu", &bits);
    sscanf(word, "%*[^[][%zu]", &elements);
  }
  if (bits >= 8) add_parameter(signature, bits / 8 * elements, alignment ? alignment : bits / 8);
}

bool read_ptx_signature(const char *ptx, const char *name, struct signature *signature) {
  const char *heading = find_entry(ptx, name);
  if (!heading || *heading != '(') return heading;
  char *list = strndup(heading + 1, strcspn(heading + 1, ")"));
  for (char *rest = list, *text; (text = strsep(&rest, ","));) read_parameter(text, signature);
  free(list);
  return true;
}
