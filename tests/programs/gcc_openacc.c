/* OpenACC's directives in a program that has symmetric OpenMP maps. */
#include <openacc.h>
#include <symmap.h>

#include "check.h"

int main(int argc, char **argv) {
  symmap_init();
  long *shared = counting(100, symmap_my_pe()), *own = counting(100, 7), first;
#pragma omp target enter data map(to: shared[0:100])
  if (argc > 1 && strcmp(argv[1], "acc_init") == 0) acc_init(acc_device_default);
  /* One PE alone does this, which is no collective call. */
  if (symmap_my_pe() == 0) {
#pragma acc data copy(own[0:100])
    if (acc_get_device_type() != acc_device_host) own[0] = -1;
    printf("OpenACC has %s\n", acc_get_device_type() == acc_device_host ? "the host" : "a GPU");
  }
  symmap_barrier_all();
  symmap_getmem(&first, shared, sizeof first, 1);
  CHECK(first == 1 && counts_up(own, 100, 7));
  return symmap_finalize();
}
