/* Under this requirement maps allocate nothing. */
#include <symmap.h>

#pragma omp requires unified_shared_memory

int main(void) {
  long a[4] = {0}, mark = 1;
  symmap_init();
#pragma omp target data map(a)
  {
#pragma omp target
    a[0] = 1;
    symmap_putmem(a, &mark, sizeof mark, 0);
  }
  symmap_finalize();
}
