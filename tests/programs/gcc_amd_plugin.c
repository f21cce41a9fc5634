/* As much of libgomp's plugin for AMD GPUs as it takes to show one device. VERSION is its interface version. */
#include <stdbool.h>
#include <stdlib.h>

unsigned GOMP_OFFLOAD_version(void) { return VERSION; }
const char *GOMP_OFFLOAD_get_name(void) { return "gcn"; }
unsigned GOMP_OFFLOAD_get_caps(void) { return 1 << 2; }
int GOMP_OFFLOAD_get_type(void) { return 8; }
int GOMP_OFFLOAD_get_num_devices(void) { return 1; }
bool GOMP_OFFLOAD_init_device(void) { return true; }
bool GOMP_OFFLOAD_fini_device(void) { return true; }
void *GOMP_OFFLOAD_alloc(int device, size_t bytes) { return device == 0 ? malloc(bytes) : NULL; }
bool GOMP_OFFLOAD_free(int device, void *address) { return free(address), device == 0; }

#define NEVER_CALLED(name) \
  void GOMP_OFFLOAD_##name(void) { abort(); }
NEVER_CALLED(load_image)
NEVER_CALLED(unload_image)
NEVER_CALLED(dev2host)
NEVER_CALLED(host2dev)
NEVER_CALLED(dev2dev)
NEVER_CALLED(memset)
NEVER_CALLED(run)
