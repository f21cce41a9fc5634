/* An HSA runtime that has one GPU's memory, and checks and records the attributes set on shared virtual memory. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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

hsa_status_t hsa_init(void) {
  LOCKED;
  int failure = count_call(__func__);
  if (!failure) references++;
  return failure;
}

hsa_status_t hsa_shut_down(void) {
  LOCKED;
  int failure = enter(__func__);
  if (!failure) references--;
  return failure;
}

/* The real runtime widens a range to whole pages, and so changes its neighbours: refused here. */
static const char *objection(void *address, size_t bytes, const hsa_amd_svm_attribute_pair_t *attributes,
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

hsa_status_t hsa_amd_svm_attributes_set(void *address, size_t bytes, hsa_amd_svm_attribute_pair_t *attributes,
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

/* An allocation. The CPU can't access a GPU's at its address, and `contents` is where its bytes are. */
static struct block {
  char *address, *contents;
  size_t bytes;
  uint64_t owner;
  struct block *next;
} *blocks;

static struct block **link_to(const void *address) {
  struct block **link = &blocks;
  while (*link && (uintptr_t)address - (uintptr_t)(*link)->address >= (*link)->bytes) link = &(*link)->next;
  return link;
}

static bool is_agent(uint64_t handle) { return handle == STANDIN_HSA_CPU || handle == STANDIN_HSA_GPU; }

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
  LOCKED;
  int failure = enter(__func__);
  if (failure) return failure;
  if (!is_agent(agent.handle)) return refuse(HSA_STATUS_ERROR_INVALID_AGENT, "%s: there is no such agent", __func__);
  if (attribute != HSA_AGENT_INFO_DEVICE || !value)
    return refuse(HSA_STATUS_ERROR_INVALID_ARGUMENT, "%s: only the device's type is modelled", __func__);
  *(hsa_device_type_t *)value = agent.handle == STANDIN_HSA_GPU ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t flags, void **address) {
  LOCKED;
  int failure = enter(__func__);
  if (failure) return failure;
  if (!is_agent(pool.handle) || bytes == 0 || flags || !address)
    return refuse(HSA_STATUS_ERROR_INVALID_ARGUMENT, "%s: the pool, the size or the flags are wrong", __func__);
  const bool is_on_gpu = pool.handle == STANDIN_HSA_GPU;
  char *start = mmap(NULL, bytes, is_on_gpu ? PROT_NONE : PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) die("out of address space");
  struct block *block = allocate(sizeof *block);
  *block = (struct block){start, is_on_gpu ? allocate(bytes) : start, bytes, pool.handle, blocks};
  poison(block->contents, bytes);
  blocks = block, *address = start;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_free(void *address) {
  LOCKED;
  int failure = enter(__func__);
  if (failure) return failure;
  struct block **link = link_to(address), *block = *link;
  if (!block || block->address != address)
    return refuse(HSA_STATUS_ERROR_INVALID_ARGUMENT, "%s: no allocation starts there", __func__);
  *link = block->next;
  if (block->contents != block->address) free(block->contents);
  munmap(block->address, block->bytes), free(block);
  return HSA_STATUS_SUCCESS;
}

/* Where the CPU finds the bytes at `address`. It is NULL if they run past the end of an allocation. */
static char *contents_at(const void *address, size_t bytes) {
  const struct block *block = *link_to(address);
  if (!block) return (char *)address;
  const size_t offset = (size_t)((const char *)address - block->address);
  return bytes <= block->bytes - offset ? block->contents + offset : NULL;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes) {
  LOCKED;
  int failure = enter(__func__);
  if (failure) return failure;
  char *target = contents_at(to, bytes), *source = contents_at(from, bytes);
  if (!target || !source) return refuse(HSA_STATUS_ERROR_INVALID_ARGUMENT, "%s: a side is null or too short", __func__);
  memcpy(target, source, bytes);
  return HSA_STATUS_SUCCESS;
}

/* To ask a runtime that is not started is no bug, since there is no other way to find that out. */
hsa_status_t hsa_amd_pointer_info(const void *address, hsa_amd_pointer_info_t *info, void *(*allocate_list)(size_t),
                                  uint32_t *agent_count, hsa_agent_t **agents) {
  LOCKED;
  int failure = count_call(__func__);
  if (failure || !references) return failure ? (hsa_status_t)failure : HSA_STATUS_ERROR_NOT_INITIALIZED;
  if (!address || !info || info->size < sizeof *info || allocate_list || agent_count || agents)
    return refuse(HSA_STATUS_ERROR_INVALID_ARGUMENT, "%s: the size is not set, or a list of agents is asked for", __func__);
  const struct block *block = *link_to(address);
  /* Of an unknown address, all but the type is undefined. */
  poison(info, sizeof *info);
  info->size = sizeof *info, info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
  if (block)
    *info = (hsa_amd_pointer_info_t){sizeof *info, HSA_EXT_POINTER_TYPE_HSA, block->address, block->address, block->bytes, NULL, {block->owner}};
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
