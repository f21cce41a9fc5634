/* NVSHMEM's own settings. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "library.h"

struct options options;

static bool is_on(const char *name) {
  const char *text = getenv(name);
  return text && *text && !strchr("0nNfF", *text);
}

void read_options(void) {
  static bool done;
  if (done) return;
  done = true;
  const char *transport = getenv("NVSHMEM_REMOTE_TRANSPORT");
  options = (struct options){
      .granule = setting("NVSHMEM_CUMEM_GRANULARITY", 512 * MIB),
      .symmetric_size = setting("NVSHMEM_SYMMETRIC_SIZE", GIB),
      .most_memory = setting("NVSHMEM_MAX_MEMORY_PER_GPU", 128 * GIB),
      .libfabric = transport && strcasecmp(transport, "libfabric") == 0,
      .vmm = !is_on("NVSHMEM_DISABLE_CUDA_VMM"),
      .peer_access = !is_on("NVSHMEM_DISABLE_P2P"),
      .nvls = !is_on("NVSHMEM_DISABLE_NVLS"),
      .local_only_proxy = !is_on("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY"),
      .remote_transport = !transport || strcasecmp(transport, "none") != 0,
  };
}
