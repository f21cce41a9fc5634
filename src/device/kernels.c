/* symmap's own kernels. scripts/build-ptx turns them into kernels.ptx, which is what the library holds.
 *
 * A build for the host defines the macros below itself, and calls a kernel once for each thread. No thread depends on
 * another, so any order will do. */
#include <stdint.h>

#ifdef __NVPTX__
#define KERNEL __attribute__((nvptx_kernel))
#define THREAD __nvvm_read_ptx_sreg_tid_x()
#define THREADS __nvvm_read_ptx_sreg_ntid_x()
#define BLOCK __nvvm_read_ptx_sreg_ctaid_x()
#define BLOCKS __nvvm_read_ptx_sreg_nctaid_x()
/* A pointer to the object of `type` at a device address. */
#define AT(type, address) ((__attribute__((address_space(1))) type *)(address))
#endif

/* ---- Packing ---- */

/* A block copies so many units of one move at a time. move_table.rs has the same number. */
enum { TILE = 1024 };

/* Rows of equal length in a piece, and where they are packed. move_table.rs lays it out. */
struct move {
  /* How many tiles the moves before this one have. */
  uint64_t first_tile;
  uint64_t origin;
  /* For even and for odd steps. */
  uint64_t packed[2];
  /* The bytes of one load or store, and how many of those the piece has, and each row. */
  uint64_t unit, units, row_units;
  /* At `starts` are a count and a stride for each dimension or, with a rank of 0, each row's distance from the origin. */
  uint64_t rank, starts;
};

typedef uint32_t sixteen_bytes __attribute__((vector_size(16)));

static uint64_t start_of(const struct move *move, uint64_t row) {
  if (move->rank == 0) return *AT(uint64_t, move->starts + 8 * row);
  uint64_t distance = 0, dimension = move->starts;
#pragma GCC unroll 1
  for (uint64_t faster = 1; faster < move->rank; faster++, dimension += 16) {
    uint64_t count = *AT(uint64_t, dimension), slower = row / count;
    distance += (row - slower * count) * *AT(uint64_t, dimension + 8);
    row = slower;
  }
  return distance + row * *AT(uint64_t, dimension + 8);
}

static void copy_unit(uint64_t to, uint64_t from, uint64_t bytes) {
  if (bytes == 16) *AT(sixteen_bytes, to) = *AT(sixteen_bytes, from);
  else if (bytes == 8) *AT(uint64_t, to) = *AT(uint64_t, from);
  else if (bytes == 4) *AT(uint32_t, to) = *AT(uint32_t, from);
  else if (bytes == 2) *AT(uint16_t, to) = *AT(uint16_t, from);
  else *AT(uint8_t, to) = *AT(uint8_t, from);
}

/* Packs the pieces of the `count` moves at `moves` or, without `packs`, fills them. They have `tiles` in all. */
KERNEL void symmap_move(uint64_t moves, uint64_t count, uint64_t tiles, uint64_t packs, uint64_t is_odd) {
  for (uint64_t tile = BLOCK; tile < tiles; tile += BLOCKS) {
    uint64_t low = 0, high = count;
    while (high - low > 1) {
      uint64_t middle = (low + high) / 2;
      if (*AT(uint64_t, moves + middle * sizeof(struct move)) <= tile) low = middle;
      else high = middle;
    }
    const struct move move = *AT(struct move, moves + low * sizeof move);
    const uint64_t first = (tile - move.first_tile) * TILE, packed = is_odd ? move.packed[1] : move.packed[0];
    for (uint64_t unit = first + THREAD; unit < first + TILE && unit < move.units; unit += THREADS) {
      uint64_t row = unit / move.row_units, in_packed = packed + unit * move.unit;
      uint64_t in_piece = move.origin + start_of(&move, row) + (unit - row * move.row_units) * move.unit;
      copy_unit(packs ? in_packed : in_piece, packs ? in_piece : in_packed, move.unit);
    }
  }
}

/* ---- Updates ---- */

/* In the order of operator.rs. */
enum type { INT32, INT64, UINT64, FLOAT, DOUBLE };
enum op { SUM, MIN, MAX, AND, OR, XOR };

/* An entry is two words: the element's index, and the value. */
static uint64_t index_of(uint64_t entries, uint64_t entry) { return *AT(uint64_t, entries + 16 * entry); }

/* The order of these makes no difference. */
#define UPDATE_INTEGER(type)                                                                        \
  do {                                                                                              \
    __typeof__(AT(type, 0)) element = AT(type, table + index * sizeof(type));                       \
    type value = *AT(type, entries + 16 * entry + 8);                                               \
    if (op == SUM) __atomic_fetch_add(element, value, __ATOMIC_RELAXED);                            \
    else if (op == AND) __atomic_fetch_and(element, value, __ATOMIC_RELAXED);                       \
    else if (op == OR) __atomic_fetch_or(element, value, __ATOMIC_RELAXED);                         \
    else if (op == XOR) __atomic_fetch_xor(element, value, __ATOMIC_RELAXED);                       \
    else                                                                                            \
      for (type seen = __atomic_load_n(element, __ATOMIC_RELAXED); op == MIN ? value < seen : value > seen;) \
        if (__atomic_compare_exchange_n(element, &seen, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) break; \
  } while (0)

/* The entries are sorted by index. The thread of an element's first one applies them all, so a sum has the CPU's bits. */
#define UPDATE_REAL(type)                                                                           \
  do {                                                                                              \
    if (entry > 0 && index_of(entries, entry - 1) == index) break;                                  \
    type result = *AT(type, table + index * sizeof(type));                                          \
    for (uint64_t next = entry; next < count && index_of(entries, next) == index; next++) {         \
      type value = *AT(type, entries + 16 * next + 8);                                              \
      if (op == SUM) result += value;                                                               \
      else if (result != result || (op == MIN ? value < result : value > result)) result = value;   \
    }                                                                                               \
    *AT(type, table + index * sizeof(type)) = result;                                               \
  } while (0)

/* Applies the `count` entries at `entries` to the elements at `table`. */
KERNEL void symmap_apply(uint64_t table, uint64_t entries, uint64_t count, uint64_t type, uint64_t op) {
  for (uint64_t entry = (uint64_t)BLOCK * THREADS + THREAD; entry < count; entry += (uint64_t)BLOCKS * THREADS) {
    const uint64_t index = index_of(entries, entry);
    if (type == INT32) UPDATE_INTEGER(int32_t);
    else if (type == INT64) UPDATE_INTEGER(int64_t);
    else if (type == UINT64) UPDATE_INTEGER(uint64_t);
    else if (type == FLOAT) UPDATE_REAL(float);
    else UPDATE_REAL(double);
  }
}
