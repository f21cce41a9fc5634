/* Random halos and their reverses, against a model that asks of each cell which PE owns it. Every PE draws the whole grid from
 * TEST_SEED. With SMALL set, no face is large. */
#include "arrays.h"
#include "dice.h"
#include "either_team.h"

enum { MOST_RANK = 7, MOST_PES = 16, MOST_ARRAYS = 4 };

static uint64_t shared, own;

struct axis {
  int pes, is_periodic;
  /* The ghosts on either side, and how many of those are filled. */
  size_t width, depth;
  /* How many cells of its own each PE along it has. */
  size_t cells[MOST_PES];
};

struct grid {
  int rank, has_corners;
  /* An element is so many ints. */
  size_t ints;
  struct axis axes[MOST_RANK];
};

/* One PE's part of the grid. */
struct part {
  int position[MOST_RANK];
  size_t extents[MOST_RANK], count;
};

static struct grid draw_grid(size_t round) {
  struct grid grid = {.rank = 1 + (int)(round % MOST_RANK), .has_corners = roll(&shared, 3) > 0, .ints = 1 + roll(&shared, 3)};
  const size_t large[] = {30000, 6000, 90}, small[] = {9, 9, 6, 4, 3, 2, 2};
  const int is_large = grid.rank <= 3 && !getenv("SMALL") && roll(&shared, 2);
  for (int d = 0; d < grid.rank; d++) grid.axes[d] = (struct axis){.pes = 1, .is_periodic = roll(&shared, 3) > 0};
  for (int left = pes, factor = 2; left > 1; factor++)
    for (; left % factor == 0; left /= factor) grid.axes[roll(&shared, (size_t)grid.rank)].pes *= factor;
  const int short_axis = (int)roll(&shared, (size_t)grid.rank);
  for (int d = 0; d < grid.rank; d++) {
    struct axis *axis = &grid.axes[d];
    axis->width = roll(&shared, 6) == 0 ? 0 : grid.rank > 4 ? 1 : 1 + roll(&shared, 3);
    if (is_large && grid.rank == 1) axis->width = roll(&shared, large[0]);
    axis->depth = roll(&shared, 4) == 0 ? roll(&shared, axis->width + 1) : axis->width;
    const size_t most = (is_large && d != short_axis ? large : small)[grid.rank - 1];
    for (int p = 0; p < axis->pes; p++) axis->cells[p] = (axis->depth ? axis->depth : 1) + roll(&shared, most);
  }
  return grid;
}

static struct part part_of(const struct grid *grid, int pe) {
  struct part part = {.count = 1};
  for (int d = 0; d < grid->rank; pe /= grid->axes[d++].pes) {
    part.position[d] = pe % grid->axes[d].pes;
    part.extents[d] = grid->axes[d].cells[part.position[d]] + 2 * grid->axes[d].width;
    part.count *= part.extents[d];
  }
  return part;
}

/* The position that is `step` further along, or -1. */
static int shifted(const struct axis *axis, int position, int step) {
  const int moved = position + step;
  return axis->is_periodic ? (moved + axis->pes) % axis->pes : moved < axis->pes ? moved : -1;
}

/* If the halo fills the `cell` of `part`, gives the PE that owns it, and sets `*source` to its index there. Else gives -1. */
static int owner_of(const struct grid *grid, const struct part *part, size_t cell, size_t *source) {
  int owner = 0, pe_stride = 1, steps = 0;
  size_t stride = 1;
  *source = 0;
  for (int d = 0; d < grid->rank; cell /= part->extents[d++]) {
    const struct axis *axis = &grid->axes[d];
    const size_t index = cell % part->extents[d], cells = axis->cells[part->position[d]];
    const int step = index < axis->width ? -1 : index >= axis->width + cells, position = shifted(axis, part->position[d], step);
    if (position < 0 || index < axis->width - axis->depth || index >= axis->width + cells + axis->depth) return -1;
    *source += stride * (step < 0 ? index + axis->cells[position] : step > 0 ? index - cells : index);
    stride *= axis->cells[position] + 2 * axis->width;
    owner += pe_stride * position, pe_stride *= axis->pes, steps += step != 0;
  }
  return steps == 1 || (steps > 1 && grid->has_corners) ? owner : -1;
}

static symmap_exchange *halo_of(const struct grid *grid, const struct part *part) {
  size_t widths[MOST_RANK], depths[MOST_RANK];
  int neighbours[2 * MOST_RANK];
  for (int d = 0, pe_stride = 1; d < grid->rank; pe_stride *= grid->axes[d++].pes) {
    widths[d] = grid->axes[d].width, depths[d] = grid->axes[d].depth;
    for (int way = 0; way < 2; way++) {
      const int position = shifted(&grid->axes[d], part->position[d], 2 * way - 1);
      neighbours[2 * d + way] = position < 0 ? MPI_PROC_NULL : me + pe_stride * (position - part->position[d]);
    }
  }
  return symmap_halo_create_partial(team, grid->ints * sizeof(uint32_t), grid->rank, part->extents, widths, depths, neighbours,
                                    grid->has_corners);
}

static uint32_t value_of(int pe, size_t index, size_t turn) {
  return (uint32_t)(((index + 1) * 0x9e3779b97f4a7c15u + (size_t)pe * 77 + turn * 131) * 0xd6e8feb86659fd93u >> 32);
}

/* A ghost, and the cell that it is a copy of. One of the two is this PE's. */
struct copy {
  int pe;
  size_t theirs, ours;
};

struct copies {
  size_t count;
  struct copy *all;
};

static void append(struct copies *copies, struct copy copy) {
  if (copies->count % 4096 == 0) copies->all = realloc(copies->all, (copies->count + 4096) * sizeof copy);
  copies->all[copies->count++] = copy;
}

static void run_step(symmap_exchange *x, const struct grid *grid, size_t cells, struct copies received, int sums, size_t turn) {
  const size_t count = roll(&shared, MOST_ARRAYS + 1), ints = cells * grid->ints;
  struct array arrays[MOST_ARRAYS];
  void *names[MOST_ARRAYS];
  /* All PEs make a symmetric array or none, but the others may differ. */
  const size_t kind = roll(&shared, 4);
  for (size_t a = 0; a < count; a++) {
    arrays[a] = make(kind < 3 ? kind : ASYMMETRIC_MAP + roll(&own, 5), ints * sizeof(uint32_t));
    for (size_t i = 0; i < ints; i++) ((uint32_t *)arrays[a].host)[i] = value_of(me, i, turn + a);
    publish(arrays[a]), names[a] = arrays[a].name;
  }
  if (roll(&own, 8) == 0) usleep(300);
  OK(symmap_exchange_start_on(x, count, names) || symmap_exchange_wait(x));
  uint32_t *expected = malloc(ints * sizeof *expected);
  for (size_t a = 0; a < count; a++) {
    for (size_t i = 0; i < ints; i++) expected[i] = value_of(me, i, turn + a);
    for (const struct copy *copy = received.all; copy < received.all + received.count; copy++) {
      for (size_t i = 0; i < grid->ints; i++) {
        uint32_t *ours = &expected[copy->ours * grid->ints + i];
        *ours = (sums ? *ours : 0) + value_of(copy->pe, copy->theirs * grid->ints + i, turn + a);
      }
    }
    CHECK(memcmp(fetch(arrays[a]), expected, arrays[a].bytes) == 0);
    discard(arrays[a]);
  }
  free(expected);
}

int main(void) {
  start_team();
  shared = number_in("TEST_SEED"), own = shared + 1 + (uint64_t)me;
  CHECK(pes <= MOST_PES);
  for (size_t round = 0, turn = 0; round < number_in("TEST_STEPS"); round++) {
    const struct grid grid = draw_grid(round);
    const struct part mine = part_of(&grid, me);
    struct copies ghosts = {0}, owned = {0};
    for (int pe = 0; pe < pes; pe++) {
      const struct part part = part_of(&grid, pe);
      for (size_t cell = 0, source; cell < part.count; cell++) {
        const int owner = owner_of(&grid, &part, cell, &source);
        if (pe == me && owner >= 0) append(&ghosts, (struct copy){owner, source, cell});
        if (owner == me) append(&owned, (struct copy){pe, cell, source});
      }
    }
    symmap_exchange *halo = halo_of(&grid, &mine), *reverse = symmap_exchange_reverse(halo, SYMMAP_TYPE_INT32, SYMMAP_OP_SUM);
    for (size_t steps = 2 + roll(&shared, 3); steps > 0; steps--) {
      run_step(halo, &grid, mine.count, ghosts, 0, turn += MOST_ARRAYS);
      run_step(reverse, &grid, mine.count, owned, 1, turn += MOST_ARRAYS);
    }
    OK(symmap_exchange_free(halo) || symmap_exchange_free(reverse));
    free(ghosts.all), free(owned.all);
  }
  end_team();
}
