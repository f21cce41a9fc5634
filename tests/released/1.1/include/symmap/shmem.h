/* Stands before OpenSHMEM's own <shmem.h>, and adds the two functions that the proof of concept's has. */
#ifndef SYMMAP_SHMEM_H
#define SYMMAP_SHMEM_H

/* #include_next is an extension, which -Wpedantic would report. */
#pragma GCC system_header

#include_next <shmem.h>

#ifdef __cplusplus
extern "C" {
#endif

void *shmem_partition_malloc(size_t size, int device);
void shmem_partition_free(void *address, int device);

#ifdef __cplusplus
}
#endif

#endif
