/* Conjugate gradients on an unstructured mesh: a square of triangles whose diagonals are drawn at random, split between the
 * PEs along wavy lines. The matrix is the mesh's Laplacian plus the identity. The time is that of one solve.
 *
 * The ways are MPI, symmap, and MPI staged through the host.
 *
 * --size: the vertices along a side. --steps: the solves. */
#include <math.h>

#include "example.h"

enum { MOST_EDGES = 8, MOST_ITERATIONS = 300 };

/* This PE's vertices come first in a vector. The ghosts follow, in the order of their owners. */
static long n, own, ghosts, *vertices;
/* The edges of vertex `i` lead to columns[starts[i]] and on. */
static long *starts, *columns;
/* The vertices that PE `q` needs are listed[sent[q]] and on. Its own lie from own + received[q] on. */
static int64_t *listed;
static long *sent, *received;
static double *x, *r, *p, *product;

/* ---- With symmap ---- */

static symmap_exchange *halo;

static void prepare_symmap(void) {
  halo = symmap_exchange_create();
  for (int q = 0; q < pes; q++) {
    symmap_exchange_add_indexed(halo, SYMMAP_SEND, q, 0, p, sizeof *p, listed + sent[q], sent[q + 1] - sent[q]);
    symmap_exchange_add(halo, SYMMAP_RECEIVE, q, 0, p + own + received[q], (received[q + 1] - received[q]) * sizeof *p);
  }
  symmap_exchange_commit(halo);
}

static void exchange_with_symmap(void) {
  symmap_exchange_start(halo);
  symmap_exchange_wait(halo);
}

/* ---- With MPI ---- */

static double *outbox;
static MPI_Request *requests, *staged_requests;
static int n_requests;

static MPI_Request *prepare_mpi(double *p, double *outbox) {
  MPI_Request *all = malloc(2 * pes * sizeof *all), *next = all;
  for (int q = 0; q < pes; q++) {
    if (sent[q + 1] == sent[q]) continue;
    MPI_Recv_init(p + own + received[q], received[q + 1] - received[q], MPI_DOUBLE, q, 0, MPI_COMM_WORLD, next++);
    MPI_Send_init(outbox + sent[q], sent[q + 1] - sent[q], MPI_DOUBLE, q, 0, MPI_COMM_WORLD, next++);
  }
  n_requests = next - all;
  return all;
}

static void pack(long count) {
#pragma omp target teams distribute parallel for
  for (long i = 0; i < count; i++) outbox[i] = p[listed[i]];
}

static void exchange_with_mpi(void) {
  pack(sent[pes]);
  MPI_Startall(n_requests, requests);
  MPI_Waitall(n_requests, requests, MPI_STATUSES_IGNORE);
}

static void exchange_staged(void) {
  pack(sent[pes]);
#pragma omp target update from(outbox[0 : sent[pes]])
  MPI_Startall(n_requests, staged_requests);
  MPI_Waitall(n_requests, staged_requests, MPI_STATUSES_IGNORE);
#pragma omp target update to(p[own : ghosts])
}

/* ---- The solver ---- */

static double sum(enum way way, double part) {
  if (way == SYMMAP) symmap_allreduce(&part, &part, 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
  else MPI_Allreduce(MPI_IN_PLACE, &part, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return part;
}

static double *right_side;

static void solve(enum way way) {
  double squares = 0;
#pragma omp target teams distribute parallel for reduction(+ : squares)
  for (long i = 0; i < own; i++) x[i] = 0, p[i] = r[i] = right_side[i], squares += r[i] * r[i];
  squares = sum(way, squares);

  for (int iteration = 0; iteration < MOST_ITERATIONS && squares > 1e-16; iteration++) {
    way == SYMMAP ? exchange_with_symmap() : way == MPI ? exchange_with_mpi() : exchange_staged();
    double curvature = 0, new_squares = 0;
#pragma omp target teams distribute parallel for reduction(+ : curvature)
    for (long i = 0; i < own; i++) {
      double value = p[i];
      for (long edge = starts[i]; edge < starts[i + 1]; edge++) value += p[i] - p[columns[edge]];
      product[i] = value, curvature += p[i] * value;
    }
    double alpha = squares / sum(way, curvature);
#pragma omp target teams distribute parallel for reduction(+ : new_squares)
    for (long i = 0; i < own; i++) x[i] += alpha * p[i], r[i] -= alpha * product[i], new_squares += r[i] * r[i];
    new_squares = sum(way, new_squares);
    double beta = new_squares / squares;
#pragma omp target teams distribute parallel for
    for (long i = 0; i < own; i++) p[i] = r[i] + beta * p[i];
    squares = new_squares;
  }
}

static void run(enum way way) {
  for (long i = 0; i < options.steps; i++) solve(way);
}

/* The right side is made from this. */
static double solution(long vertex) { return noise(1, vertex) % 1000 * 1e-3; }

static void reset(void) {
  memset(p, 0, (own + ghosts) * sizeof *p);
#pragma omp target update to(p[0 : own + ghosts])
}

static long count_wrong(void) {
#pragma omp target update from(x[0 : own])
  long wrong = 0;
  for (long i = 0; i < own; i++) wrong += !(fabs(x[i] - solution(vertices[i])) < 1e-7);
  return wrong;
}

/* ---- The mesh ---- */

static int owner_of(long vertex) {
  long row = (vertex / n + (long)(n / 8.0 * (1 + sin(vertex % n * 12.0 / n)))) % n;
  return row * pes / n;
}

/* Gives the number of its edges. */
static int neighbours_of(long vertex, long *found) {
  int count = 0;
  for (long dy = -1; dy <= 1; dy++) {
    for (long dx = -1; dx <= 1; dx++) {
      long x = vertex % n + dx, y = vertex / n + dy, cell = vertex + (dx < 0 ? -1 : 0) + (dy < 0 ? -n : 0);
      if (x < 0 || x >= n || y < 0 || y >= n || (dx == 0 && dy == 0)) continue;
      if (dx == 0 || dy == 0 || (long)(noise(0, cell) % 2) == (dx == dy)) found[count++] = y * n + x;
    }
  }
  return count;
}

static int touches(long vertex, int pe) {
  long found[MOST_EDGES];
  for (int edge = neighbours_of(vertex, found); edge-- > 0;)
    if (owner_of(found[edge]) == pe) return 1;
  return 0;
}

/* Both ends of a cut list its vertices in rising order, so they need not tell each other. */
static void build_mesh(void) {
  long *local = host_memory(n * n, sizeof *local, 0), found[MOST_EDGES];
  vertices = host_memory(n * n, sizeof *vertices, 0);
  for (long vertex = 0; vertex < n * n; vertex++)
    if (owner_of(vertex) == me) local[vertex] = own, vertices[own++] = vertex;
  sent = host_memory(pes + 1, sizeof *sent, 0), received = host_memory(pes + 1, sizeof *received, 0);
  listed = host_memory(MOST_EDGES * own, sizeof *listed, 0);
  for (int q = 0; q < pes; q++) {
    sent[q + 1] = sent[q];
    for (long vertex = 0; vertex < n * n && q != me; vertex++) {
      if (owner_of(vertex) == me && touches(vertex, q)) listed[sent[q + 1]++] = local[vertex];
      if (owner_of(vertex) == q && touches(vertex, me)) local[vertex] = own + ghosts++;
    }
    received[q + 1] = ghosts;
  }
  starts = host_memory(own + 1, sizeof *starts, 0), columns = host_memory(MOST_EDGES * own, sizeof *columns, 0);
  right_side = host_memory(own, sizeof *right_side, 0);
  for (long i = 0; i < own; i++) {
    starts[i + 1] = starts[i], right_side[i] = solution(vertices[i]);
    for (int edge = neighbours_of(vertices[i], found); edge-- > 0;)
      columns[starts[i + 1]++] = local[found[edge]], right_side[i] += solution(vertices[i]) - solution(found[edge]);
  }
  free(local);
}

int main(int argc, char **argv) {
  start(argc, argv, "cg", 512, 1 << 14, 1);
  options.skips[POC] = 1;
  n = options.size;
  if (n < pes) finish(2, "each PE needs a row of the mesh. Raise --size, or use fewer PEs.");
  build_mesh();
  x = host_memory(own, sizeof *x, 0), r = host_memory(own, sizeof *r, 0), product = host_memory(own, sizeof *product, 0);
  p = host_memory(own + ghosts, sizeof *p, 0), outbox = host_memory(sent[pes] + 1, sizeof *outbox, 0);
  char label[64];
  snprintf(label, sizeof label, "%ld vertices", n * n);

#pragma omp target data map(to : starts[0 : own + 1], columns[0 : MOST_EDGES * own], right_side[0 : own]) \
    map(alloc : x[0 : own], r[0 : own], product[0 : own], p[0 : own + ghosts])
#pragma omp target data map(to : listed[0 : sent[pes] + 1]) map(alloc : outbox[0 : sent[pes] + 1])
  {
    prepare_symmap();
    requests = prepare_mpi(on_device(p), on_device(outbox)), staged_requests = prepare_mpi(p, outbox);
    race(label, options.steps, reset, run, count_wrong);
    symmap_exchange_free(halo);
    for (int i = 0; i < n_requests; i++) MPI_Request_free(&requests[i]), MPI_Request_free(&staged_requests[i]);
  }
  finish(0, NULL);
}
