#include <shmem.h>

/* Libraries spell these as macros or as enumerators. This gives them one type everywhere. */
static const int SHMEM_SYS_THREAD_SERIALIZED = SHMEM_THREAD_SERIALIZED;
static const int SHMEM_SYS_THREAD_MULTIPLE = SHMEM_THREAD_MULTIPLE;
static const int SHMEM_SYS_CMP_EQ = SHMEM_CMP_EQ;
static const int SHMEM_SYS_CMP_LT = SHMEM_CMP_LT;
static const int SHMEM_SYS_MAX_NAME_LEN = SHMEM_MAX_NAME_LEN;
