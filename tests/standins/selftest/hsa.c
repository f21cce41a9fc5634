/* The HSA runtime. */
#include "selftest.h"

static void hsa_wants_whole_mapped_pages(void) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  hsa_amd_svm_attribute_pair_t coarse = {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
                                 HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED};
  CHECK(hsa_amd_svm_attributes_set(pages, page, &coarse, 1) == HSA_STATUS_ERROR_NOT_INITIALIZED);
  OK(hsa_init());
  OK(munmap(pages + page, page));
  CHECK(hsa_amd_svm_attributes_set(pages, 8, &coarse, 1) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
  CHECK(hsa_amd_svm_attributes_set(pages, 2 * page, &coarse, 1) ==
        HSA_STATUS_ERROR_INVALID_ARGUMENT);
  OK(hsa_amd_svm_attributes_set(pages, page, &coarse, 1));
  struct standin_hsa_record record;
  CHECK(standin_hsa_record(0, &record) && record.address == pages && record.value == 1);
  CHECK(!standin_hsa_record(1, &record));
}

static void hsa_knows_whose_memory_an_address_is_in(void) {
  hsa_amd_pointer_info_t info = {.size = sizeof info};
  char *block, word[8] = "";
  CHECK(hsa_amd_pointer_info(word, &info, NULL, NULL, NULL) == HSA_STATUS_ERROR_NOT_INITIALIZED);
  OK(hsa_init());
  OK(hsa_amd_memory_pool_allocate((hsa_amd_memory_pool_t){STANDIN_HSA_GPU}, 100, 0, (void **)&block));
  OK(hsa_amd_pointer_info(block + 99, &info, NULL, NULL, NULL));
  CHECK(info.type == HSA_EXT_POINTER_TYPE_HSA && info.agentBaseAddress == block && info.agentOwner.handle == STANDIN_HSA_GPU);
  OK(hsa_memory_copy(block + 92, "written", 8));
  OK(hsa_memory_copy(word, block + 92, 8));
  CHECK(strcmp(word, "written") == 0 && hsa_memory_copy(word, block + 93, 8) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
  OK(hsa_amd_memory_pool_free(block));
  OK(hsa_amd_pointer_info(block, &info, NULL, NULL, NULL));
  CHECK(info.type == HSA_EXT_POINTER_TYPE_UNKNOWN);
}

const struct test hsa_tests[] = {
    {CASE(hsa_knows_whose_memory_an_address_is_in), 1, 0, "", NULL},
    {CASE(hsa_wants_whole_mapped_pages), 1, 0, "", NULL},
    {0},
};
