/* A profiler to preload, which says each start and end that it sees. With BOTH_NAMES it defines the profiling names too,
   and calls on to the next library. Otherwise it calls those. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#ifdef BOTH_NAMES
#define SEES(type, name, hidden, parameters, arguments)                  \
  type name parameters {                                                 \
    fprintf(stderr, "seen: " #name "\n");                                \
    return ((type(*) parameters)dlsym(RTLD_NEXT, #hidden)) arguments;    \
  }                                                                      \
  type hidden parameters __attribute__((alias(#name)));
#else
#define SEES(type, name, hidden, parameters, arguments) \
  type hidden parameters;                               \
  type name parameters {                                \
    fprintf(stderr, "seen: " #name "\n");               \
    return hidden arguments;                            \
  }
#endif

#ifdef FOR_MPI
SEES(int, MPI_Init, PMPI_Init, (int *argc, char ***argv), (argc, argv))
SEES(int, MPI_Init_thread, PMPI_Init_thread, (int *argc, char ***argv, int level, int *given), (argc, argv, level, given))
SEES(int, MPI_Type_get_envelope, PMPI_Type_get_envelope, (void *t, int *a, int *b, int *c, int *d), (t, a, b, c, d))
SEES(int, MPI_Finalize, PMPI_Finalize, (void), ())
#else
SEES(void, shmem_init, pshmem_init, (void), ())
SEES(int, shmem_init_thread, pshmem_init_thread, (int level, int *given), (level, given))
SEES(void, shmem_finalize, pshmem_finalize, (void), ())
#endif
