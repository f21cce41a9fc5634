/* symmap's own kernels, built for the host as a part of the stand-in driver. They run one thread at
 * a time, and every access is checked. The driver's lock guards the state here. */
#include <setjmp.h>
#include <string.h>

#include "cuda/kernels.h"

static struct {
  uint32_t thread, threads, block, blocks;
} place;

/* Regions that this launch has been let into. */
static struct window {
  CUdeviceptr start;
  size_t bytes;
  char *view;
  bool is_on_host;
} windows[4];

static jmp_buf after_fault;

static _Noreturn void fault(const char *problem, CUdeviceptr address, size_t bytes) {
  refuse(0, "block %u, thread %u: the %zu bytes at %p are %s", place.block, place.thread, bytes,
         (void *)address, problem);
  longjmp(after_fault, 1);
}

static __attribute__((noinline)) void *look_up(CUdeviceptr address, size_t bytes) {
  static unsigned misses;
  char *view = kernel_view(running_context, address, bytes);
  if (!view) fault("out of this device's reach", address, bytes);
  const struct region *region = region_at(address);
  windows[misses++ % LENGTH(windows)] =
      (struct window){region->start, region->bytes, view - (address - region->start), is_host_memory(region)};
  if (is_host_memory(region)) traffic.with_host += bytes;
  return view;
}

static inline void *reach(CUdeviceptr address, size_t bytes, size_t alignment) {
  if (address % alignment) fault("misaligned", address, bytes);
  for (const struct window *window = windows; window < windows + LENGTH(windows); window++) {
    size_t inside = address - window->start;
    if (inside >= window->bytes || bytes > window->bytes - inside) continue;
    if (window->is_on_host) traffic.with_host += bytes;
    return window->view + inside;
  }
  return look_up(address, bytes);
}

#define KERNEL static
#define THREAD place.thread
#define THREADS place.threads
#define BLOCK place.block
#define BLOCKS place.blocks
#define AT(type, address) ((type *)reach(address, sizeof(type), _Alignof(type)))

#include "../../src/device/kernels.c"

typedef void kernel_code(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* The odd numbers below `count` falling, then the even ones rising. */
static uint32_t shuffled(uint32_t turn, uint32_t count) {
  uint32_t odd = count / 2;
  return turn < odd ? 2 * (odd - turn) - 1 : 2 * (turn - odd);
}

static void run_plane(kernel_code *code, const uint64_t *values) {
  for (uint32_t block = 0; block < place.blocks; block++) {
    place.block = shuffled(block, place.blocks);
    for (uint32_t thread = 0; thread < place.threads; thread++) {
      place.thread = shuffled(thread, place.threads);
      code(values[0], values[1], values[2], values[3], values[4]);
    }
  }
}

static bool run_grid(const struct body *body, const CUlaunchConfig *shape,
                     void *const *parameters) {
  uint64_t values[5];
  for (size_t i = 0; i < LENGTH(values); i++) values[i] = *(uint64_t *)parameters[i];
  place.blocks = shape->grid[0];
  place.threads = shape->block[0];
  memset(windows, 0, sizeof windows);
  if (setjmp(after_fault)) return false;
  /* The kernels know only x, so the other dimensions repeat the work. */
  uint64_t planes = (uint64_t)shape->grid[1] * shape->grid[2] * shape->block[1] * shape->block[2];
  while (planes--) run_plane((kernel_code *)body->code, values);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  return true;
}

/* A kernel of another type doesn't compile. */
#define BODY(kernel)                                                                               \
  {NULL, #kernel, {5, 40, {0, 8, 16, 24, 32}, {8, 8, 8, 8, 8}}, run_grid,                          \
   (void (*)(void))_Generic(kernel, kernel_code *: kernel)}

const struct body *symmap_body(const char *name) {
  static const struct body bodies[] = {BODY(symmap_move), BODY(symmap_combine), BODY(symmap_apply),
                                       BODY(symmap_reduce)};
  for (size_t i = 0; i < LENGTH(bodies); i++)
    if (strcmp(bodies[i].name, name) == 0) return &bodies[i];
  return NULL;
}
