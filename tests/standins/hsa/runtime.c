/* An HSA runtime that only checks and records the attributes set on shared virtual memory. */
#include <pthread.h>
#include <stdlib.h>

#include "../standins.h"
#include "../support.h"
#include "api.h"

const char library_name[] = "HSA";
const char failure_variable[] = "STANDIN_HSA_FAIL";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t references;
static struct standin_hsa_record *records;
static size_t record_count;

static void unlock(int *token UNUSED) { pthread_mutex_unlock(&lock); }

#define LOCKED __attribute__((cleanup(unlock), unused)) int lock_token = pthread_mutex_lock(&lock)

/* Counts a call that needs a started runtime. */
static int enter(const char *function) {
  int failure = count_call(function);
  if (failure || references) return failure;
  return refuse(HSA_STATUS_ERROR_NOT_INITIALIZED, "%s: hsa_init must come first", function);
}

int hsa_init(void) {
  LOCKED;
  int failure = count_call(__func__);
  if (!failure) references++;
  return failure;
}

int hsa_shut_down(void) {
  LOCKED;
  int failure = enter(__func__);
  if (!failure) references--;
  return failure;
}

/* The real runtime widens a range to whole pages, and so changes its neighbours: refused here. */
static const char *objection(void *address, size_t bytes, const struct svm_attribute *attributes,
                             size_t count) {
  if (!attributes || count == 0) return "there are no attributes";
  if (bytes == 0 || bytes % page_size() || (uintptr_t)address % page_size())
    return "the range is not whole pages";
  if (!pages_mapped(address, bytes)) return "the range is not mapped";
  for (size_t i = 0; i < count; i++) {
    if (attributes[i].attribute != HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG)
      return "only the global flag is modelled";
    if (attributes[i].value > HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED)
      return "the global flag is neither fine-grained nor coarse-grained";
  }
  return NULL;
}

int hsa_amd_svm_attributes_set(void *address, size_t bytes, struct svm_attribute *attributes,
                               size_t count) {
  LOCKED;
  int failure = enter(__func__);
  if (failure) return failure;
  const char *reason = objection(address, bytes, attributes, count);
  if (reason) return refuse(HSA_STATUS_ERROR_INVALID_ARGUMENT, "%s: %s", __func__, reason);
  records = reallocarray(records, record_count + count, sizeof *records);
  if (!records) die("out of host memory");
  for (size_t i = 0; i < count; i++)
    records[record_count++] =
        (struct standin_hsa_record){address, bytes, attributes[i].attribute, attributes[i].value};
  return HSA_STATUS_SUCCESS;
}

uint64_t standin_hsa_calls(const char *function) {
  LOCKED;
  return calls_of(function);
}

void standin_hsa_fail(const char *function, uint64_t nth, int code) {
  LOCKED;
  inject_failure(function, nth, code);
}

int standin_hsa_record(size_t index, struct standin_hsa_record *record) {
  LOCKED;
  if (index >= record_count) return 0;
  *record = records[index];
  return 1;
}
