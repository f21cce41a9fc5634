/* Heat spreads through a cube with cold walls. Each PE has a brick of it, with a layer of ghost cells, and bricks need not
 * be equally large. The time is that of one step.
 *
 * --size: the cube's side. --steps: the time steps. --watch: shows where the heat is as it spreads. */
#include <math.h>

#include "example.h"

enum { FACES = 6 };

/* Faces 0 and 1 are the lower and the upper one along x, and so on. So `f ^ 1` is the one opposite `f`. At a wall, the neighbour is
 * MPI_PROC_NULL, which is negative. */
static int neighbours[FACES];

/* The cube's side, and this PE's brick: where it starts, its size, and its strides. `volume` counts the ghosts too. */
static long n, first[3], size[3], row, plane, volume;
/* The field has two halves, which take turns. */
static double *field, *serial;

static double *field_at(long t) { return field + t % 2 * volume; }

static double stencil(const double *u, long row, long plane) {
  return 0.25 * u[0] + 0.125 * (u[-1] + u[1] + u[-row] + u[row] + u[-plane] + u[plane]);
}

static void relax(double *next, const double *u) {
  long nx = size[0], ny = size[1], nz = size[2];
#pragma omp target teams distribute parallel for collapse(2)
  for (long z = 1; z <= nz; z++)
    for (long y = 1; y <= ny; y++)
      for (long i = z * plane + y * row + 1; i <= z * plane + y * row + nx; i++) next[i] = stencil(u + i, row, plane);
}

/* ---- With symmap ---- */

static symmap_exchange *halo;

static void prepare_symmap(void) {
  const size_t extents[] = {size[0] + 2, size[1] + 2, size[2] + 2}, widths[] = {1, 1, 1};
  halo = symmap_halo_create(symmap_team_world(), sizeof *field, 3, extents, widths, neighbours, 0);
}

static void exchange_with_symmap(double *u) {
  symmap_exchange_start_on(halo, 1, (void *[]){u});
  symmap_exchange_wait(halo);
}

/* ---- With MPI. The two boxes are mapped, and have a slot for each face. ---- */

static struct face {
  int peer;
  long edge, ghosts, cells;
  size_t counts[2];
  ptrdiff_t strides[2];
} all_faces[FACES], *faces = all_faces;

static double *outbox, *inbox;
static long slot, most_rows;
static MPI_Request requests[2 * FACES];

static void prepare_mpi(void) {
#pragma omp target data use_device_ptr(outbox, inbox)
  for (int f = 0; f < FACES; f++) {
    MPI_Recv_init(inbox + f * slot, faces[f].cells, MPI_DOUBLE, faces[f].peer, f ^ 1, MPI_COMM_WORLD, &requests[f]);
    MPI_Send_init(outbox + f * slot, faces[f].cells, MPI_DOUBLE, faces[f].peer, f, MPI_COMM_WORLD, &requests[FACES + f]);
  }
}

static void copy_faces(double *u, double *box, int packs) {
#pragma omp target teams distribute parallel for collapse(2)
  for (int f = 0; f < FACES; f++) {
    for (long j = 0; j < most_rows; j++) {
      if (faces[f].peer < 0 || j >= (long)faces[f].counts[1]) continue;
      long count = faces[f].counts[0], stride = faces[f].strides[0];
      double *cells = u + (packs ? faces[f].edge : faces[f].ghosts) + j * faces[f].strides[1];
      double *packed = box + f * slot + j * count;
      if (packs) for (long i = 0; i < count; i++) packed[i] = cells[i * stride];
      else for (long i = 0; i < count; i++) cells[i * stride] = packed[i];
    }
  }
}

static void exchange_with_mpi(double *u) {
  copy_faces(u, outbox, 1);
  MPI_Startall(2 * FACES, requests);
  MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
  copy_faces(u, inbox, 0);
}

/* ---- With OpenSHMEM, on device addresses or staged through the host ---- */

static double *device_outbox, *device_inbox;
static uint64_t step, *flags;

static void exchange_with_openshmem(double *u, int is_staged) {
  /* A put doesn't wait for its receiver, which may be a step behind. So two inboxes take turns. */
  long turn = ++step % 2 * FACES * slot;
  double *from = is_staged ? outbox : device_outbox, *to = (is_staged ? inbox : device_inbox) + turn;
  copy_faces(u, outbox, 1);
  for (int f = 0; f < FACES; f++) {
    if (faces[f].peer < 0) continue;
#pragma omp target update if (is_staged) from(outbox[f * slot : faces[f].cells])
    shmem_putmem(to + (f ^ 1) * slot, from + f * slot, faces[f].cells * sizeof *u, faces[f].peer);
  }
  shmem_fence();
  for (int f = 0; f < FACES; f++)
    if (faces[f].peer >= 0) shmem_uint64_p(&flags[f ^ 1], step, faces[f].peer);
  for (int f = 0; f < FACES; f++) {
    if (faces[f].peer < 0) continue;
    shmem_uint64_wait_until(&flags[f], SHMEM_CMP_GE, step);
#pragma omp target update if (is_staged) to(inbox[turn + f * slot : faces[f].cells])
  }
  copy_faces(u, inbox + turn, 0);
}

/* ---- The solver ---- */

static long index_of(long x, long y, long z) { return (z + 1) * plane + (y + 1) * row + x + 1; }

static void show(long t) {
  double heat = 0, heats[pes], total = 0, *u = field_at(t);
  long nx = size[0], ny = size[1], nz = size[2];
#pragma omp target teams distribute parallel for collapse(3) reduction(+ : heat)
  for (long z = 1; z <= nz; z++)
    for (long y = 1; y <= ny; y++)
      for (long x = 1; x <= nx; x++) heat += u[z * plane + y * row + x];
  symmap_allgather(heats, &heat, sizeof heat);
  if (me != 0) return;
  for (int pe = 0; pe < pes; pe++) total += heats[pe];
  printf("step %5ld of %ld, share of the heat:", t, options.steps);
  for (int pe = 0; pe < pes; pe++) printf("  PE %d %5.1f%%", pe, 100 * heats[pe] / total);
  printf("\n"), fflush(stdout);
}

static void run(enum way way) {
  for (long t = 0; t < options.steps; t++) {
    if (options.watch && t % ((options.steps + 9) / 10) == 0) show(t);
    if (way == SYMMAP) exchange_with_symmap(field_at(t));
    else if (way == MPI) exchange_with_mpi(field_at(t));
    else exchange_with_openshmem(field_at(t), way == STAGED);
    relax(field_at(t + 1), field_at(t));
  }
  if (options.watch) show(options.steps);
}

/* A hot layer near the bottom, and a little noise everywhere, so that any misplaced value shows. */
static double initial(long x, long y, long z) { return (z * 8 / n == 1 ? 100 : 0) + noise(0, (z * n + y) * n + x) % 1000 * 1e-3; }

static long serial_index(long x, long y, long z) { return ((z + 1) * (n + 2) + y + 1) * (n + 2) + x + 1; }

static double *solve_serially(void) {
  long cells = (n + 2) * (n + 2) * (n + 2);
  double *u = host_memory(cells, sizeof *u, 0), *next = host_memory(cells, sizeof *u, 0);
  for (long i = 0; i < n * n * n; i++) u[serial_index(i % n, i / n % n, i / n / n)] = initial(i % n, i / n % n, i / n / n);
  for (long t = 0; t < options.steps; t++) {
    for (long line = 0; line < n * n; line++)
      for (long i = serial_index(0, line % n, line / n), end = i + n; i < end; i++) next[i] = stencil(u + i, n + 2, (n + 2) * (n + 2));
    double *old = u;
    u = next, next = old;
  }
  free(next);
  return u;
}

#define EACH_CELL                     \
  for (long z = 0; z < size[2]; z++)  \
    for (long y = 0; y < size[1]; y++) \
      for (long x = 0; x < size[0]; x++)

static void reset(void) {
  memset(field, 0, 2 * volume * sizeof *field);
  EACH_CELL field[index_of(x, y, z)] = initial(first[0] + x, first[1] + y, first[2] + z);
#pragma omp target update to(field[0 : 2 * volume])
}

static long count_wrong(void) {
  if (options.watch && me == 0) printf("comparing every cell with a serial run\n"), fflush(stdout);
  if (!serial) serial = solve_serially();
  double *u = field_at(options.steps);
#pragma omp target update from(u[0 : volume])
  long wrong = 0;
  EACH_CELL wrong += !(fabs(u[index_of(x, y, z)] - serial[serial_index(first[0] + x, first[1] + y, first[2] + z)]) < 1e-10);
  return wrong;
}

/* Splits the cube, along z the most. */
static void find_brick(void) {
  int most_first[3] = {0};
  MPI_Dims_create(pes, 3, most_first);
  if (n < most_first[0]) finish(2, "each PE needs a cell. Raise --size, or use fewer PEs.");
  int parts[3] = {most_first[2], most_first[1], most_first[0]}, apart[3] = {1, parts[0], parts[0] * parts[1]}, place[3];
  for (int axis = 0; axis < 3; axis++) {
    place[axis] = me / apart[axis] % parts[axis];
    first[axis] = n * place[axis] / parts[axis], size[axis] = n * (place[axis] + 1) / parts[axis] - first[axis];
  }
  row = size[0] + 2, plane = row * (size[1] + 2), volume = plane * (size[2] + 2);
  most_rows = (n + parts[1] - 1) / parts[1], slot = most_rows * ((n + parts[0] - 1) / parts[0]);

  long strides[3] = {1, row, plane};
  for (int f = 0; f < FACES; f++) {
    int axis = f / 2, way = f % 2 ? 1 : -1, fast = axis == 0, slow = axis == 2 ? 1 : 2;
    int has_peer = place[axis] + way >= 0 && place[axis] + way < parts[axis];
    long edge = index_of(0, 0, 0) + f % 2 * (size[axis] - 1) * strides[axis];
    neighbours[f] = has_peer ? me + way * apart[axis] : MPI_PROC_NULL;
    faces[f] = (struct face){neighbours[f], edge, edge + way * strides[axis], size[fast] * size[slow],
                             {size[fast], size[slow]}, {strides[fast], strides[slow]}};
  }
  if (options.watch) printf("PE %d has %ld x %ld x %ld cells\n", me, size[0], size[1], size[2]), fflush(stdout);
}

int main(int argc, char **argv) {
  start(argc, argv, "heat", 127, 4096, 40);
  n = options.size;
  find_brick();
  field = host_memory(2 * volume, sizeof *field, 0), flags = host_memory(FACES, sizeof *flags, 1);
  outbox = host_memory(FACES * slot, sizeof *outbox, 0), inbox = host_memory(2 * FACES * slot, sizeof *inbox, 1);
  char label[64];
  snprintf(label, sizeof label, "%ld x %ld x %ld", n, n, n);

#pragma omp target data map(alloc : field[0 : 2 * volume], outbox[0 : FACES * slot], inbox[0 : 2 * FACES * slot]) \
    map(to : faces[0 : FACES])
  {
    device_outbox = on_device(outbox), device_inbox = on_device(inbox);
    prepare_symmap();
    prepare_mpi();
    race(label, options.steps, reset, run, count_wrong);
    symmap_exchange_free(halo);
    for (int i = 0; i < 2 * FACES; i++) MPI_Request_free(&requests[i]);
  }
  finish(0, NULL);
}
