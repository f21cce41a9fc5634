/* What symmap asks of the stand-in CUDA driver, and what it does when that fails. A process for each case. */
#include "memory_check.h"
#include "standins.h"

enum { OUT_OF_MEMORY = 2, UNKNOWN = 999 };

static void fail_next(const char *function, int code) { STANDIN(standin_cuda_fail)(function, 1, code); }

static void failed_blocks(void) {
  const struct {
    int kind;
    enum standin_cuda_kind counted_as;
    const char *allocate, *free;
  } kinds[] = {{SYMMAP_KIND_PINNED, STANDIN_CUDA_PINNED, "cuMemHostAlloc", "cuMemFreeHost"},
               {SYMMAP_KIND_DEVICE, STANDIN_CUDA_DEVICE, "cuMemAlloc_v2", "cuMemFree_v2"},
               {SYMMAP_KIND_MANAGED, STANDIN_CUDA_MANAGED, "cuMemAllocManaged", "cuMemFree_v2"}};
  for (int k = 0; k < 3; k++) {
    fail_next(kinds[k].allocate, OUT_OF_MEMORY);
    NO_BLOCK(symmap_alloc(100, kinds[k].kind, -1), "CUDA_ERROR_OUT_OF_MEMORY");
    void *block = symmap_alloc(100, kinds[k].kind, -1);
    fail_next(kinds[k].free, UNKNOWN);
    REFUSED(symmap_free(block), SYMMAP_ERROR_LIBRARY, kinds[k].free);
    CHECK(symmap_kind_of(block) == kinds[k].kind && STANDIN(standin_cuda_live)(kinds[k].counted_as) == 1);
    CHECK(symmap_free(block) == 0 && STANDIN(standin_cuda_live)(kinds[k].counted_as) == 0);
  }
  fail_next("cuMemAllocManaged", OUT_OF_MEMORY);
  NO_BLOCK(symmap_alloc(100, SYMMAP_KIND_UNIFIED, -1), "CUDA_ERROR_OUT_OF_MEMORY");
  for (int i = 0; i < 1000; i++) CHECK(symmap_alloc(100, SYMMAP_KIND_UNIFIED, -1));
  CHECK(STANDIN(standin_cuda_live)(STANDIN_CUDA_MANAGED) == 1);
}

static void failed_pins(void) {
  char *host = new_pages(2);
  const char *steps[] = {"cuPointerGetAttributes", "cuMemHostRegister_v2", "cuMemHostGetDevicePointer_v2"};
  for (int i = 0; i < 3; i++) {
    fail_next(steps[i], UNKNOWN);
    REFUSED(symmap_pin(host, 100, -1, NULL), SYMMAP_ERROR_LIBRARY, steps[i]);
    CHECK(!is_locked(host) && symmap_unpin(host, -1) < 0);
  }
  CHECK(symmap_pin(host, 100, -1, NULL) == 0);
  fail_next("cuMemHostUnregister", UNKNOWN);
  REFUSED(symmap_unpin(host, -1), SYMMAP_ERROR_LIBRARY, "cuMemHostUnregister");
  CHECK(is_locked(host) && symmap_unpin(host, -1) == 0 && !is_locked(host));
}

static void one_registration(void) {
  char *host = new_pages(2), *block = symmap_alloc(100, SYMMAP_KIND_PINNED, -1);
  for (int i = 0; i < 50; i++) {
    void *accessible;
    CHECK(symmap_pin(host + i, PAGE - (size_t)i, i % 2, &accessible) == 0);
    CHECK(accessible != host + i && STANDIN(standin_cuda_view)((uintptr_t)accessible, 1) == host + i);
  }
  CHECK(symmap_pin(block, 100, -1, NULL) == 0 && symmap_unpin(block, -1) == 0);
  for (int i = 0; i < 50; i++) CHECK(symmap_unpin(host, 0) == 0);
  CHECK(STANDIN(standin_cuda_calls)("cuMemHostRegister_v2") == 1);
  CHECK(STANDIN(standin_cuda_calls)("cuMemHostUnregister") == 1);
}

static void *current_context(void) {
  void *context;
  CHECK(CUDA(cuCtxGetCurrent, void **)(&context) == 0);
  return context;
}

static void ordinals(void) {
  CHECK(attribute(DEVICE_ORDINAL, symmap_alloc(8, SYMMAP_KIND_DEVICE, 1)) == 1 && !current_context());
  use_gpu(1);
  void *context = current_context(), *on_first = symmap_alloc(8, SYMMAP_KIND_DEVICE, 0);
  CHECK(on_first && attribute(DEVICE_ORDINAL, on_first) == 0 && symmap_free(on_first) == 0);
  CHECK(attribute(DEVICE_ORDINAL, symmap_alloc(8, SYMMAP_KIND_DEVICE, -1)) == 1 && current_context() == context);
  NO_BLOCK(symmap_alloc(8, SYMMAP_KIND_DEVICE, 2), "no device 2");
}

static void broken_driver(void) {
  for (int kind = SYMMAP_KIND_PINNED; kind <= SYMMAP_KIND_UNIFIED; kind++)
    NO_BLOCK(symmap_alloc(8, kind, -1), "the CUDA driver doesn't work");
  REFUSED(symmap_pin(new_pages(1), 8, -1, NULL), SYMMAP_ERROR_LIBRARY, "the CUDA driver doesn't work");
  CHECK(symmap_alloc(8, SYMMAP_KIND_HOST, -1));
}

int main(int argc, char **argv) {
  RUN_CASES(argc, argv, CASE(failed_blocks), CASE(failed_pins), CASE(one_registration), CASE(ordinals),
            CASE(broken_driver));
}
