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

/* In the order of operator.rs. */
enum type { INT32, INT64, UINT64, FLOAT, DOUBLE };
enum op { SUM, MIN, MAX, AND, OR, XOR, REPLACE };

/* ---- Packing ---- */

/* A block copies so many units of one move at a time. gpu_table.rs has the same number. */
enum { TILE = 1024 };

/* What a table starts with. Its moves or its terms follow. gpu_table.rs lays all three out. */
struct header {
  /* Whether it packs the pieces. Otherwise it applies `op` to them. */
  uint64_t packs, type, op;
  /* For moves, how many tiles one array has. For terms, the bytes of each. */
  uint64_t tiles, unit;
};

/* A launch has a list. For each array, that holds the address from which the table's offsets count, and then for each piece the
 * address of its packed data. A piece whose address is 0 is left out. */
static uint64_t list_word(uint64_t list, uint64_t pieces, uint64_t array, uint64_t word) {
  return *AT(uint64_t, list + 8 * (array * (pieces + 1) + word));
}

/* A piece, as rows of equal length. */
struct move {
  /* How many tiles the moves before this one have. */
  uint64_t first_tile;
  uint64_t origin;
  /* The bytes of one load or store, and how many of those the piece has, and each row. */
  uint64_t unit, units, row_units;
  /* At `starts` are a count and a stride for each dimension or, with a rank of 0, each row's distance from the origin. */
  uint64_t rank, starts;
};

/* One unit that is received, and where it is in the packed data of its piece. */
struct term {
  uint64_t target, piece, offset;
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

/* As in operator.rs, a NaN loses, and of two equal numbers the first stays. */
#define COMBINE(type, sum)                                                                           \
  do {                                                                                               \
    const type old = *AT(type, first), value = *AT(type, second);                                    \
    const int takes_value = __builtin_isnan((double)old) || (op == MIN ? value < old : value > old); \
    *AT(type, to) = op == SUM ? sum : takes_value ? value : old;                                     \
  } while (0)

/* Writes at `to` the result of `op` on the numbers at `first` and `second`. */
static void combine_number(uint64_t to, uint64_t first, uint64_t second, uint64_t type, uint64_t op) {
  if (op >= AND) {
    for (uint64_t at = 0; at < (type == INT32 ? 4 : 8); at += 4) {
      const uint32_t old = *AT(uint32_t, first + at), value = *AT(uint32_t, second + at);
      *AT(uint32_t, to + at) = op == AND ? old & value : op == OR ? old | value : old ^ value;
    }
  } else if (type == INT32) COMBINE(int32_t, (int32_t)((uint32_t)old + (uint32_t)value));
  else if (type == INT64) COMBINE(int64_t, (int64_t)((uint64_t)old + (uint64_t)value));
  else if (type == UINT64) COMBINE(uint64_t, old + value);
  else if (type == FLOAT) COMBINE(float, old + value);
  else COMBINE(double, old + value);
}

/* Applies the table's operator to one unit of `bytes`. An array may be less aligned than its table's units, so a copy too may take
 * several steps. */
static void apply_unit(uint64_t to, uint64_t from, uint64_t bytes, const struct header *header) {
  const uint64_t bits = to | from | bytes, number_bytes = header->type == INT32 || header->type == FLOAT ? 4 : 8;
  const uint64_t step = header->op == REPLACE ? bits & -bits : number_bytes;
  for (uint64_t at = 0; at < bytes; at += step) {
    if (header->op == REPLACE) copy_unit(to + at, from + at, step);
    else combine_number(to + at, to + at, from + at, header->type, header->op);
  }
}

/* Packs or unpacks the pieces of the `count` moves in `table`, in each array. No two received pieces overlap. */
KERNEL void symmap_move(uint64_t table, uint64_t count, uint64_t list, uint64_t n_arrays, uint64_t pieces) {
  const struct header header = *AT(struct header, table);
  const uint64_t moves = table + sizeof header;
  for (uint64_t work = BLOCK; work < header.tiles * n_arrays; work += BLOCKS) {
    const uint64_t array = work / header.tiles;
    uint64_t tile = work % header.tiles, low = 0, high = count;
    while (high - low > 1) {
      uint64_t middle = (low + high) / 2;
      if (*AT(uint64_t, moves + middle * sizeof(struct move)) <= tile) low = middle;
      else high = middle;
    }
    const uint64_t base = list_word(list, pieces, array, 0), packed = list_word(list, pieces, array, 1 + low);
    if (!packed) continue;
    const struct move move = *AT(struct move, moves + low * sizeof move);
    const uint64_t first = (tile - move.first_tile) * TILE;
    for (uint64_t unit = first + THREAD; unit < first + TILE && unit < move.units; unit += THREADS) {
      uint64_t row = unit / move.row_units, in_packed = packed + unit * move.unit;
      uint64_t in_piece = base + move.origin + start_of(&move, row) + (unit - row * move.row_units) * move.unit;
      apply_unit(header.packs ? in_packed : in_piece, header.packs ? in_piece : in_packed, move.unit, &header);
    }
  }
}

/* Unpacks pieces that overlap, by the `count` terms in `table`, in each array. The terms are sorted by their targets. The thread of
 * a target's first one applies them all, in their order, so a sum has the CPU's bits. */
KERNEL void symmap_combine(uint64_t table, uint64_t count, uint64_t list, uint64_t n_arrays, uint64_t pieces) {
  const struct header header = *AT(struct header, table);
  const uint64_t terms = table + sizeof header;
  for (uint64_t work = (uint64_t)BLOCK * THREADS + THREAD; work < count * n_arrays; work += (uint64_t)BLOCKS * THREADS) {
    const uint64_t first = work % count, target = *AT(uint64_t, terms + first * sizeof(struct term));
    if (first > 0 && *AT(uint64_t, terms + (first - 1) * sizeof(struct term)) == target) continue;
    const uint64_t array = work / count, base = list_word(list, pieces, array, 0);
    for (uint64_t next = first; next < count; next++) {
      const struct term term = *AT(struct term, terms + next * sizeof term);
      if (term.target != target) break;
      apply_unit(base + target, list_word(list, pieces, array, 1 + term.piece) + term.offset, header.unit, &header);
    }
  }
}

/* ---- Reductions ---- */

/* Combines two vectors of `count` numbers. The result may take the place of either. `operation` has the type in its upper half. */
KERNEL void symmap_reduce(uint64_t result, uint64_t lower, uint64_t upper, uint64_t count, uint64_t operation) {
  const uint64_t type = operation >> 32, op = (uint32_t)operation, bytes = type == INT32 || type == FLOAT ? 4 : 8;
  for (uint64_t number = (uint64_t)BLOCK * THREADS + THREAD; number < count; number += (uint64_t)BLOCKS * THREADS)
    combine_number(result + number * bytes, lower + number * bytes, upper + number * bytes, type, op);
}

/* ---- Updates ---- */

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
