/* The part of NVSHMEM 3's host interface that the stand-in models. */
#ifndef STANDIN_NVSHMEM_API_H
#define STANDIN_NVSHMEM_API_H

#include "../cuda/api.h"

enum { NVSHMEMX_INIT_WITH_UNIQUEID = 8 };
enum { NVSHMEM_SIGNAL_SET = 9, NVSHMEM_SIGNAL_ADD };
enum { NVSHMEMX_ERROR_INVALID_VALUE = 1, NVSHMEMX_ERROR_INTERNAL = 7 };

enum {
  NVSHMEM_STATUS_NOT_INITIALIZED,
  NVSHMEM_STATUS_IS_BOOTSTRAPPED,
  NVSHMEM_STATUS_IS_INITIALIZED,
  NVSHMEM_STATUS_LIMITED_MPG,
  NVSHMEM_STATUS_FULL_MPG,
};

enum { NVSHMEM_TEAM_INVALID = -1, NVSHMEM_TEAM_WORLD, NVSHMEM_TEAM_SHARED, NVSHMEMX_TEAM_NODE };

/* What the caller puts in the first field of a version 1 struct. */
#define VERSION_1(type) ((int)(0x10000 + sizeof(type)))

struct unique_id {
  int version;
  char opaque[124];
};

struct unique_id_args {
  int version;
  const struct unique_id *id;
  int pe, pes;
};

struct init_args {
  int version;
  struct unique_id_args unique;
  char reserved[96];
};

struct init_attr {
  int version;
  void *mpi_comm;
  struct init_args args;
};

_Static_assert(sizeof(struct unique_id) == 128 && sizeof(struct init_attr) == 144, "NVSHMEM's ABI");

#pragma GCC visibility push(default)

int nvshmemx_get_uniqueid(struct unique_id *id);
int nvshmemx_set_attr_uniqueid_args(int pe, int pes, const struct unique_id *id,
                                    struct init_attr *attr);
int nvshmemx_hostlib_init_attr(unsigned flags, struct init_attr *attr);
void nvshmemx_hostlib_finalize(void);
int nvshmemx_init_status(void);
int nvshmem_my_pe(void);
int nvshmem_n_pes(void);
int nvshmem_team_n_pes(int team);
void nvshmem_info_get_version(int *major, int *minor);
void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch);
void nvshmem_info_get_name(char *name);

void *nvshmem_malloc(size_t bytes);
void *nvshmem_align(size_t alignment, size_t bytes);
void nvshmem_free(void *address);
void *nvshmem_ptr(const void *address, int pe);

int nvshmemx_buffer_register(void *address, size_t bytes);
int nvshmemx_buffer_unregister(void *address);
void nvshmemx_buffer_unregister_all(void);

void nvshmem_putmem(void *dest, const void *source, size_t bytes, int pe);
void nvshmem_putmem_nbi(void *dest, const void *source, size_t bytes, int pe);
void nvshmemx_putmem_on_stream(void *dest, const void *source, size_t bytes, int pe,
                               CUstream stream);
void nvshmemx_putmem_nbi_on_stream(void *dest, const void *source, size_t bytes, int pe,
                                   CUstream stream);
void nvshmem_getmem(void *dest, const void *source, size_t bytes, int pe);
void nvshmem_getmem_nbi(void *dest, const void *source, size_t bytes, int pe);
void nvshmemx_getmem_on_stream(void *dest, const void *source, size_t bytes, int pe,
                               CUstream stream);
void nvshmemx_getmem_nbi_on_stream(void *dest, const void *source, size_t bytes, int pe,
                                   CUstream stream);
void nvshmem_fence(void);
void nvshmem_quiet(void);
void nvshmemx_quiet_on_stream(CUstream stream);
void nvshmem_barrier_all(void);
void nvshmemx_signal_op_on_stream(uint64_t *signal, uint64_t value, int operation, int pe,
                                  CUstream stream);
void nvshmemx_putmem_signal_on_stream(void *dest, const void *source, size_t bytes,
                                      uint64_t *signal, uint64_t value, int operation, int pe,
                                      CUstream stream);
uint64_t nvshmem_signal_fetch(uint64_t *signal);

#pragma GCC visibility pop

#endif
