/* As much of libgomp's plugin for AMD GPUs as it takes to show one device, whose memory is the HSA runtime's. It runs no kernel.
 * VERSION is its interface version. */
#include <hsa/api.h>
#include <stdbool.h>
#include <stdlib.h>

unsigned GOMP_OFFLOAD_version(void) { return VERSION; }
const char *GOMP_OFFLOAD_get_name(void) { return "gcn"; }
unsigned GOMP_OFFLOAD_get_caps(void) { return 1 << 2; }
int GOMP_OFFLOAD_get_type(void) { return 8; }
int GOMP_OFFLOAD_get_num_devices(void) { return hsa_init() == HSA_STATUS_SUCCESS; }
bool GOMP_OFFLOAD_init_device(void) { return true; }
bool GOMP_OFFLOAD_fini_device(void) { return true; }

void *GOMP_OFFLOAD_alloc(int device, size_t bytes) {
  void *address = NULL;
  return device || hsa_amd_memory_pool_allocate((hsa_amd_memory_pool_t){STANDIN_HSA_GPU}, bytes ? bytes : 1, 0, &address) ? NULL : address;
}

bool GOMP_OFFLOAD_free(int device, void *address) { return !device && !hsa_amd_memory_pool_free(address); }

#define COPIES(name) \
  bool GOMP_OFFLOAD_##name(int device, void *to, const void *from, size_t bytes) { return !device && !hsa_memory_copy(to, from, bytes); }
COPIES(dev2host)
COPIES(host2dev)
COPIES(dev2dev)

#define NEVER_CALLED(name) \
  void GOMP_OFFLOAD_##name(void) { abort(); }
NEVER_CALLED(load_image)
NEVER_CALLED(unload_image)
NEVER_CALLED(memset)
NEVER_CALLED(run)
