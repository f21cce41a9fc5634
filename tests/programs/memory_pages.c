/* Memory kinds over the kernel's pages, with no CUDA. Each case needs a process of its own. */
#include <pthread.h>

#include "memory_check.h"
#include "standins.h"

#define HSA(name) ((__typeof__(name) *)function_of("libhsa-runtime64.so.1", #name))

static char *unified(size_t bytes) { return symmap_alloc(bytes, SYMMAP_KIND_UNIFIED, -1); }

static void untouched(void) {
  char *base = unified(GIB), *live[500] = {0};
  CHECK(base && symmap_free(base) == 0 && mprotect(base, GIB, PROT_NONE) == 0);
  unsigned seed = 1;
  for (int step = 0; step < 50000; step++) {
    char **slot = &live[rand_r(&seed) % 500];
    CHECK(symmap_free(*slot) == 0);
    *slot = unified(2 + ((size_t)rand_r(&seed) % MIB >> step % 20));
    CHECK(base <= *slot && *slot < base + GIB && symmap_kind_of(*slot + 1) == SYMMAP_KIND_UNIFIED);
    CHECK(symmap_free(*slot + 1) < 0);
  }
}

static void contiguous(void) {
  char *first = unified(GIB);
  /* Other mappings come in between, as they would in a program. */
  new_pages(1000);
  char *second = unified(8);
  CHECK(first && second == first + GIB && symmap_free(first) == 0 && symmap_free(second) == 0);
  CHECK(unified(2 * GIB) == first);
}

static void no_address_space(void) {
  struct rlimit old;
  CHECK(getrlimit(RLIMIT_AS, &old) == 0);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){process_bytes("VmSize:") + GIB / 2, old.rlim_max}) == 0);
  NO_BLOCK(unified(8), "ulimit -v");
  NO_BLOCK(symmap_alloc(GIB, SYMMAP_KIND_PINNED, -1), "ulimit -v");
  CHECK(setrlimit(RLIMIT_AS, &old) == 0);
  char *block = unified(8);
  CHECK(block);
  *block = 1;
}

enum { RACERS = 16 };
static pthread_barrier_t line;

static void *race(void *unused) {
  (void)unused;
  pthread_barrier_wait(&line);
  return unified(1000);
}

/* The first thread to grow the heap has to load libraries, which gives the others time to arrive. */
static void racing_growth(void) {
  pthread_t threads[RACERS];
  pthread_barrier_init(&line, NULL, RACERS);
  for (int i = 0; i < RACERS; i++) CHECK(pthread_create(&threads[i], NULL, race, NULL) == 0);
  for (int i = 0; i < RACERS; i++) {
    void *block;
    CHECK(pthread_join(threads[i], &block) == 0 && block);
  }
  CHECK(HSA(standin_hsa_calls)("hsa_amd_svm_attributes_set") == 1);
}

static void coarse_grained(void) {
  char *blocks[] = {unified(8), unified(GIB + 1)};
  const size_t sizes[] = {GIB, GIB + PAGE};
  struct standin_hsa_record record;
  for (size_t i = 0; i < 2; i++) {
    CHECK(HSA(standin_hsa_record)(i, &record) && record.bytes == sizes[i] && record.attribute == 0 && record.value == 1);
    CHECK(blocks[i] && blocks[i] < (char *)record.address + record.bytes);
  }
  CHECK(!HSA(standin_hsa_record)(2, &record));

  size_t before = process_bytes("VmSize:");
  HSA(standin_hsa_fail)("hsa_amd_svm_attributes_set", 1, 0x1000);
  NO_BLOCK(unified(2 * GIB), "hsa_amd_svm_attributes_set gave 0x1000");
  CHECK(process_bytes("VmSize:") < before + GIB && unified(2 * GIB));
}

static void hsa_without_a_gpu(void) { CHECK(unified(8) && HSA(standin_hsa_calls)("hsa_amd_svm_attributes_set") == 0); }

static void broken_hsa(void) { NO_BLOCK(unified(8), "hsa_init gave 0x1000"); }

static void low_limit(void) {
  char *host = new_pages(16);
  limit_locked_pages(4);
  CHECK(symmap_pin(host, 100, -1, NULL) == 0 && mlock(host + 2 * PAGE, PAGE) == 0);
  /* The page before the outsider's can be had, and must be given back. */
  REFUSED(symmap_pin(host + 100, 10 * PAGE, -1, NULL), SYMMAP_ERROR_OUT_OF_MEMORY, "RLIMIT_MEMLOCK");
  size_t before = process_bytes("VmSize:");
  NO_BLOCK(symmap_alloc(64 * MIB, SYMMAP_KIND_PINNED, -1), "ulimit -l");
  CHECK(process_bytes("VmSize:") < before + 64 * MIB && process_bytes("VmLck:") == 2 * PAGE && is_locked(host));
  CHECK(symmap_unpin(host + 100, -1) < 0 && symmap_unpin(host, -1) == 0 && !is_locked(host));
  CHECK(symmap_pin(host + 100, 3 * PAGE, -1, NULL) == 0);
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(untouched), CASE(contiguous), CASE(no_address_space), CASE(racing_growth),
            CASE(coarse_grained), CASE(hsa_without_a_gpu), CASE(broken_hsa), CASE(low_limit));
}
