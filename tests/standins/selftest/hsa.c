/* The HSA runtime. */
#include "selftest.h"

static void hsa_wants_whole_mapped_pages(void) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct svm_attribute coarse = {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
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

const struct test hsa_tests[] = {
    {CASE(hsa_wants_whole_mapped_pages), 1, 0, "", NULL},
    {0},
};
