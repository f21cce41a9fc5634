/* Exchanges and collectives where the hook sees no map, beside MPI with a fused packing kernel of its own, on two PEs.
 *
 * Both sides go through the host. With SYMMAP_GPU_MPI=force, both hand MPI the device's addresses. Before each operation a kernel writes
 * what is sent, and after it one checks what has come. Only the operation is timed. BENCH_PLACE names the runtime. */
#include <omp.h>
#include <symmap_mpi.h>

#include "measure.h"

static symmap_team *team;
static int me, peer, is_on_device;
static long step;

static void line_up(void) { MPI_Barrier(MPI_COMM_WORLD); }

static void demand_none(long wrong) {
  if (wrong) fprintf(stderr, "any_compiler: %ld wrong values\n", wrong), MPI_Abort(MPI_COMM_WORLD, 1);
}

/* What MPI is given for a mapped array. */
static double *for_mpi(double *host) { return is_on_device ? omp_get_mapped_ptr(host, omp_get_default_device()) : host; }

static double *mapped(long count) {
  double *array = calloc((size_t)count, sizeof *array);
#pragma omp target enter data map(to : array[0 : count])
  return array;
}

static void report_both(const char *what, struct way *ways) {
  char line[128];
  snprintf(line, sizeof line, "%s, %s, %s: MPI over ours", what, getenv("BENCH_PLACE"), is_on_device ? "on the device" : "through the host");
  if (me == 0) report_gain(line, ways[0].seconds, ways[1].seconds, 0.9);
}

/* ---- The heat solver's halo: on two PEs, one face of a brick, which is half of a cube ---- */

static long side, row, plane, edge, ghosts;
static double *field, *outbox, *inbox;
static symmap_exchange *halo;
static MPI_Request requests[2];

static void copy_face(double *u, double *box, int packs) {
  const long n = side, stride = row;
#pragma omp target teams distribute parallel for
  for (long y = 0; y < n; y++) {
    if (packs) for (long x = 0; x < n; x++) box[y * n + x] = u[y * stride + x];
    else for (long x = 0; x < n; x++) u[y * stride + x] = box[y * n + x];
  }
}

static void halo_by_mpi(void) {
  copy_face(field + edge, outbox, 1);
  if (!is_on_device) {
#pragma omp target update from(outbox[0 : side * side])
  }
  MPI_Startall(2, requests);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  if (!is_on_device) {
#pragma omp target update to(inbox[0 : side * side])
  }
  copy_face(field + ghosts, inbox, 0);
}

static void halo_by_symmap(void) {
  symmap_exchange_start_on(halo, 1, (void *[]){field});
  symmap_exchange_wait(halo);
}

/* Runs `operation` so many times on `rows` of `length` numbers, `stride` apart. The result must be `factor` times what was written. */
static double timed(void operation(void), long count, double *sent, const double *received, long rows, long length, long stride, double factor) {
  double seconds = 0;
  for (long i = 0; i < count; i++) {
    const double value = (double)++step;
    long wrong = 0;
#pragma omp target teams distribute parallel for
    for (long y = 0; y < rows; y++)
      for (long x = 0; x < length; x++) sent[y * stride + x] = value + (double)(x + y);
    line_up();
    const double start = now();
    operation();
    seconds += now() - start;
#pragma omp target teams distribute parallel for reduction(+ : wrong) map(tofrom : wrong)
    for (long y = 0; y < rows; y++)
      for (long x = 0; x < length; x++) wrong += received[y * stride + x] != factor * (value + (double)(x + y));
    demand_none(wrong);
  }
  return seconds;
}

static double our_halos(long count) { return timed(halo_by_symmap, count, field + edge, field + ghosts, side, side, row, 1); }
static double mpi_s_halos(long count) { return timed(halo_by_mpi, count, field + edge, field + ghosts, side, side, row, 1); }

static void race_halos(long cube_side, const char *what) {
  const long depth = cube_side / 2;
  side = cube_side, row = side + 2, plane = row * row;
  edge = (me ? 1 : depth) * plane + row + 1, ghosts = edge + (me ? -plane : plane);
  field = mapped(plane * (depth + 2)), outbox = mapped(side * side), inbox = mapped(side * side);
  const size_t extents[] = {(size_t)row, (size_t)row, (size_t)depth + 2};
  halo = symmap_halo_create(team, sizeof *field, 3, extents, (size_t[]){1, 1, 1}, (int[]){-1, -1, -1, -1, me ? peer : -1, me ? -1 : peer}, 0);
  MPI_Recv_init(for_mpi(inbox), (int)(side * side), MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Send_init(for_mpi(outbox), (int)(side * side), MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &requests[1]);
  struct way ways[] = {{.timed = our_halos}, {.timed = mpi_s_halos}};
  race(ways, 2, 50, line_up);
  report_both(what, ways);
  symmap_exchange_free(halo), MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

/* ---- An allreduce ---- */

static long numbers;
static double *terms, *sums, *terms_for_mpi, *sums_for_mpi;

static void sum_by_mpi(void) {
  if (!is_on_device) {
#pragma omp target update from(terms[0 : numbers])
  }
  MPI_Allreduce(terms_for_mpi, sums_for_mpi, (int)numbers, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (!is_on_device) {
#pragma omp target update to(sums[0 : numbers])
  }
}

/* symmap is given the addresses that MPI is. */
static void sum_by_symmap(void) {
  symmap_team_allreduce(team, sums_for_mpi, terms_for_mpi, (size_t)numbers, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
}

static double our_sums(long count) { return timed(sum_by_symmap, count, terms, sums, 1, numbers, 0, 2); }
static double mpi_s_sums(long count) { return timed(sum_by_mpi, count, terms, sums, 1, numbers, 0, 2); }

static void race_sums(long count, long repeats, const char *what) {
  /* A part of a larger array is no scalar, and has only its device copy read. */
  numbers = count, terms = mapped(count + 1024), sums = mapped(count + 1024);
  terms_for_mpi = for_mpi(terms), sums_for_mpi = for_mpi(sums);
  struct way ways[] = {{.timed = our_sums}, {.timed = mpi_s_sums}};
  race(ways, 2, repeats, line_up);
  report_both(what, ways);
}

int main(void) {
  MPI_Init(NULL, NULL);
  team = symmap_team_from_comm(MPI_COMM_WORLD);
  me = symmap_team_my_pe(team), peer = 1 - me, is_on_device = getenv("SYMMAP_GPU_MPI") != NULL;
  race_halos(16, "Halo of 16^3");
  race_halos(128, "Halo of 128^3");
  race_sums(1, 50, "Allreduce of 8 B");
  race_sums(1 << 17, 5, "Allreduce of 1 MiB");
  symmap_team_free(team);
  MPI_Finalize();
}
