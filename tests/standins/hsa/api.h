/* The part of the HSA runtime's binary interface that the stand-in models. */
#ifndef STANDIN_HSA_API_H
#define STANDIN_HSA_API_H

#include <stddef.h>
#include <stdint.h>

enum {
  HSA_STATUS_SUCCESS = 0,
  HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001,
  HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100b,
};

enum { HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG = 0 };
enum { HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED };

struct svm_attribute {
  uint64_t attribute, value;
};

#pragma GCC visibility push(default)

int hsa_init(void);
int hsa_shut_down(void);
int hsa_amd_svm_attributes_set(void *address, size_t bytes, struct svm_attribute *attributes,
                               size_t count);

#pragma GCC visibility pop

#endif
