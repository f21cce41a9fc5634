/* Start-up, shutdown, queries, and the rules that every call obeys. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

const char library_name[] = "NVSHMEM";
const char failure_variable[] = "STANDIN_NVSHMEM_FAIL";

struct job job = {.pes_per_node = MAX_PES};

static _Atomic(const char *) running_call;
static unsigned references;

/* By team. NULL until the last step of the start has succeeded. */
static const int *volatile team_sizes;

const char *begin_call(const char *function) {
  const char *other = atomic_exchange(&running_call, function);
  if (other) FATAL("%s: another thread is in %s; calls must be serialised", function, other);
  return function;
}

void end_call(const char **function UNUSED) { running_call = NULL; }

void require_started(const char *function) {
  if (job.status < NVSHMEM_STATUS_IS_INITIALIZED)
    FATAL("%s: the library is not initialised", function);
  if (!team_sizes) FATAL("%s: the start failed, and left no teams", function);
}

void require_context(const char *function) {
  require_started(function);
  CUcontext context;
  CUdevice device;
  if (cuCtxGetCurrent(&context) || context != job.context || cuCtxGetDevice(&device))
    FATAL("%s: the context of start-up is not current on this thread, or not usable", function);
}

void require_pe(const char *function, int pe) {
  if (pe < 0 || pe >= job.pes) FATAL("%s: there is no PE %d among %d", function, pe, job.pes);
}

bool injected(const char *failure) {
  const char *asked = getenv(failure_variable);
  char here[32];
  snprintf(here, sizeof here, "%s:%d", failure, job.pe);
  return asked && (strcmp(asked, failure) == 0 || strcmp(asked, here) == 0);
}

static void require_version(const char *what, int found, int wanted) {
  if (found != wanted) FATAL("the version of %s is %#x, not %#x", what, found, wanted);
}

int nvshmemx_get_uniqueid(struct unique_id *id) {
  SERIALISED;
  if (!id) FATAL("%s: the id is NULL", __func__);
  require_version("the unique id", id->version, VERSION_1(struct unique_id));
  read_options();
  if (injected("uniqueid")) return NVSHMEMX_ERROR_INTERNAL;
  create_session(id);
  return 0;
}

/* Like the real one, this keeps the pointer, and sets no version. */
int nvshmemx_set_attr_uniqueid_args(int pe, int pes, const struct unique_id *id,
                                    struct init_attr *attr) {
  if (!attr) FATAL("%s: the attributes are NULL", __func__);
  attr->args.unique.id = id;
  attr->args.unique.pe = pe;
  attr->args.unique.pes = pes;
  return 0;
}

static const struct unique_id_args *checked_arguments(const struct init_attr *attr) {
  if (!attr || !attr->args.unique.id) FATAL("start-up by unique id was given no id");
  const struct unique_id_args *unique = &attr->args.unique;
  require_version("the attributes", attr->version, VERSION_1(struct init_attr));
  require_version("their args", attr->args.version, VERSION_1(struct init_args));
  require_version("their uid_args", unique->version, VERSION_1(struct unique_id_args));
  require_version("the unique id", unique->id->version, VERSION_1(struct unique_id));
  if (unique->pe < 0 || unique->pe >= unique->pes || unique->pes > MAX_PES)
    FATAL("can't be PE %d of %d", unique->pe, unique->pes);
  return unique;
}

static int bootstrap(unsigned flags, const struct init_attr *attr) {
  if (flags != 0 && flags != NVSHMEMX_INIT_WITH_UNIQUEID)
    FATAL("start-up with flags %#x is not modelled", flags);
  const struct unique_id_args *unique = flags ? checked_arguments(attr) : NULL;
  job.pe = unique ? unique->pe : 0;
  job.pes = unique ? unique->pes : 1;
  if (injected("bootstrap")) return NVSHMEMX_ERROR_INTERNAL;
  if (injected("renumber")) job.pe = (job.pe + 1) % job.pes;
  if (unique && !injected("alone")) {
    join_session(unique->id);
  } else {
    struct unique_id own;
    job.pe = 0;
    job.pes = 1;
    create_session(&own);
    join_session(&own);
  }
  job.status = NVSHMEM_STATUS_IS_BOOTSTRAPPED;
  return 0;
}

static void place_pes(void) {
  job.network = setting("STANDIN_NVSHMEM_NETWORK", NETWORK_NONE);
  size_t per_node = setting("STANDIN_NVSHMEM_PES_PER_NODE", job.network ? 1 : MAX_PES);
  if (per_node == 0) FATAL("STANDIN_NVSHMEM_PES_PER_NODE is at least 1");
  job.pes_per_node = per_node < MAX_PES ? (int)per_node : MAX_PES;
  if (!job.network) job.network = NETWORK_PROXIED;
}

static int pes_on_this_node(void) {
  int count = 0;
  for (int pe = 0; pe < job.pes; pe++) count += !across_network(pe);
  return count;
}

/* Collective. Whether any two PEs of this node have the same GPU. */
static bool node_shares_a_gpu(uint64_t gpu) {
  const uint64_t *gpus = gather("nvshmemx_hostlib_init_attr", gpu);
  for (int pe = 0; pe < job.pes; pe++)
    for (int other = 0; other < pe; other++)
      if (!across_network(pe) && !across_network(other) && gpus[pe] == gpus[other]) return true;
  return false;
}

/* The status says "initialised" before this step, and goes on saying so if it fails. */
static void start_teams(bool shares_gpu) {
  static int sizes[NVSHMEMX_TEAM_NODE + 1];
  /* NVLS needs a heap of mappings, and can't have one GPU twice in a multicast group. */
  if (injected("late") || (options.nvls && heap_grows() && shares_gpu)) return;
  gather("nvshmemx_hostlib_init_attr", 0);
  sizes[NVSHMEM_TEAM_SHARED] = pes_on_this_node();
  team_sizes = sizes;
  if (shares_gpu) job.status = NVSHMEM_STATUS_LIMITED_MPG;
}

/* A PE that fails here leaves the others waiting, as in the real library. */
static void start_on_device(void) {
  CUdevice device;
  uint64_t uuid[2];
  place_pes();
  if (!options.remote_transport && (options.peer_access ? pes_on_this_node() : 1) < job.pes) return;
  if (injected("init") || cuInit(0) || cuCtxGetDevice(&device) || cuCtxSynchronize() ||
      cuCtxGetCurrent(&job.context) || cuDeviceGetUuid_v2((unsigned char *)uuid, device) ||
      !open_heap(device))
    return;
  memcpy(job.gpus, gather(__func__, uuid[0]), (size_t)job.pes * sizeof *job.gpus);
  bool shares_gpu = node_shares_a_gpu(uuid[0]);
  job.status = shares_gpu ? NVSHMEM_STATUS_FULL_MPG : NVSHMEM_STATUS_IS_INITIALIZED;
  start_proxy();
  start_teams(shares_gpu);
}

/* As in 3.4.5, only a failed bootstrap shows in the result; the rest shows in the status. */
int nvshmemx_hostlib_init_attr(unsigned flags, struct init_attr *attr) {
  SERIALISED;
  read_options();
  int failure = job.status == NVSHMEM_STATUS_NOT_INITIALIZED ? bootstrap(flags, attr) : 0;
  if (failure) return failure;
  references++;
  if (job.status == NVSHMEM_STATUS_IS_BOOTSTRAPPED) start_on_device();
  return 0;
}

void nvshmemx_hostlib_finalize(void) {
  ENTER;
  if (--references) return;
  complete(BY_HOST);
  gather(__func__, 0);
  if (cuCtxSynchronize()) FATAL("%s: the device failed", __func__);
  complete(BY_STREAM);
  gather(__func__, 0);
  team_sizes = NULL;
  stop_proxy();
  unregister_all();
  close_heap();
  leave_session();
  job.status = NVSHMEM_STATUS_NOT_INITIALIZED;
}

int nvshmemx_init_status(void) { return job.status; }

int nvshmem_my_pe(void) { return job.pe; }

int nvshmem_n_pes(void) { return job.pes; }

/* Like the real one, this takes no lock, and reads the table of teams without checking for it. */
int nvshmem_team_n_pes(int team) {
  if (team == NVSHMEM_TEAM_INVALID) return -1;
  if (team == NVSHMEM_TEAM_WORLD) return job.pes;
  if (team == NVSHMEMX_TEAM_NODE) return pes_on_this_node();
  if (team != NVSHMEM_TEAM_SHARED) FATAL("%s: team %d is not modelled", __func__, team);
  return team_sizes[team];
}

void nvshmem_info_get_version(int *major, int *minor) {
  *major = 1;
  *minor = 3;
}

void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch) {
  *major = 3;
  *minor = 4;
  *patch = 5;
}

void nvshmem_info_get_name(char *name) { strcpy(name, "stand-in NVSHMEM v3.4.5"); }
