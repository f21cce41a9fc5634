/* The part of the HSA runtime's binary interface that the stand-in models. With WITH_REAL_HEADER, the types are AMD's own, and the
 * compiler holds the functions against AMD's declarations. */
#ifndef STANDIN_HSA_API_H
#define STANDIN_HSA_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef WITH_REAL_HEADER
#include <hsa/hsa_ext_amd.h>
#else

typedef enum {
  HSA_STATUS_SUCCESS = 0,
  HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001,
  HSA_STATUS_ERROR_INVALID_AGENT = 0x1004,
  HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100b,
} hsa_status_t;

enum { HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG = 0 };
enum { HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED };
typedef enum { HSA_AGENT_INFO_DEVICE = 17 } hsa_agent_info_t;
typedef enum { HSA_DEVICE_TYPE_CPU, HSA_DEVICE_TYPE_GPU } hsa_device_type_t;
typedef enum { HSA_EXT_POINTER_TYPE_UNKNOWN, HSA_EXT_POINTER_TYPE_HSA, HSA_EXT_POINTER_TYPE_IPC = 4 } hsa_amd_pointer_type_t;

typedef struct {
  uint64_t attribute, value;
} hsa_amd_svm_attribute_pair_t;

typedef struct {
  uint64_t handle;
} hsa_agent_t;

typedef struct {
  uint64_t handle;
} hsa_amd_memory_pool_t;

typedef struct {
  uint32_t size;
  hsa_amd_pointer_type_t type;
  void *agentBaseAddress, *hostBaseAddress;
  size_t sizeInBytes;
  void *userData;
  hsa_agent_t agentOwner;
} hsa_amd_pointer_info_t;

#endif

/* The handles of the stand-in's two agents. Each has one memory pool, with the same handle. */
enum { STANDIN_HSA_CPU = 0x100, STANDIN_HSA_GPU = 0x200 };

#pragma GCC visibility push(default)

hsa_status_t hsa_init(void);
hsa_status_t hsa_shut_down(void);
hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value);
hsa_status_t hsa_amd_svm_attributes_set(void *address, size_t bytes, hsa_amd_svm_attribute_pair_t *attributes, size_t count);
hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t flags, void **address);
hsa_status_t hsa_amd_memory_pool_free(void *address);
hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes);
hsa_status_t hsa_amd_pointer_info(const void *address, hsa_amd_pointer_info_t *info, void *(*allocate_list)(size_t),
                                  uint32_t *agent_count, hsa_agent_t **agents);

#pragma GCC visibility pop

#endif
