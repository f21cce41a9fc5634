/* Prints the numbers of the stand-in's HSA declarations. With WITH_REAL_HEADER it must print the same. */
#include <stdio.h>

#include "../../hsa/api.h"

#define SHOW(number) printf("%s = %zu\n", #number, (size_t)(number))
#define SHOW_MEMBER(type, member) SHOW(offsetof(type, member)), SHOW(sizeof(((type *)0)->member))

int main(void) {
  SHOW(HSA_STATUS_SUCCESS), SHOW(HSA_STATUS_ERROR_INVALID_ARGUMENT), SHOW(HSA_STATUS_ERROR_INVALID_AGENT);
  SHOW(HSA_STATUS_ERROR_NOT_INITIALIZED), SHOW(HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG);
  SHOW(HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED), SHOW(HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED);
  SHOW(HSA_AGENT_INFO_DEVICE), SHOW(HSA_DEVICE_TYPE_CPU), SHOW(HSA_DEVICE_TYPE_GPU), SHOW(sizeof(hsa_device_type_t));
  SHOW(HSA_EXT_POINTER_TYPE_UNKNOWN), SHOW(HSA_EXT_POINTER_TYPE_HSA), SHOW(HSA_EXT_POINTER_TYPE_IPC);
  SHOW(sizeof(hsa_agent_t)), SHOW(sizeof(hsa_amd_memory_pool_t));
  SHOW_MEMBER(hsa_amd_svm_attribute_pair_t, attribute), SHOW_MEMBER(hsa_amd_svm_attribute_pair_t, value);
  SHOW_MEMBER(hsa_amd_pointer_info_t, size), SHOW_MEMBER(hsa_amd_pointer_info_t, type);
  SHOW_MEMBER(hsa_amd_pointer_info_t, agentBaseAddress), SHOW_MEMBER(hsa_amd_pointer_info_t, hostBaseAddress);
  SHOW_MEMBER(hsa_amd_pointer_info_t, sizeInBytes), SHOW_MEMBER(hsa_amd_pointer_info_t, userData);
  SHOW_MEMBER(hsa_amd_pointer_info_t, agentOwner);
}
