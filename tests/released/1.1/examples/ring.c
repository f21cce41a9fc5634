/* Each PE puts the device copy of `out` into the next PE's device copy of `in`. */
#include <omp.h>
#include <stdio.h>
#include <symmap.h>

int main(void) {
  symmap_init();
  omp_set_default_device(symmap_node_pe() % omp_get_num_devices());
  int me = symmap_my_pe(), pes = symmap_n_pes(), out[1] = {me}, in[1] = {-1};
  uint64_t *arrived = symmap_signal_alloc(1);
#pragma omp target data map(to : out) map(from : in)
  {
    symmap_putmem_signal(in, out, sizeof out, arrived, 1, SYMMAP_SIGNAL_SET, (me + 1) % pes);
    symmap_signal_wait_until(arrived, SYMMAP_CMP_GE, 1, NULL);
  }
  printf("PE %d got %d\n", me, in[0]);
  symmap_finalize();
  return in[0] != (me + pes - 1) % pes;
}
