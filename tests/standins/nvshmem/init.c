/* Start-up, shutdown, queries, and the rules that every call obeys. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

const char library_name[] = "NVSHMEM";
const char failure_variable[] = "STANDIN_NVSHMEM_FAIL";

struct job job;

static _Atomic(const char *) running_call;
static unsigned references;

const char *begin_call(const char *function) {
  const char *other = atomic_exchange(&running_call, function);
  if (other) FATAL("%s: another thread is in %s; calls must be serialised", function, other);
  return function;
}

void end_call(const char **function UNUSED) { running_call = NULL; }

void require_started(const char *function) {
  if (job.status < NVSHMEM_STATUS_IS_INITIALIZED)
    FATAL("%s: the library is not initialised", function);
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

/* A PE that fails here leaves the others waiting, as in the real library. */
static void start_on_device(void) {
  CUdevice device;
  if (injected("init") || cuInit(0) || cuCtxGetDevice(&device) || cuCtxSynchronize() ||
      cuCtxGetCurrent(&job.context) || !open_heap())
    return;
  job.network = setting("STANDIN_NVSHMEM_NETWORK", NETWORK_NONE);
  const uint64_t *devices = gather("nvshmemx_hostlib_init_attr", (uint64_t)device);
  job.status = NVSHMEM_STATUS_IS_INITIALIZED;
  for (int pe = 0; pe < job.pes; pe++)
    if (pe != job.pe && !across_network(pe) && devices[pe] == (uint64_t)device)
      job.status = NVSHMEM_STATUS_LIMITED_MPG;
}

/* As in 3.4.5, only a failed bootstrap shows in the result; the rest shows in the status. */
int nvshmemx_hostlib_init_attr(unsigned flags, struct init_attr *attr) {
  SERIALISED;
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
  unregister_all();
  close_heap();
  leave_session();
  job.status = NVSHMEM_STATUS_NOT_INITIALIZED;
}

int nvshmemx_init_status(void) { return job.status; }

int nvshmem_my_pe(void) { return job.pe; }

int nvshmem_n_pes(void) { return job.pes; }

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
