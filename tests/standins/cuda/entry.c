/* The way into the driver: the lock, the checks that all calls share, and the names of errors. */
#include <pthread.h>
#include <unistd.h>

#include "driver.h"

const char library_name[] = "CUDA";
const char failure_variable[] = "STANDIN_CUDA_FAIL";

_Thread_local const char *current_call;
bool initialised;
bool in_callback;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static _Thread_local unsigned times_locked;

int standin_cuda_lock(void) {
  times_locked++;
  return pthread_mutex_lock(&lock);
}

void standin_cuda_unlock(int *token UNUSED) {
  times_locked--;
  pthread_mutex_unlock(&lock);
}

void run_unlocked(void (*run)(void *), void *payload) {
  for (unsigned i = 0; i < times_locked; i++) pthread_mutex_unlock(&lock);
  run(payload);
  for (unsigned i = 0; i < times_locked; i++) pthread_mutex_lock(&lock);
}

static void doze(void *payload UNUSED) { usleep(100); }

void pause_unlocked(void) { run_unlocked(doze, NULL); }

CUresult enter(const char *function, enum needs needs) {
  current_call = function;
  TRY(count_call(function));
  if (needs == NEEDS_NOTHING) return CUDA_SUCCESS;
  if (in_callback) return MISUSE(NOT_PERMITTED, "called from a stream callback");
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  if (needs == NEEDS_VMM && !model.has_vmm) return CUDA_ERROR_NOT_SUPPORTED;
  return needs == NEEDS_CONTEXT ? check_context(current_context()) : CUDA_SUCCESS;
}

uint64_t standin_cuda_calls(const char *function) {
  DRIVER_LOCKED;
  return calls_of(function);
}

void standin_cuda_fail(const char *function, uint64_t nth, int code) {
  DRIVER_LOCKED;
  inject_failure(function, nth, code);
}

struct error {
  CUresult code;
  const char *name, *text;
};

static const struct error *describe(CUresult code) {
  static const struct error errors[] = {{CUDA_SUCCESS, "CUDA_SUCCESS", "success"},
#define X(name, code, text) {code, "CUDA_ERROR_" #name, text},
                                        CUDA_ERRORS(X)
#undef X
  };
  for (size_t i = 0; i < LENGTH(errors); i++)
    if (errors[i].code == code) return &errors[i];
  return NULL;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
  ENTER(NEEDS_NOTHING);
  REQUIRE(name);
  const struct error *error = describe(code);
  *name = error ? error->name : NULL;
  return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
  ENTER(NEEDS_NOTHING);
  REQUIRE(text);
  const struct error *error = describe(code);
  *text = error ? error->text : NULL;
  return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
