/* The calls that OpenSHMEM 1.5 and 1.6 have added, on GPU memory. */
#include <shmem.h>

#include "gpu.h"

#define HAS_VERSION(minor) (SHMEM_MAJOR_VERSION > 1 || SHMEM_MINOR_VERSION >= (minor))

static void a_signal_follows_its_put(void) {
#if HAS_VERSION(5)
  struct array in = counted(SYMMETRIC_MAP, 100, -1), out = counted(SYMMETRIC_MAP, 100, me);
  uint64_t *signal = shmem_calloc(1, sizeof *signal);
  long *to = on_device(in), *from = on_device(out), *on_host = shmem_calloc(10, sizeof *on_host);
  shmem_long_put_signal(to, from, 50, signal, 1, SHMEM_SIGNAL_ADD, next);
  shmem_ctx_putmem_signal_nbi(SHMEM_CTX_DEFAULT, to + 50, from + 50, 400, signal, 1, SHMEM_SIGNAL_ADD, next);
  shmem_put64_signal(on_host, from, 10, signal, 1, SHMEM_SIGNAL_ADD, next);
  shmem_uint64_wait_until(signal, SHMEM_CMP_EQ, 3);
  CHECK(counts_up((long *)fetch(in), 100, previous) && counts_up(on_host, 10, previous));
  shmem_barrier_all();
  discard(in), discard(out);
#else
  puts("SKIPPED signals: the library has none");
#endif
}

/* The team has all PEs but the first, so its numbers are one less than the job's. */
static void a_team_s_context_counts_the_team_s_pes(void) {
  struct array a = counted(SYMMETRIC_MAP, 3, 10 * me);
  long *words = on_device(a), got[2];
  shmem_barrier_all();
  shmem_ctx_long_get(SHMEM_CTX_DEFAULT, got, words, 2, next);
  CHECK(counts_up(got, 2, 10 * next));
#if HAS_VERSION(5) && !defined(OSHMEM_MAJOR_VERSION)
  shmem_team_t team;
  shmem_ctx_t context;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, pes - 1, &(shmem_team_config_t){1}, SHMEM_TEAM_NUM_CONTEXTS, &team) == 0);
  if (me == pes - 1) {
    CHECK(shmem_team_create_ctx(team, 0, &context) == 0);
    shmem_ctx_long_get(context, got, words, 2, 0);
    CHECK(counts_up(got, 2, 10) && shmem_ctx_long_g(context, words + 1, 0) == 11);
    shmem_ctx_long_p(context, words + 2, -7, 0);
    shmem_ctx_destroy(context);
  }
  shmem_barrier_all();
  CHECK(((long *)fetch(a))[2] == (me == 1 ? -7 : 10 * me + 2));
#else
  puts("SKIPPED teams: the library has none");
#endif
  shmem_barrier_all();
  discard(a);
}

static void a_quiet_for_one_pe_completes_its_transfers(void) {
#if HAS_VERSION(6)
  struct array a = counted(SYMMETRIC_MAP, 1, me);
  long got = -1;
  shmem_barrier_all();
  shmem_long_get_nbi(&got, on_device(a), 1, next);
  shmem_pe_quiet(&next, 1);
  CHECK(got == next);
  shmem_barrier_all();
  discard(a);
#else
  puts("SKIPPED shmem_pe_quiet: the library has none");
#endif
}

int main(int argc, char **argv) {
  start_on_gpus();
  RUN_CASES(argc, argv, CASE(a_signal_follows_its_put), CASE(a_team_s_context_counts_the_team_s_pes),
            CASE(a_quiet_for_one_pe_completes_its_transfers));
  CHECK(symmap_finalize() == 0);
}
