/* Pieces of programs that `symmap run` can't serve. A macro chooses one. */
#include <stdio.h>

int work(void);

#if defined(ON_MPI)
#include <mpi.h>

int work(void) {
  int is_started;
  return MPI_Initialized(&is_started);
}
#elif defined(ALONE)
int work(void) { return 0; }
#elif defined(AS_OPENSHMEM)
/* Debian packages no second OpenSHMEM. These are the names by which one is known. */
void shmem_init(void) {}
void shmem_info_get_version(int *major, int *minor) { *major = *minor = 1; }
int shmem_addr_accessible(const void *address, int pe) { return address && pe == 0; }
int work(void) { return 0; }
#endif

#ifdef MAIN
int main(void) {
  puts("the program ran");
  return work();
}
#endif
