/* The kernel that packs and unpacks exchanges on a device for which symmap has none of its own.
 *
 * Add this file, or else symmap_kernels.f90, to the program's sources, and compile it with the program's offload flags. There is
 * nothing to call. It is OpenMP 4.5, in C99 that is also C++. */
#include <omp.h>
#include <stdint.h>

/* What a launch does. Programs hold this layout, so a change needs a function of a new name. */
struct symmap_launch {
  int64_t device, work;
  /* The table has so many runs or terms. */
  const int64_t *table;
  int64_t entries;
  /* The lowest byte of any array's pieces, and for each array the distance in bytes from there to its own lowest. */
  char *memory;
  const int64_t *bases;
  int64_t arrays;
  /* The packed data. It has a lane for each neighbour and side, and in each lane `slots` slots, of which each array has one. */
  char *packed;
  int64_t slots;
  /* How many threads share a run. */
  int64_t threads;
  /* The table counts in elements of 1, 4 or 8 bytes. */
  int64_t element_bytes;
  /* What a receive does. */
  int64_t type, op;
};

enum { PACK_RUNS, UNPACK_RUNS, UNPACK_TERMS, PROBE };
enum { INT32, INT64, UINT64, FLOAT, DOUBLE };
enum { SUM, MINIMUM, MAXIMUM, AND, OR, XOR, REPLACE };

/* The words of a table's entry. A term is one element. The terms of one place follow each other, in the order in which they are applied.
 * A run has COUNT elements, whose offsets from DATA have a stride, or else are in the table from the word LIST on. */
enum { DATA, LANE, SLOT_SIZE, OFFSET, TERM_WORDS, COUNT = TERM_WORDS, DATA_STRIDE, PACKED_STRIDE, LIST, RUN_WORDS };

#pragma omp declare target

/* The result of `op` on two numbers that are given by their bits, but for a sum of reals. Extremes go by the bits too, so that they
 * are symmap's own under any flags: a NaN loses, and of two equal numbers the old one stays. */
static int64_t symmap_combine(int64_t old, int64_t value, int64_t type, int64_t op) {
  if (op == SUM) return (int64_t)((uint64_t)old + (uint64_t)value);
  if (op == AND) return old & value;
  if (op == OR) return old | value;
  if (op == XOR) return old ^ value;
  int64_t old_rank = old, rank = value;
  if (type == UINT64) {
    old_rank ^= INT64_MIN;
    rank ^= INT64_MIN;
  } else if (type == FLOAT || type == DOUBLE) {
    const int64_t magnitude = type == FLOAT ? INT32_MAX : INT64_MAX;
    const int64_t infinity = type == FLOAT ? 0x7f800000 : INT64_C(0x7ff0000000000000);
    if ((old & magnitude) > infinity) return value;
    if ((value & magnitude) > infinity) return old;
    if (old < 0) old_rank = -(old & magnitude);
    if (value < 0) rank = -(value & magnitude);
  }
  return (op == MINIMUM ? rank < old_rank : rank > old_rank) ? value : old;
}

#pragma omp end declare target

/* Does `statement` for this thread's elements of the entry, with `data` in the array and `number` in the packed data. */
#define SYMMAP_FOR_EACH(element, statement)                                                                        \
  do {                                                                                                             \
    element *const in_array = (element *)(memory + bases[array]) + entry[DATA];                                    \
    if (work == UNPACK_TERMS) {                                                                                    \
      for (int64_t i = 0; index + i < entries && entry[i * TERM_WORDS + DATA] == entry[DATA]; i++) {               \
        const int64_t *const term = entry + i * TERM_WORDS;                                                        \
        element *const data = in_array;                                                                            \
        element *const number = (element *)packed + term[LANE] * slots + term[SLOT_SIZE] * array + term[OFFSET];   \
        statement;                                                                                                 \
      }                                                                                                            \
    } else {                                                                                                       \
      element *const in_slot = (element *)packed + entry[LANE] * slots + entry[SLOT_SIZE] * array + entry[OFFSET]; \
      const int64_t count = entry[COUNT], list = entry[LIST];                                                      \
      const int64_t data_stride = entry[DATA_STRIDE], packed_stride = entry[PACKED_STRIDE];                        \
      /* A CPU's compiler vectorizes the first of the two loops. */                                                \
      const int is_row = threads == 1 && !list && data_stride == 1 && packed_stride == 1;                          \
      for (int64_t i = 0; i < (is_row ? count : 0); i++) {                                                         \
        element *const data = in_array + i, *const number = in_slot + i;                                           \
        statement;                                                                                                 \
      }                                                                                                            \
      for (int64_t i = thread; i < (is_row ? 0 : count); i += threads) {                                           \
        element *const data = in_array + (list ? table[list + i] : i * data_stride);                               \
        element *const number = in_slot + i * packed_stride;                                                       \
        statement;                                                                                                 \
      }                                                                                                            \
    }                                                                                                              \
  } while (0)

#define SYMMAP_COPY(element)                                          \
  do {                                                                \
    if (work == PACK_RUNS) SYMMAP_FOR_EACH(element, *number = *data); \
    else SYMMAP_FOR_EACH(element, *data = *number);                   \
  } while (0)

/* Whether a region for `device` runs on the host instead, as it does if this file was compiled with no offloading. */
static int symmap_falls_back(int device) {
  int is_host = 1, shares_memory = 0;
#pragma omp target device(device) map(from : is_host) map(to : shares_memory)
  {
    is_host = omp_is_initial_device();
    shares_memory = 1;
  }
  (void)device;
  return is_host && shares_memory;
}

#ifdef __cplusplus
extern "C" {
#endif

__attribute__((visibility("default"))) int symmap_kernels_1(const struct symmap_launch *launch);

int symmap_kernels_1(const struct symmap_launch *launch) {
  const int device = (int)launch->device;
  if (launch->work == PROBE) return symmap_falls_back(device);
  const int64_t *table = launch->table, *bases = launch->bases;
  char *memory = launch->memory, *packed = launch->packed;
  const int64_t entries = launch->entries, items = launch->arrays * entries * launch->threads;
  /* Each argument of a kernel takes time, so the small numbers share one. */
  const int64_t modes = launch->work | launch->element_bytes << 4 | launch->type << 8 |
                        (launch->work == PACK_RUNS ? (int64_t)REPLACE : launch->op) << 12 | launch->threads << 16 | launch->slots << 32;

#pragma omp target teams distribute parallel for device(device) is_device_ptr(table, bases, memory, packed)
  for (int64_t item = 0; item < items; item++) {
    const int64_t work = modes & 15, bytes = modes >> 4 & 15, type = modes >> 8 & 15, op = modes >> 12 & 15;
    const int64_t threads = modes >> 16 & 0xffff, slots = modes >> 32;
    const int64_t thread = item % threads, index = item / threads % entries, array = item / threads / entries;
    const int64_t *const entry = table + index * (work == UNPACK_TERMS ? TERM_WORDS : RUN_WORDS);
    /* The thread of a place's first term applies them all. */
    if (work == UNPACK_TERMS && index > 0 && entry[DATA - TERM_WORDS] == entry[DATA]) continue;
    if (op == REPLACE && bytes == 8) SYMMAP_COPY(int64_t);
    else if (op == REPLACE && bytes == 4) SYMMAP_COPY(int32_t);
    else if (op == REPLACE) SYMMAP_COPY(char);
    else if (op == SUM && type == DOUBLE) SYMMAP_FOR_EACH(double, *data += *number);
    else if (op == SUM && type == FLOAT) SYMMAP_FOR_EACH(float, *data += *number);
    else if (bytes == 8) SYMMAP_FOR_EACH(int64_t, *data = symmap_combine(*data, *number, type, op));
    else SYMMAP_FOR_EACH(int32_t, *data = (int32_t)symmap_combine(*data, *number, type, op));
  }
  return 0;
}

#ifdef __cplusplus
}
#endif
