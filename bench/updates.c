/* Batched updates and atomic additions between two PEs on TCP, over symmap's MPI transport, against what an MPI program would write. */
#include <symmap.h>

#include "routes.h"
#include "used.h"

enum { BATCHED, ATOMIC, ADDITIONS = 100 };

static int me;
static uint64_t *table, *counters;
static MPI_Win window;

/* One message each way, whose length the receiver learns from its status. */
static void update_by_sendrecv(void) {
  static uint64_t sorted[2][BATCH][2], received[BATCH][2];
  int counts[2] = {0, 0}, words;
  MPI_Status status;
  for (int i = 0; i < BATCH; i++) {
    uint64_t *entry = sorted[owners[i]][counts[owners[i]]++];
    entry[0] = (uint64_t)indices[i];
    entry[1] = values[i];
  }
  MPI_Sendrecv(sorted[1 - me], 2 * counts[1 - me], MPI_UINT64_T, 1 - me, 0, received, 2 * BATCH, MPI_UINT64_T, 1 - me, 0, MPI_COMM_WORLD,
               &status);
  MPI_Get_count(&status, MPI_UINT64_T, &words);
  for (int i = 0; i < counts[me]; i++) table[sorted[me][i][0]] += sorted[me][i][1];
  for (int i = 0; i < words / 2; i++) table[received[i][0]] += received[i][1];
}

static void operate(int way, int which, long bytes) {
  static const uint64_t one = 1;
  (void)bytes;
  if (which == BATCHED) {
    draw_batch(me);
    if (way == BY_MPI) update_by_sendrecv();
    else symmap_update(table, SYMMAP_TYPE_UINT64, SYMMAP_OP_SUM, owners, indices, values, BATCH);
    return;
  }
  updates += ADDITIONS;
  for (int i = 0; i < ADDITIONS; i++) {
    if (way == BY_MPI) MPI_Accumulate(&one, 1, MPI_UINT64_T, 1 - me, i, 1, MPI_UINT64_T, MPI_SUM, window);
    else symmap_uint64_atomic_add(table + i, 1, 1 - me);
  }
  if (way == BY_MPI) MPI_Win_flush(1 - me, window);
  else symmap_quiet();
}

int main(int argc, char **argv) {
  MPI_Init(NULL, NULL);
  symmap_init();
  me = symmap_my_pe();
  table = memset(omp_target_alloc(TABLE_WORDS * sizeof *table, 0), 0, TABLE_WORDS * sizeof *table);
  counters = calloc(ADDITIONS, sizeof *counters);
  MPI_Win_create(counters, ADDITIONS * sizeof *counters, sizeof *counters, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  if (is_first_job(argc, argv, me)) {
    compare("1,024 updates on TCP, against MPI_Sendrecv", BATCHED, 0, BATCH, 0.003, 0.9);
    compare("100 atomic additions and a quiet on TCP, against MPI_Accumulate", ATOMIC, 0, 8 * ADDITIONS, 0.003, 0.8);
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);

  int64_t lost = surplus(table);
  for (int i = 0; i < ADDITIONS; i++) lost += (int64_t)counters[i];
  symmap_allreduce(&lost, &lost, 1, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM);
  demand(lost == 0, "updates were lost");
  symmap_finalize();
  MPI_Finalize();
}
