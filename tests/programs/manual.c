/* The short examples of the README and of the manual's pages, each with a check of what the page says it does. */
#include <symmap_mpi.h>

#include "check.h"

enum { NX = 6, NY = 5 };
static symmap_team *team;
static int me, pes, left, right;

static void rows_of_two(void) {
  symmap_team *all = symmap_team_from_comm(MPI_COMM_WORLD);
  const int me = symmap_team_my_pe(all);
  symmap_team *row = symmap_team_split(all, me / 2, me % 2); /* PEs 0 and 1, PEs 2 and 3, and so on. */

  double row_sum = me;
  symmap_team_allreduce(row, &row_sum, &row_sum, 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);

  symmap_team_free(row);
  symmap_team_free(all);
  CHECK(row_sum == me + ((me ^ 1) < pes ? me ^ 1 : 0));
}

static void fill(double *cells, int count, double value) {
  for (int i = 0; i < count; i++) cells[i] = value;
}

static void a_halo(void) {
  const int below = me, above = me;
  double u[NY + 4][NX + 4], v[NY + 4][NX + 4];
  fill(*u, (NY + 4) * (NX + 4), me), fill(*v, (NY + 4) * (NX + 4), 100 + me);
#pragma omp target data map(u, v)
  {
    /* For double u[NY + 4][NX + 4], with two ghost cells on every side. */
    const size_t extents[] = {NX + 4, NY + 4}, widths[] = {2, 2};
    const int neighbours[] = {left, right, below, above}, corners = 1;
    symmap_exchange *halo = symmap_halo_create(team, sizeof(double), 2, extents, widths, neighbours, corners);

    symmap_exchange_start_on(halo, 2, (void *[]){u, v});
    symmap_exchange_wait(halo);
    symmap_exchange_free(halo);
  }
  CHECK(u[0][0] == left && u[2][1] == left && u[2][2] == me && v[NY + 3][NX + 2] == 100 + right);
}

static void pieces(void) {
  long p[8];
  for (int i = 0; i < 8; i++) p[i] = 10 * me + i;
#pragma omp target data map(p)
  {
    /* Three scattered elements go to the PE on the right, where they arrive in p[5] to p[7]. */
    const int64_t list[] = {0, 4, 2};
    const int tag = 0;
    symmap_exchange *x = symmap_exchange_create_on(team);
    symmap_exchange_add_indexed(x, SYMMAP_SEND, right, tag, p, sizeof *p, list, 3);
    symmap_exchange_add(x, SYMMAP_RECEIVE, left, tag, &p[5], 3 * sizeof *p);
    symmap_exchange_commit(x);

    symmap_exchange_start(x);
    symmap_exchange_wait(x);
    symmap_exchange_free(x);
  }
  CHECK(p[5] == 10 * left && p[6] == 10 * left + 4 && p[7] == 10 * left + 2);
}

static void shared_columns(void) {
  double fx[NY][NX], fy[NY][NX];
  fill(*fx, NY * NX, me), fill(*fy, NY * NX, 10 * me);
#pragma omp target data map(fx, fy)
  {
    /* For double fx[NY][NX], whose first and last columns are shared with the PEs on the left and on the right. */
    enum { LEFTWARDS, RIGHTWARDS };
    const size_t counts[] = {NY};
    const ptrdiff_t strides[] = {NX};
    double *first = &fx[0][0], *last = &fx[0][NX - 1];
    symmap_exchange *sums = symmap_exchange_create_on(team);
    symmap_exchange_set_base(sums, fx);
    symmap_exchange_set_op(sums, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM);
    symmap_exchange_add_block(sums, SYMMAP_SEND, left, LEFTWARDS, first, sizeof(double), 1, counts, strides);
    symmap_exchange_add_block(sums, SYMMAP_RECEIVE, left, RIGHTWARDS, first, sizeof(double), 1, counts, strides);
    symmap_exchange_add_block(sums, SYMMAP_SEND, right, RIGHTWARDS, last, sizeof(double), 1, counts, strides);
    symmap_exchange_add_block(sums, SYMMAP_RECEIVE, right, LEFTWARDS, last, sizeof(double), 1, counts, strides);
    symmap_exchange_commit(sums);

    symmap_exchange_start_on(sums, 2, (void *[]){fx, fy});
    symmap_exchange_wait(sums);
    symmap_exchange_free(sums);
  }
  CHECK(fx[NY - 1][0] == me + left && fx[0][1] == me && fy[0][NX - 1] == 10 * (me + right));
}

/* What the page says of making the copies of a node agree. All PEs share one node. */
static void the_highest_pe_wins(void) {
  double node = me;
  symmap_exchange *x = symmap_exchange_create_on(team);
  symmap_exchange_set_op(x, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_REPLACE);
  for (int pe = pes - 1; pe >= 0; pe--)
    if (pe != me) symmap_exchange_add(x, pe < me ? SYMMAP_SEND : SYMMAP_RECEIVE, pe, 0, &node, sizeof node);
  symmap_exchange_commit(x);
  symmap_exchange_start(x);
  symmap_exchange_wait(x);
  symmap_exchange_free(x);
  CHECK(node == pes - 1);
}

static void a_histogram(void) {
  enum { BINS = 1000 };
  int64_t histogram[BINS];
#pragma omp target data map(from : histogram)
  {
#pragma omp target teams distribute parallel for
    for (int bin = 0; bin < BINS; bin++) histogram[bin] = bin;
    symmap_team_allreduce(team, histogram, histogram, BINS, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM);
  }
  CHECK(histogram[BINS - 1] == (BINS - 1) * pes);
}

static void a_mapped_scalar(void) {
  double dt = 0, on_device;
#pragma omp target data map(to : dt)
  {
    dt = 0.5 * (me + 1); /* The device's copy keeps its old value. */
    symmap_team_allreduce(team, &dt, symmap_host_copy(&dt), 1, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_MIN);
    CHECK(dt == 0.5);
#pragma omp target map(to : dt) map(from : on_device)
    on_device = dt;
  }
  CHECK(on_device == 0.5);
}

static void a_put(void) {
  long mine[1] = {me}, theirs[1];
  symmap_init();
#pragma omp target data map(to : mine) map(from : theirs)
  {
    symmap_putmem(theirs, mine, sizeof mine, right); /* From this PE's device into that of PE `right`. */
    symmap_barrier_all();
  }
  symmap_finalize();
  CHECK(theirs[0] == left);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  team = symmap_team_from_comm(MPI_COMM_WORLD);
  me = symmap_team_my_pe(team), pes = symmap_team_n_pes(team);
  left = (me + pes - 1) % pes, right = (me + 1) % pes;
  RUN_CASES(argc, argv, CASE(rows_of_two), CASE(a_halo), CASE(pieces), CASE(shared_columns), CASE(a_histogram),
            CASE(the_highest_pe_wins), CASE(a_mapped_scalar), CASE(a_put));
  MPI_Finalize();
}
