/* Heat spreads over a square plate that is split among the ranks. This version uses MPI alone, and docs/tutorial.md
 * ports it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 60, STEPS = 200 };
/* This rank has nx by ny cells, from (x_offset, y_offset) on. Its arrays have one ghost cell more on every side. */
static int nx, ny, x_offset, y_offset;
/* The ranks to the left, to the right, below and above. */
static int neighbours[4];
static MPI_Comm grid;

static void split_plate(void) {
  int ranks, rank, dims[2] = {0, 0}, periods[2] = {0, 0}, place[2];
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, dims);
  MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periods, 0, &grid);
  MPI_Comm_rank(grid, &rank);
  MPI_Cart_coords(grid, rank, 2, place);
  MPI_Cart_shift(grid, 0, 1, &neighbours[0], &neighbours[1]);
  MPI_Cart_shift(grid, 1, 1, &neighbours[2], &neighbours[3]);
  x_offset = N * place[0] / dims[0];
  y_offset = N * place[1] / dims[1];
  nx = N * (place[0] + 1) / dims[0] - x_offset;
  ny = N * (place[1] + 1) / dims[1] - y_offset;
}

static void exchange(double *u) {
  const int pitch = nx + 2, counts[] = {ny, ny, nx, nx}, strides[] = {pitch, pitch, 1, 1};
  const int edges[] = {pitch + 1, pitch + nx, pitch + 1, ny * pitch + 1};
  const int ghosts[] = {pitch, pitch + nx + 1, 1, (ny + 1) * pitch + 1};
  double out[N], in[N];
  for (int side = 0; side < 4; side++) {
    const int opposite = side ^ 1, count = counts[side], stride = strides[side];
    const int edge = edges[side], ghost = ghosts[opposite];
#pragma omp target teams distribute parallel for map(from : out[0 : count])
    for (int i = 0; i < count; i++) out[i] = u[edge + i * stride];
    MPI_Sendrecv(out, count, MPI_DOUBLE, neighbours[side], 0, in, count, MPI_DOUBLE, neighbours[opposite], 0, grid,
                 MPI_STATUS_IGNORE);
    if (neighbours[opposite] == MPI_PROC_NULL) continue;
#pragma omp target teams distribute parallel for map(to : in[0 : count])
    for (int i = 0; i < count; i++) u[ghost + i * stride] = in[i];
  }
}

/* Each cell of `next` becomes the mean of its four neighbours in `u`. */
static void advance(double *next, double *u) {
  const int pitch = nx + 2, columns = nx, rows = ny;
  exchange(u);
#pragma omp target teams distribute parallel for collapse(2)
  for (int y = 1; y <= rows; y++) {
    for (int x = 1; x <= columns; x++) {
      const int i = y * pitch + x;
      next[i] = (u[i - 1] + u[i + 1] + u[i - pitch] + u[i + pitch]) / 4;
    }
  }
}

static double total_heat(double *u) {
  const int pitch = nx + 2, columns = nx, rows = ny;
  double heat = 0;
#pragma omp target teams distribute parallel for collapse(2) reduction(+ : heat)
  for (int y = 1; y <= rows; y++)
    for (int x = 1; x <= columns; x++) heat += u[y * pitch + x];
  MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, grid);
  return heat;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  split_plate();

  const int cells = (nx + 2) * (ny + 2);
  double *u = calloc(cells, sizeof *u), *v = calloc(cells, sizeof *v), heat;
  for (int y = 1; y <= ny; y++)
    for (int x = 1; x <= nx; x++) u[y * (nx + 2) + x] = (x_offset + x) * (y_offset + y) % 17;

#pragma omp target data map(to : u[0 : cells], v[0 : cells])
  {
    for (int step = 0; step < STEPS; step += 2) {
      advance(v, u);
      advance(u, v);
    }
    heat = total_heat(u);
  }

  int rank;
  MPI_Comm_rank(grid, &rank);
  if (rank == 0) printf("total heat: %.4f\n", heat);
  free(u);
  free(v);
  MPI_Finalize();
}
