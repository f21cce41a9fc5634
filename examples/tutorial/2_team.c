/* The program of 1_mpi.c, with its halo and its sum on a team of symmap's. docs/tutorial.md explains the changes. */
#include <stdio.h>
#include <stdlib.h>
#include <symmap_mpi.h>

enum { N = 60, STEPS = 200 };
/* This rank has nx by ny cells, from (x_offset, y_offset) on. Its arrays have one ghost cell more on every side. */
static int nx, ny, x_offset, y_offset;
/* The ranks to the left, to the right, below and above. */
static int neighbours[4];
static MPI_Comm grid;
static symmap_team *team;
static symmap_exchange *halo;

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
  symmap_exchange_start_on(halo, 1, (void *[]){u});
  symmap_exchange_wait(halo);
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
  symmap_team_allreduce(team, &heat, &heat, 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
  return heat;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  split_plate();
  team = symmap_team_from_comm(grid);
  const size_t extents[] = {nx + 2, ny + 2}, widths[] = {1, 1};
  halo = symmap_halo_create(team, sizeof(double), 2, extents, widths, neighbours, 0);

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
  symmap_exchange_free(halo);
  symmap_team_free(team);
  free(u);
  free(v);
  MPI_Finalize();
}
