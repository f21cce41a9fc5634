! symmap for Fortran. Compile this file with your program; docs/fortran.md is the manual.
!
! The procedures are those of symmap.h, which documents them. An array stands for its address and its length, and the
! optional `stat` gets what the C function returns. The optional `copy` is for symmap_host_copy and symmap_device_copy: it
! holds for the call's local data, unless `dest_copy` says otherwise of the result. Lists of indices and PEs have `indices_copy`.
module symmap
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: symmap_init, symmap_init_comm, symmap_finalize, symmap_my_pe, symmap_n_pes, symmap_node_pe
  public :: symmap_set_error_mode, symmap_last_error
  public :: symmap_scope_begin, symmap_scope_end, symmap_is_symmetric, symmap_size_on, symmap_at, symmap_ptr
  public :: symmap_set_default_scope, symmap_ref_of, symmap_ref_put, symmap_ref_get
  public :: symmap_putmem, symmap_getmem, symmap_putmem_nbi, symmap_getmem_nbi, symmap_put2d, symmap_get2d
  public :: symmap_fence, symmap_quiet, symmap_barrier_all
  public :: symmap_signal_alloc, symmap_free, symmap_putmem_signal, symmap_signal_wait_until
  public :: symmap_uint64_atomic_add, symmap_uint64_atomic_xor, symmap_uint64_atomic_fetch_add
  public :: symmap_uint64_atomic_swap, symmap_uint64_atomic_compare_swap
  public :: symmap_atomic, symmap_signal_test, symmap_signal_wait_any
  public :: symmap_exchange_create, symmap_exchange_add, symmap_exchange_add_indexed, symmap_exchange_commit
  public :: symmap_exchange_start, symmap_exchange_test, symmap_exchange_wait, symmap_exchange_free
  public :: symmap_halo_create, symmap_exchange_start_on, symmap_exchange_reverse
  public :: symmap_exchange_set_base, symmap_exchange_set_op, symmap_exchange_set_name
  public :: symmap_allreduce, symmap_broadcast, symmap_allgather, symmap_alltoall, symmap_update
  public :: symmap_team_from_comm, symmap_team_world, symmap_team_split, symmap_team_free, symmap_exchange_create_on
  public :: symmap_team_is_null, symmap_team_my_pe, symmap_team_n_pes, symmap_team_barrier
  public :: symmap_team_allreduce, symmap_team_reduce, symmap_team_broadcast
  public :: symmap_team_allgather, symmap_team_allgatherv, symmap_team_alltoall, symmap_team_alltoallv
  public :: symmap_get_peers, symmap_device_signal_alloc
  public :: symmap_get_stats, symmap_get_buffers
  ! Only the library calls this.
  public :: symmap_show_samples_1

  integer, parameter, public :: SYMMAP_VERSION_MAJOR = 1
  integer, parameter, public :: SYMMAP_VERSION_MINOR = 2
  integer, parameter, public :: SYMMAP_VERSION_PATCH = 0
  integer, parameter, public :: SYMMAP_SUCCESS = 0
  integer, parameter, public :: SYMMAP_ERROR_ARGUMENT = -1
  integer, parameter, public :: SYMMAP_ERROR_NOT_STARTED = -2
  integer, parameter, public :: SYMMAP_ERROR_FINALIZED = -3
  integer, parameter, public :: SYMMAP_ERROR_NO_SUCH_PE = -4
  integer, parameter, public :: SYMMAP_ERROR_NOT_MAPPED = -5
  integer, parameter, public :: SYMMAP_ERROR_NOT_SYMMETRIC = -6
  integer, parameter, public :: SYMMAP_ERROR_FREED = -7
  integer, parameter, public :: SYMMAP_ERROR_OUT_OF_BOUNDS = -8
  integer, parameter, public :: SYMMAP_ERROR_OVERFLOW = -9
  integer, parameter, public :: SYMMAP_ERROR_HEAP_FULL = -10
  integer, parameter, public :: SYMMAP_ERROR_DISAGREEMENT = -11
  integer, parameter, public :: SYMMAP_ERROR_COLLECTIVE = -12
  integer, parameter, public :: SYMMAP_ERROR_SETTING = -13
  integer, parameter, public :: SYMMAP_ERROR_OFFLOAD = -14
  integer, parameter, public :: SYMMAP_ERROR_LIBRARY = -15
  integer, parameter, public :: SYMMAP_ERROR_UNSUPPORTED = -16
  integer, parameter, public :: SYMMAP_ERROR_OUT_OF_MEMORY = -17
  integer, parameter, public :: SYMMAP_ERRORS_FATAL = 0
  integer, parameter, public :: SYMMAP_ERRORS_RETURN = 1
  integer, parameter, public :: SYMMAP_SCOPE_LOCAL = 1
  integer, parameter, public :: SYMMAP_SCOPE_SYMMETRIC = 2
  integer, parameter, public :: SYMMAP_SCOPE_ASYMMETRIC = 3
  integer, parameter, public :: SYMMAP_COPY_HOST = 31
  integer, parameter, public :: SYMMAP_COPY_DEVICE = 32
  integer, parameter, public :: SYMMAP_SEND = 1
  integer, parameter, public :: SYMMAP_RECEIVE = 2
  integer, parameter, public :: SYMMAP_TYPE_INT32 = 11
  integer, parameter, public :: SYMMAP_TYPE_INT64 = 12
  integer, parameter, public :: SYMMAP_TYPE_UINT64 = 13
  integer, parameter, public :: SYMMAP_TYPE_FLOAT = 14
  integer, parameter, public :: SYMMAP_TYPE_DOUBLE = 15
  integer, parameter, public :: SYMMAP_TYPE_COMPLEX_FLOAT = 16
  integer, parameter, public :: SYMMAP_TYPE_COMPLEX_DOUBLE = 17
  integer, parameter, public :: SYMMAP_OP_SUM = 21
  integer, parameter, public :: SYMMAP_OP_MIN = 22
  integer, parameter, public :: SYMMAP_OP_MAX = 23
  integer, parameter, public :: SYMMAP_OP_AND = 24
  integer, parameter, public :: SYMMAP_OP_OR = 25
  integer, parameter, public :: SYMMAP_OP_XOR = 26
  integer, parameter, public :: SYMMAP_OP_REPLACE = 27
  integer, parameter, public :: SYMMAP_SIGNAL_SET = 1
  integer, parameter, public :: SYMMAP_SIGNAL_ADD = 2
  integer, parameter, public :: SYMMAP_CMP_EQ = 1
  integer, parameter, public :: SYMMAP_CMP_NE = 2
  integer, parameter, public :: SYMMAP_CMP_GT = 3
  integer, parameter, public :: SYMMAP_CMP_GE = 4
  integer, parameter, public :: SYMMAP_CMP_LT = 5
  integer, parameter, public :: SYMMAP_CMP_LE = 6
  integer, parameter, public :: SYMMAP_BUFFERS_LARGEST = 1
  integer, parameter, public :: SYMMAP_BUFFERS_LIVE = 2

  ! The kind of a default integer, also under -fdefault-integer-8, in a form that bind(C) accepts.
  integer, parameter :: default_int = merge(c_int64_t, c_int, kind(0) == c_int64_t)

  interface symmap_putmem_signal
    module procedure symmap_putmem_signal, putmem_signal_32
  end interface
  interface symmap_signal_wait_until
    module procedure symmap_signal_wait_until, signal_wait_until_32
  end interface
  interface symmap_signal_test
    module procedure signal_test_64, signal_test_32
  end interface
  interface symmap_signal_wait_any
    module procedure signal_wait_any_64, signal_wait_any_32
  end interface
  interface symmap_atomic
    module procedure atomic_int32, atomic_int64, atomic_float, atomic_double
  end interface

  ! `handle` is C's symmap_team *.
  type, bind(C), public :: symmap_team
    type(c_ptr) :: handle = c_null_ptr
  end type

  ! `handle` is C's symmap_exchange *.
  type, bind(C), public :: symmap_exchange
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, bind(C), public :: symmap_ref
    integer(c_int64_t) :: opaque(4) = 0
  end type

  type, bind(C), public :: symmap_peers
    integer(c_int64_t) :: opaque(8)
  end type

  type, bind(C), public :: symmap_stats
    integer(c_int64_t) :: heap_bytes, used_bytes, high_water_bytes, suggested_heap_bytes, allocations
    integer(c_int64_t) :: shared_memory_bytes, network_bytes, gpu_bytes
  end type

  type, public :: symmap_buffer_stats
    integer(c_int64_t) :: bytes
    character(:), allocatable :: name, place
  end type

  type, bind(C) :: buffer_t
    integer(c_int64_t) :: bytes
    character(kind=c_char) :: name(124), place(124)
  end type

  type, bind(C) :: transfer_t
    type(c_ptr) :: remote
    integer(c_size_t) :: remote_pitch
    type(c_ptr) :: local
    integer(c_size_t) :: local_pitch, row_bytes, rows
  end type

  abstract interface
    subroutine take_samples(context, a, b, c, d, e, f, g, h, i) bind(C)
      import
      type(c_ptr), value :: context
      type(*), dimension(..), intent(in) :: a, b, c, d, e, f, g, h, i
    end subroutine
    integer(c_int) function no_arguments() bind(C)
      import
    end function
    integer(c_int) function one_argument(value) bind(C)
      import
      integer(c_int), value :: value
    end function
    integer(c_int) function one_handle(x) bind(C)
      import
      type(c_ptr), value :: x
    end function
    integer(c_int) function one_row(dest, source, bytes, pe) bind(C)
      import
      type(c_ptr), value :: dest, source
      integer(c_size_t), value :: bytes
      integer(c_int), value :: pe
    end function
    integer(c_int) function many_rows(dest, dest_pitch, source, source_pitch, row_bytes, rows, pe) bind(C)
      import
      type(c_ptr), value :: dest, source
      integer(c_size_t), value :: dest_pitch, source_pitch, row_bytes, rows
      integer(c_int), value :: pe
    end function
    integer(c_int) function update(dest, value, pe) bind(C)
      import
      type(c_ptr), value :: dest
      integer(c_int64_t), value :: value
      integer(c_int), value :: pe
    end function
    integer(c_int) function fetch(dest, value, pe, old) bind(C)
      import
      type(c_ptr), value :: dest
      integer(c_int64_t), value :: value
      integer(c_int), value :: pe
      integer(c_int64_t) :: old
    end function
  end interface

  procedure(no_arguments), bind(C, name="symmap_init") :: c_init
  procedure(no_arguments), bind(C, name="symmap_finalize") :: c_finalize
  procedure(no_arguments), bind(C, name="symmap_my_pe") :: c_my_pe
  procedure(no_arguments), bind(C, name="symmap_n_pes") :: c_n_pes
  procedure(no_arguments), bind(C, name="symmap_node_pe") :: c_node_pe
  procedure(no_arguments), bind(C, name="symmap_scope_end") :: c_scope_end
  procedure(no_arguments), bind(C, name="symmap_fence") :: c_fence
  procedure(no_arguments), bind(C, name="symmap_quiet") :: c_quiet
  procedure(no_arguments), bind(C, name="symmap_barrier_all") :: c_barrier_all
  procedure(one_argument), bind(C, name="symmap_set_error_mode") :: c_set_error_mode
  procedure(one_argument), bind(C, name="symmap_scope_begin") :: c_scope_begin
  procedure(one_argument), bind(C, name="symmap_set_default_scope") :: c_set_default_scope
  procedure(one_handle), bind(C, name="symmap_exchange_commit") :: c_exchange_commit
  procedure(one_handle), bind(C, name="symmap_exchange_start") :: c_exchange_start
  procedure(one_handle), bind(C, name="symmap_exchange_wait") :: c_exchange_wait
  procedure(one_handle), bind(C, name="symmap_exchange_free") :: c_exchange_free
  procedure(one_handle), bind(C, name="symmap_team_my_pe") :: c_team_my_pe
  procedure(one_handle), bind(C, name="symmap_team_n_pes") :: c_team_n_pes
  procedure(one_handle), bind(C, name="symmap_team_free") :: c_team_free
  procedure(one_handle), bind(C, name="symmap_team_barrier") :: c_team_barrier
  procedure(one_row), bind(C, name="symmap_putmem") :: c_putmem
  procedure(one_row), bind(C, name="symmap_getmem") :: c_getmem
  procedure(one_row), bind(C, name="symmap_putmem_nbi") :: c_putmem_nbi
  procedure(one_row), bind(C, name="symmap_getmem_nbi") :: c_getmem_nbi
  procedure(many_rows), bind(C, name="symmap_put2d") :: c_put2d
  procedure(many_rows), bind(C, name="symmap_get2d") :: c_get2d
  procedure(update), bind(C, name="symmap_uint64_atomic_add") :: c_add
  procedure(update), bind(C, name="symmap_uint64_atomic_xor") :: c_xor
  procedure(fetch), bind(C, name="symmap_uint64_atomic_fetch_add") :: c_fetch_add
  procedure(fetch), bind(C, name="symmap_uint64_atomic_swap") :: c_swap

  interface
    integer(c_int) function c_describe(name, remote, local, transfer) bind(C, name="symmap_describe_f")
      import
      character(kind=c_char), intent(in) :: name(*)
      type(*), dimension(..), asynchronous, target, intent(in) :: remote, local
      type(transfer_t), intent(out) :: transfer
    end function
    integer(c_int) function c_describe_rows(name, remote, local, pe, transfer) bind(C, name="symmap_describe_rows_f")
      import
      character(kind=c_char), intent(in) :: name(*)
      type(*), dimension(..), asynchronous, target, intent(in) :: remote, local
      integer(c_int), value :: pe
      type(transfer_t), intent(out) :: transfer
    end function
    integer(c_int) function c_choose_copy(name, address, copy) bind(C, name="symmap_choose_copy_f")
      import
      character(kind=c_char), intent(in) :: name(*)
      type(c_ptr), intent(inout) :: address
      integer(c_int), value :: copy
    end function
    type(c_ptr) function c_at(buffer, offset) bind(C, name="symmap_at")
      import
      type(c_ptr), value :: buffer
      integer(c_size_t), value :: offset
    end function
    integer(c_int) function c_ref_of(buffer, ref) bind(C, name="symmap_ref_of")
      import
      type(c_ptr), value :: buffer
      type(symmap_ref) :: ref
    end function
    integer(c_int) function c_ref_put(ref, offset, source, copy) bind(C, name="symmap_ref_put_copy_f")
      import
      type(symmap_ref), intent(in) :: ref
      integer(c_size_t), value :: offset
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      integer(c_int), value :: copy
    end function
    integer(c_int) function c_ref_get(dest, ref, offset, copy) bind(C, name="symmap_ref_get_copy_f")
      import
      type(*), dimension(..), asynchronous, target :: dest
      type(symmap_ref), intent(in) :: ref
      integer(c_size_t), value :: offset
      integer(c_int), value :: copy
    end function
    type(c_ptr) function c_last_error() bind(C, name="symmap_last_error")
      import
    end function
    type(c_ptr) function c_signal_alloc(count) bind(C, name="symmap_signal_alloc")
      import
      integer(c_size_t), value :: count
    end function
    type(c_ptr) function c_device_signal_alloc(count) bind(C, name="symmap_device_signal_alloc")
      import
      integer(c_size_t), value :: count
    end function
    integer(c_int) function c_get_peers(peers) bind(C, name="symmap_get_peers")
      import
      type(symmap_peers) :: peers
    end function
    type(c_ptr) function c_peer_address(address, pe) bind(C, name="symmap_ptr")
      import
      type(c_ptr), value :: address
      integer(c_int), value :: pe
    end function
    integer(c_int) function c_compare_swap(dest, expected, value, pe, old) &
        bind(C, name="symmap_uint64_atomic_compare_swap")
      import
      type(c_ptr), value :: dest
      integer(c_int64_t), value :: expected, value
      integer(c_int), value :: pe
      integer(c_int64_t) :: old
    end function
    integer(c_int) function c_putmem_signal(dest, source, bytes, signal, value, op, pe) &
        bind(C, name="symmap_putmem_signal")
      import
      type(c_ptr), value :: dest, source, signal
      integer(c_size_t), value :: bytes
      integer(c_int64_t), value :: value
      integer(c_int), value :: op, pe
    end function
    integer(c_int) function c_is_symmetric(address) bind(C, name="symmap_is_symmetric")
      import
      type(c_ptr), value :: address
    end function
    integer(c_int) function c_free(address) bind(C, name="symmap_free")
      import
      type(c_ptr), value :: address
    end function
    integer(c_int) function c_size_on(address, pe, bytes) bind(C, name="symmap_size_on")
      import
      type(c_ptr), value :: address
      integer(c_int), value :: pe
      integer(c_size_t) :: bytes
    end function
    integer(c_int) function c_signal_wait_until(signal, cmp, value, observed) bind(C, name="symmap_signal_wait_until")
      import
      type(c_ptr), value :: signal
      integer(c_int), value :: cmp
      integer(c_int64_t), value :: value
      integer(c_int64_t), optional :: observed
    end function
    type(c_ptr) function c_exchange_create() bind(C, name="symmap_exchange_create")
      import
    end function
    integer(c_int) function c_exchange_add(x, side, pe, tag, section, copy) bind(C, name="symmap_exchange_add_copy_f")
      import
      type(c_ptr), value :: x
      integer(c_int), value :: side, pe, tag
      type(*), dimension(..), asynchronous, target :: section
      integer(c_int), value :: copy
    end function
    integer(c_int) function c_exchange_add_indexed(x, side, pe, tag, array, indices, copy, indices_copy) &
        bind(C, name="symmap_exchange_add_indexed_copy_f")
      import
      type(c_ptr), value :: x
      integer(c_int), value :: side, pe, tag
      type(*), dimension(..), asynchronous, target :: array
      type(*), dimension(..), asynchronous, target, intent(in) :: indices
      integer(c_int), value :: copy, indices_copy
    end function
    integer(c_int) function c_halo_create(team, model, widths, depths, neighbours, corners, halo) &
        bind(C, name="symmap_halo_create_f")
      import
      type(c_ptr), value :: team
      type(*), dimension(..), intent(in) :: model, widths, depths, neighbours
      integer(c_int), value :: corners
      type(c_ptr), intent(out) :: halo
    end function
    integer(c_int) function c_exchange_reverse(x, type, op, reverse) bind(C, name="symmap_exchange_reverse_f")
      import
      type(c_ptr), value :: x
      integer(c_int), value :: type, op
      type(c_ptr), intent(out) :: reverse
    end function
    integer(c_int) function c_exchange_set_base(x, base) bind(C, name="symmap_exchange_set_base_f")
      import
      type(c_ptr), value :: x
      type(*), dimension(..), asynchronous, target, intent(in) :: base
    end function
    integer(c_int) function c_exchange_set_op(x, type, op) bind(C, name="symmap_exchange_set_op")
      import
      type(c_ptr), value :: x
      integer(c_int), value :: type, op
    end function
    integer(c_int) function c_exchange_set_name(x, name) bind(C, name="symmap_exchange_set_name")
      import
      type(c_ptr), value :: x
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function c_exchange_start_on(x, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, &
        addresses, count, copy) bind(C, name="symmap_exchange_start_on_f")
      import
      type(c_ptr), value :: x
      type(*), dimension(..), asynchronous, target, optional :: a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12
      type(c_ptr), intent(in), optional :: addresses(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: copy
    end function
    integer(c_int) function c_exchange_test(x, done) bind(C, name="symmap_exchange_test")
      import
      type(c_ptr), value :: x
      integer(c_int) :: done
    end function
    type(c_ptr) function c_team_world() bind(C, name="symmap_team_world")
      import
    end function
    type(c_ptr) function c_exchange_create_on(team) bind(C, name="symmap_exchange_create_on")
      import
      type(c_ptr), value :: team
    end function
    integer(c_int) function c_init_comm(comm) bind(C, name="symmap_init_any_comm_f")
      import
      type(*), dimension(..), intent(in) :: comm
    end function
    integer(c_int) function c_team_from_comm(comm, team) bind(C, name="symmap_team_from_any_comm_f")
      import
      type(*), dimension(..), intent(in) :: comm
      type(c_ptr), intent(out) :: team
    end function
    integer(c_int) function c_team_split(parent, color, key, team) bind(C, name="symmap_team_split_f")
      import
      type(c_ptr), value :: parent
      integer(c_int), value :: color, key
      type(c_ptr), intent(out) :: team
    end function
    ! Where `team` is optional, its absence means the world team.
    integer(c_int) function c_allreduce(team, dest, source, op, dest_copy, copy) &
        bind(C, name="symmap_team_allreduce_f")
      import
      type(symmap_team), intent(in), optional :: team
      type(*), dimension(..), asynchronous, target :: dest
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      integer(c_int), value :: op
      integer(c_int), value :: dest_copy, copy
    end function
    integer(c_int) function c_reduce(team, dest, source, op, root, dest_copy, copy) &
        bind(C, name="symmap_team_reduce_f")
      import
      type(c_ptr), value :: team
      type(*), dimension(..), asynchronous, target :: dest
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      integer(c_int), value :: op, root
      integer(c_int), value :: dest_copy, copy
    end function
    integer(c_int) function c_allgather(team, dest, source, dest_copy, copy) bind(C, name="symmap_team_allgather_f")
      import
      type(symmap_team), intent(in), optional :: team
      type(*), dimension(..), asynchronous, target :: dest
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      integer(c_int), value :: dest_copy, copy
    end function
    integer(c_int) function c_alltoall(team, dest, source, dest_copy, copy) bind(C, name="symmap_team_alltoall_f")
      import
      type(symmap_team), intent(in), optional :: team
      type(*), dimension(..), asynchronous, target :: dest
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      integer(c_int), value :: dest_copy, copy
    end function
    integer(c_int) function c_allgatherv(team, dest, dest_counts, dest_offsets, source, dest_copy, copy) &
        bind(C, name="symmap_team_allgatherv_f")
      import
      type(c_ptr), value :: team
      type(*), dimension(..), asynchronous, target :: dest
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      type(*), dimension(..), intent(in) :: dest_counts, dest_offsets
      integer(c_int), value :: dest_copy, copy
    end function
    integer(c_int) function c_alltoallv(team, dest, dest_counts, dest_offsets, source, source_counts, source_offsets, &
        dest_copy, copy) &
        bind(C, name="symmap_team_alltoallv_f")
      import
      type(c_ptr), value :: team
      type(*), dimension(..), asynchronous, target :: dest
      type(*), dimension(..), asynchronous, target, intent(in) :: source
      type(*), dimension(..), intent(in) :: dest_counts, dest_offsets, source_counts, source_offsets
      integer(c_int), value :: dest_copy, copy
    end function
    integer(c_int) function c_update(table, op, pes, indices, values, dest_copy, copy, indices_copy) &
        bind(C, name="symmap_update_copy_f")
      import
      type(*), dimension(..), asynchronous, target :: table
      integer(c_int), value :: op
      type(*), dimension(..), asynchronous, target, intent(in) :: pes, indices, values
      integer(c_int), value :: dest_copy, copy, indices_copy
    end function
    integer(c_int) function c_atomic(dest, type, op, value, pe, old) bind(C, name="symmap_atomic")
      import
      type(c_ptr), value :: dest, value, old
      integer(c_int), value :: type, op, pe
    end function
    integer(c_int) function c_signal_test(signal, cmp, value, holds) bind(C, name="symmap_signal_test")
      import
      type(c_ptr), value :: signal
      integer(c_int), value :: cmp
      integer(c_int64_t), value :: value
      integer(c_int) :: holds
    end function
    integer(c_int) function c_signal_wait_any(signals, cmp, value, which) bind(C, name="symmap_signal_wait_any_f")
      import
      integer(c_int64_t), asynchronous, target, intent(in) :: signals(:)
      integer(c_int), value :: cmp
      integer(c_int64_t), value :: value
      integer(c_size_t) :: which
    end function
    integer(c_int) function c_get_stats(stats, bytes) bind(C, name="symmap_get_stats")
      import
      type(symmap_stats) :: stats
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function c_get_buffers(which, buffers, capacity) bind(C, name="symmap_get_buffers")
      import
      integer(c_int), value :: which
      type(buffer_t) :: buffers(*)
      integer(c_size_t), value :: capacity
    end function
  end interface

  ! The broadcasts go straight to the library, since gfortran's entry to a subroutine here crashes on a string of length 0.
  interface symmap_team_broadcast
    subroutine team_broadcast4(team, data, root, stat, copy) bind(C, name="symmap_team_broadcast_f4")
      import
      type(symmap_team), intent(in) :: team
      type(*), dimension(..), asynchronous, target, intent(inout) :: data
      integer(c_int), intent(in) :: root
      integer(c_int), intent(out), optional :: stat
      integer(c_int), intent(in), optional :: copy
    end subroutine
    subroutine team_broadcast8(team, data, root, stat, copy) bind(C, name="symmap_team_broadcast_f8")
      import
      type(symmap_team), intent(in) :: team
      type(*), dimension(..), asynchronous, target, intent(inout) :: data
      integer(c_int64_t), intent(in) :: root
      integer(c_int64_t), intent(out), optional :: stat
      integer(c_int64_t), intent(in), optional :: copy
    end subroutine
  end interface

  interface symmap_broadcast
    subroutine broadcast4(data, root, stat, copy) bind(C, name="symmap_broadcast_f4")
      import
      type(*), dimension(..), asynchronous, target, intent(inout) :: data
      integer(c_int), intent(in) :: root
      integer(c_int), intent(out), optional :: stat
      integer(c_int), intent(in), optional :: copy
    end subroutine
    subroutine broadcast8(data, root, stat, copy) bind(C, name="symmap_broadcast_f8")
      import
      type(*), dimension(..), asynchronous, target, intent(inout) :: data
      integer(c_int64_t), intent(in) :: root
      integer(c_int64_t), intent(out), optional :: stat
      integer(c_int64_t), intent(in), optional :: copy
    end subroutine
  end interface

contains

  ! Shows the library arrays of known shapes and types, from which it learns how this compiler describes them.
  subroutine symmap_show_samples_1(taker, context) bind(C, name="symmap_show_samples_1")
    type(c_funptr), value :: taker
    type(c_ptr), value :: context
    type :: plain_t
      integer(c_int32_t) :: member
    end type
    integer(c_int32_t) :: matrix(211, 2), cube(1, 211, 2)
    procedure(take_samples), pointer :: take
    call c_f_procpointer(taker, take)
    matrix = 0
    cube = 0
    call take(context, matrix, cube, [0_c_int64_t], [0.0_c_float], [0.0_c_double], [(0.0_c_float, 0.0_c_float)], &
              [(0.0_c_double, 0.0_c_double)], [plain_t(0)], [symmap_team(c_null_ptr)])
  end subroutine

  subroutine set_stat(status, stat)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    if (present(stat)) stat = status
  end subroutine

  ! A value that C's int can't hold stays out of range.
  integer(c_int) function narrow(value)
    integer, intent(in) :: value
    narrow = int(max(-int(huge(narrow), default_int), min(value, int(huge(narrow), default_int))), c_int)
  end function

  ! The SYMMAP_COPY_ constant that holds for an array: `copy`, or else `otherwise`. 0 stands for none.
  integer(c_int) function copy_constant(copy, otherwise)
    integer, intent(in), optional :: copy, otherwise
    copy_constant = 0
    if (present(otherwise)) copy_constant = narrow(otherwise)
    if (present(copy)) copy_constant = narrow(copy)
  end function

  ! Makes the local side of a transfer the copy that `copy` names. An empty array has no device copy.
  integer(c_int) function choose_copy(name, t, copy) result(status)
    character(*), intent(in) :: name
    type(transfer_t), intent(inout) :: t
    integer, intent(in) :: copy
    status = 0
    if (t%row_bytes > 0) status = c_choose_copy(name // c_null_char, t%local, narrow(copy))
  end function

  ! A C string as a Fortran one. Nothing after its end is read.
  function text_of(letters) result(text)
    character(kind=c_char), intent(in) :: letters(*)
    character(:), allocatable :: text
    integer :: length, i
    length = 0
    do while (letters(length + 1) /= c_null_char)
      length = length + 1
    end do
    allocate(character(length) :: text)
    do i = 1, length
      text(i:i) = letters(i)
    end do
  end function

  function symmap_last_error() result(text)
    character(:), allocatable :: text
    character(kind=c_char), pointer, contiguous :: letters(:)
    call c_f_pointer(c_last_error(), letters, [1])
    text = text_of(letters)
  end function

  subroutine symmap_set_error_mode(mode, stat)
    integer, intent(in) :: mode
    integer, intent(out), optional :: stat
    call set_stat(c_set_error_mode(narrow(mode)), stat)
  end subroutine

  subroutine symmap_init(stat)
    integer, intent(out), optional :: stat
    call set_stat(c_init(), stat)
  end subroutine

  ! `comm` is the integer of `use mpi`, or the type(MPI_Comm) of `use mpi_f08`.
  subroutine symmap_init_comm(comm, stat) bind(C, name="")
    type(*), dimension(..), intent(in) :: comm
    integer(default_int), intent(out), optional :: stat
    call set_stat(c_init_comm(comm), stat)
  end subroutine

  subroutine symmap_finalize(stat)
    integer, intent(out), optional :: stat
    call set_stat(c_finalize(), stat)
  end subroutine

  integer function symmap_my_pe()
    symmap_my_pe = c_my_pe()
  end function

  integer function symmap_n_pes()
    symmap_n_pes = c_n_pes()
  end function

  integer function symmap_node_pe()
    symmap_node_pe = c_node_pe()
  end function

  subroutine symmap_set_default_scope(scope, stat)
    integer, intent(in) :: scope
    integer, intent(out), optional :: stat
    call set_stat(c_set_default_scope(narrow(scope)), stat)
  end subroutine

  subroutine symmap_scope_begin(scope, stat)
    integer, intent(in) :: scope
    integer, intent(out), optional :: stat
    call set_stat(c_scope_begin(narrow(scope)), stat)
  end subroutine

  subroutine symmap_scope_end(stat)
    integer, intent(out), optional :: stat
    call set_stat(c_scope_end(), stat)
  end subroutine

  logical function symmap_is_symmetric(buffer)
    type(*), dimension(..), asynchronous, target, intent(in) :: buffer
    symmap_is_symmetric = c_is_symmetric(c_loc(buffer)) == 1
  end function

  ! The size in bytes, or a negative error.
  integer(c_size_t) function symmap_size_on(buffer, pe) result(bytes)
    type(*), dimension(..), asynchronous, target, intent(in) :: buffer
    integer, intent(in) :: pe
    integer(c_int) :: status
    status = c_size_on(c_loc(buffer), narrow(pe), bytes)
    if (status /= 0) bytes = status
  end function

  ! `offset` is in bytes. c_f_pointer makes the result an array that any call takes.
  type(c_ptr) function symmap_at(buffer, offset)
    type(*), dimension(..), asynchronous, target, intent(in) :: buffer
    integer(c_size_t), intent(in) :: offset
    symmap_at = c_at(c_loc(buffer), offset)
  end function

  type(c_ptr) function symmap_ptr(buffer, pe)
    type(*), dimension(..), asynchronous, target, intent(in) :: buffer
    integer, intent(in) :: pe
    symmap_ptr = c_peer_address(c_loc(buffer), narrow(pe))
  end function

  ! A temporary copy of an array has no device copy, so the host's stale values would be sent in its place. With
  ! bind(C) and `asynchronous`, a compiler describes a section where it lies, and gfortran rejects a vector subscript.
  subroutine symmap_putmem(dest, source, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe("symmap_putmem" // c_null_char, dest, source, t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_putmem", t, copy)
    if (status == 0) status = c_putmem(t%remote, t%local, t%row_bytes, narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_getmem(dest, source, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe("symmap_getmem" // c_null_char, source, dest, t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_getmem", t, copy)
    if (status == 0) status = c_getmem(t%local, t%remote, t%row_bytes, narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_putmem_nbi(dest, source, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe("symmap_putmem_nbi" // c_null_char, dest, source, t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_putmem_nbi", t, copy)
    if (status == 0) status = c_putmem_nbi(t%remote, t%local, t%row_bytes, narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_getmem_nbi(dest, source, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe("symmap_getmem_nbi" // c_null_char, source, dest, t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_getmem_nbi", t, copy)
    if (status == 0) status = c_getmem_nbi(t%local, t%remote, t%row_bytes, narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_put2d(dest, source, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe_rows("symmap_put2d" // c_null_char, dest, source, narrow(pe), t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_put2d", t, copy)
    if (status == 0) status = c_put2d(t%remote, t%remote_pitch, t%local, t%local_pitch, t%row_bytes, t%rows, &
      narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_get2d(dest, source, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe_rows("symmap_get2d" // c_null_char, source, dest, narrow(pe), t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_get2d", t, copy)
    if (status == 0) status = c_get2d(t%local, t%local_pitch, t%remote, t%remote_pitch, t%row_bytes, t%rows, &
      narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_putmem_signal(dest, source, signal, value, op, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(c_int64_t), asynchronous, target :: signal
    integer(c_int64_t), intent(in) :: value
    integer(default_int), intent(in) :: op, pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    type(transfer_t) :: t
    integer(c_int) :: status
    status = c_describe("symmap_putmem_signal" // c_null_char, dest, source, t)
    if (status == 0 .and. present(copy)) status = choose_copy("symmap_putmem_signal", t, copy)
    if (status == 0) status = &
      c_putmem_signal(t%remote, t%local, t%row_bytes, c_loc(signal), value, narrow(op), narrow(pe))
    if (present(stat)) stat = status
  end subroutine

  subroutine symmap_signal_wait_until(signal, cmp, value, observed, stat)
    integer(c_int64_t), asynchronous, target :: signal
    integer, intent(in) :: cmp
    integer(c_int64_t), intent(in) :: value
    integer(c_int64_t), intent(out), optional :: observed
    integer, intent(out), optional :: stat
    call set_stat(c_signal_wait_until(c_loc(signal), narrow(cmp), value, observed), stat)
  end subroutine

  ! After a failure that returns, `signals` is not associated.
  subroutine symmap_signal_alloc(signals, count)
    integer(c_int64_t), pointer, intent(out) :: signals(:)
    integer, intent(in) :: count
    type(c_ptr) :: address
    address = c_signal_alloc(int(count, c_size_t))
    nullify(signals)
    if (c_associated(address)) call c_f_pointer(address, signals, [count])
  end subroutine

  ! As symmap_signal_alloc. `signals` points to device memory.
  subroutine symmap_device_signal_alloc(signals, count)
    integer(c_int64_t), pointer, intent(out) :: signals(:)
    integer, intent(in) :: count
    type(c_ptr) :: address
    address = c_device_signal_alloc(int(count, c_size_t))
    nullify(signals)
    if (c_associated(address)) call c_f_pointer(address, signals, [count])
  end subroutine

  subroutine symmap_get_peers(peers, stat)
    type(symmap_peers), intent(out) :: peers
    integer, intent(out), optional :: stat
    call set_stat(c_get_peers(peers), stat)
  end subroutine

  subroutine symmap_free(signals, stat)
    integer(c_int64_t), pointer, intent(inout) :: signals(:)
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    status = 0
    if (associated(signals)) status = c_free(c_loc(signals))
    if (status == 0) nullify(signals)
    call set_stat(status, stat)
  end subroutine

  subroutine symmap_fence(stat)
    integer, intent(out), optional :: stat
    call set_stat(c_fence(), stat)
  end subroutine

  subroutine symmap_quiet(stat)
    integer, intent(out), optional :: stat
    call set_stat(c_quiet(), stat)
  end subroutine

  subroutine symmap_barrier_all(stat)
    integer, intent(out), optional :: stat
    call set_stat(c_barrier_all(), stat)
  end subroutine

  subroutine symmap_uint64_atomic_add(dest, value, pe, stat)
    integer(c_int64_t), asynchronous, target :: dest
    integer(c_int64_t), intent(in) :: value
    integer, intent(in) :: pe
    integer, intent(out), optional :: stat
    call set_stat(c_add(c_loc(dest), value, narrow(pe)), stat)
  end subroutine

  subroutine symmap_uint64_atomic_xor(dest, value, pe, stat)
    integer(c_int64_t), asynchronous, target :: dest
    integer(c_int64_t), intent(in) :: value
    integer, intent(in) :: pe
    integer, intent(out), optional :: stat
    call set_stat(c_xor(c_loc(dest), value, narrow(pe)), stat)
  end subroutine

  subroutine symmap_uint64_atomic_fetch_add(dest, value, pe, old, stat)
    integer(c_int64_t), asynchronous, target :: dest
    integer(c_int64_t), intent(in) :: value
    integer, intent(in) :: pe
    integer(c_int64_t), intent(out) :: old
    integer, intent(out), optional :: stat
    call set_stat(c_fetch_add(c_loc(dest), value, narrow(pe), old), stat)
  end subroutine

  subroutine symmap_uint64_atomic_swap(dest, value, pe, old, stat)
    integer(c_int64_t), asynchronous, target :: dest
    integer(c_int64_t), intent(in) :: value
    integer, intent(in) :: pe
    integer(c_int64_t), intent(out) :: old
    integer, intent(out), optional :: stat
    call set_stat(c_swap(c_loc(dest), value, narrow(pe), old), stat)
  end subroutine

  subroutine symmap_uint64_atomic_compare_swap(dest, expected, value, pe, old, stat)
    integer(c_int64_t), asynchronous, target :: dest
    integer(c_int64_t), intent(in) :: expected, value
    integer, intent(in) :: pe
    integer(c_int64_t), intent(out) :: old
    integer, intent(out), optional :: stat
    call set_stat(c_compare_swap(c_loc(dest), expected, value, narrow(pe), old), stat)
  end subroutine

  ! References. An `offset` is in bytes.

  ! From the first element of `buffer` to the end of its map. After a failure that returns, `ref` is all zeros.
  subroutine symmap_ref_of(buffer, ref, stat) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(in) :: buffer
    type(symmap_ref), intent(out) :: ref
    integer(default_int), intent(out), optional :: stat
    call set_stat(c_ref_of(c_loc(buffer), ref), stat)
  end subroutine

  subroutine symmap_ref_put(ref, offset, source, stat, copy) bind(C, name="")
    type(symmap_ref), intent(in) :: ref
    integer(c_size_t), intent(in) :: offset
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    call set_stat(c_ref_put(ref, offset, source, copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_ref_get(dest, ref, offset, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(symmap_ref), intent(in) :: ref
    integer(c_size_t), intent(in) :: offset
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    call set_stat(c_ref_get(dest, ref, offset, copy_constant(copy)), stat)
  end subroutine

  ! Exchanges.

  subroutine symmap_exchange_create(x)
    type(symmap_exchange), intent(out) :: x
    x%handle = c_exchange_create()
  end subroutine

  subroutine symmap_exchange_create_on(team, x)
    type(symmap_team), intent(in) :: team
    type(symmap_exchange), intent(out) :: x
    x%handle = c_exchange_create_on(team%handle)
  end subroutine

  ! `model` gives the size of an element and the extents, and is not accessed. `widths` has an integer for each dimension, and
  ! `neighbours` two. With `depths`, only so many of the innermost layers of ghosts are filled in each dimension.
  subroutine symmap_halo_create(team, model, widths, neighbours, corners, halo, stat, depths)
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), intent(in) :: model, widths, neighbours
    logical, intent(in) :: corners
    type(symmap_exchange), intent(out) :: halo
    integer, intent(out), optional :: stat
    type(*), dimension(..), intent(in), optional :: depths
    integer(c_int) :: has_corners
    has_corners = merge(1_c_int, 0_c_int, corners)
    if (present(depths)) then
      call set_stat(c_halo_create(team%handle, model, widths, depths, neighbours, has_corners, halo%handle), stat)
    else
      call set_stat(c_halo_create(team%handle, model, widths, widths, neighbours, has_corners, halo%handle), stat)
    end if
  end subroutine

  subroutine symmap_exchange_reverse(x, type, op, reverse, stat)
    type(symmap_exchange), intent(in) :: x
    integer, intent(in) :: type, op
    type(symmap_exchange), intent(out) :: reverse
    integer, intent(out), optional :: stat
    call set_stat(c_exchange_reverse(x%handle, narrow(type), narrow(op), reverse%handle), stat)
  end subroutine

  ! The pieces must then be sections of `base`.
  subroutine symmap_exchange_set_base(x, base, stat) bind(C, name="")
    type(symmap_exchange), intent(in) :: x
    type(*), dimension(..), asynchronous, target, intent(in) :: base
    integer(default_int), intent(out), optional :: stat
    call set_stat(c_exchange_set_base(x%handle, base), stat)
  end subroutine

  subroutine symmap_exchange_set_op(x, type, op, stat)
    type(symmap_exchange), intent(in) :: x
    integer, intent(in) :: type, op
    integer, intent(out), optional :: stat
    call set_stat(c_exchange_set_op(x%handle, narrow(type), narrow(op)), stat)
  end subroutine

  subroutine symmap_exchange_set_name(x, name, stat)
    type(symmap_exchange), intent(in) :: x
    character(*), intent(in) :: name
    integer, intent(out), optional :: stat
    call set_stat(c_exchange_set_name(x%handle, name // c_null_char), stat)
  end subroutine

  ! Any section will do, and is used where it lies. Its array must have the attribute `asynchronous` or `target`.
  subroutine symmap_exchange_add(x, side, pe, tag, section, stat, copy) bind(C, name="")
    type(symmap_exchange), intent(in) :: x
    integer(default_int), intent(in) :: side, pe, tag
    type(*), dimension(..), asynchronous, target, intent(inout) :: section
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    call set_stat(c_exchange_add(x%handle, narrow(side), narrow(pe), narrow(tag), section, copy_constant(copy)), stat)
  end subroutine

  ! The indices count from 1, in the order of the array's elements.
  subroutine symmap_exchange_add_indexed(x, side, pe, tag, array, indices, stat, copy, indices_copy) bind(C, name="")
    type(symmap_exchange), intent(in) :: x
    integer(default_int), intent(in) :: side, pe, tag
    type(*), dimension(..), asynchronous, target, intent(inout) :: array
    type(*), dimension(..), asynchronous, target, intent(in) :: indices
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, indices_copy
    call set_stat(c_exchange_add_indexed(x%handle, narrow(side), narrow(pe), narrow(tag), array, indices, &
      copy_constant(copy), copy_constant(indices_copy)), stat)
  end subroutine

  subroutine symmap_exchange_commit(x, stat)
    type(symmap_exchange), intent(in) :: x
    integer, intent(out), optional :: stat
    call set_stat(c_exchange_commit(x%handle), stat)
  end subroutine

  subroutine symmap_exchange_start(x, stat)
    type(symmap_exchange), intent(in) :: x
    integer, intent(out), optional :: stat
    call set_stat(c_exchange_start(x%handle), stat)
  end subroutine

  ! An array with one more dimension than the model stands for its slices along the last. `addresses` are results of c_loc,
  ! for arrays that are chosen at run time. They follow the others.
  subroutine symmap_exchange_start_on(x, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, addresses, stat, copy) &
      bind(C, name="")
    type(symmap_exchange), intent(in) :: x
    type(*), dimension(..), asynchronous, target, intent(inout), optional :: &
      a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12
    type(c_ptr), intent(in), optional :: addresses(:)
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    if (present(addresses)) then
      call set_stat(c_exchange_start_on(x%handle, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, &
        addresses, size(addresses, kind=c_size_t), copy_constant(copy)), stat)
    else
      call set_stat(c_exchange_start_on(x%handle, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, &
        count=0_c_size_t, copy=copy_constant(copy)), stat)
    end if
  end subroutine

  subroutine symmap_exchange_wait(x, stat)
    type(symmap_exchange), intent(in) :: x
    integer, intent(out), optional :: stat
    call set_stat(c_exchange_wait(x%handle), stat)
  end subroutine

  subroutine symmap_exchange_test(x, done, stat)
    type(symmap_exchange), intent(in) :: x
    logical, intent(out) :: done
    integer, intent(out), optional :: stat
    integer(c_int) :: answer
    answer = 0
    call set_stat(c_exchange_test(x%handle, answer), stat)
    done = answer /= 0
  end subroutine

  subroutine symmap_exchange_free(x, stat)
    type(symmap_exchange), intent(inout) :: x
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    status = c_exchange_free(x%handle)
    if (status == 0) x%handle = c_null_ptr
    call set_stat(status, stat)
  end subroutine

  ! Teams

  ! `comm` is the integer of `use mpi`, or the type(MPI_Comm) of `use mpi_f08`.
  subroutine symmap_team_from_comm(comm, team, stat) bind(C, name="")
    type(*), dimension(..), intent(in) :: comm
    type(symmap_team), intent(out) :: team
    integer(default_int), intent(out), optional :: stat
    call set_stat(c_team_from_comm(comm, team%handle), stat)
  end subroutine

  type(symmap_team) function symmap_team_world() result(team)
    team%handle = c_team_world()
  end function

  subroutine symmap_team_split(parent, color, key, team, stat)
    type(symmap_team), intent(in) :: parent
    integer, intent(in) :: color, key
    type(symmap_team), intent(out) :: team
    integer, intent(out), optional :: stat
    call set_stat(c_team_split(parent%handle, narrow(color), narrow(key), team%handle), stat)
  end subroutine

  logical function symmap_team_is_null(team)
    type(symmap_team), intent(in) :: team
    symmap_team_is_null = .not. c_associated(team%handle)
  end function

  integer function symmap_team_my_pe(team)
    type(symmap_team), intent(in) :: team
    symmap_team_my_pe = c_team_my_pe(team%handle)
  end function

  integer function symmap_team_n_pes(team)
    type(symmap_team), intent(in) :: team
    symmap_team_n_pes = c_team_n_pes(team%handle)
  end function

  subroutine symmap_team_free(team, stat)
    type(symmap_team), intent(inout) :: team
    integer, intent(out), optional :: stat
    integer(c_int) :: status
    status = c_team_free(team%handle)
    if (status == 0) team%handle = c_null_ptr
    call set_stat(status, stat)
  end subroutine

  subroutine symmap_team_barrier(team, stat)
    type(symmap_team), intent(in) :: team
    integer, intent(out), optional :: stat
    call set_stat(c_team_barrier(team%handle), stat)
  end subroutine

  ! Collective calls on data. The arrays give the type and the count. Lists of counts and offsets are integers of either kind,
  ! and count in elements, from 0.

  subroutine symmap_team_allreduce(team, dest, source, op, stat, copy, dest_copy) bind(C, name="")
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: op
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_allreduce(team, dest, source, narrow(op), copy_constant(dest_copy, copy), copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_team_reduce(team, dest, source, op, root, stat, copy, dest_copy) bind(C, name="")
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: op, root
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_reduce(team%handle, dest, source, narrow(op), narrow(root), copy_constant(dest_copy, copy), &
                           copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_team_allgather(team, dest, source, stat, copy, dest_copy) bind(C, name="")
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_allgather(team, dest, source, copy_constant(dest_copy, copy), copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_team_alltoall(team, dest, source, stat, copy, dest_copy) bind(C, name="")
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_alltoall(team, dest, source, copy_constant(dest_copy, copy), copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_team_allgatherv(team, dest, dest_counts, dest_offsets, source, stat, copy, dest_copy) &
      bind(C, name="")
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    type(*), dimension(..), intent(in) :: dest_counts, dest_offsets
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_allgatherv(team%handle, dest, dest_counts, dest_offsets, source, &
      copy_constant(dest_copy, copy), copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_team_alltoallv(team, dest, dest_counts, dest_offsets, source, source_counts, source_offsets, &
      stat, copy, dest_copy) bind(C, name="")
    type(symmap_team), intent(in) :: team
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    type(*), dimension(..), intent(in) :: dest_counts, dest_offsets, source_counts, source_offsets
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_alltoallv(team%handle, dest, dest_counts, dest_offsets, source, source_counts, source_offsets, &
      copy_constant(dest_copy, copy), copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_allreduce(dest, source, op, stat, copy, dest_copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(in) :: op
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_allreduce(dest=dest, source=source, op=narrow(op), dest_copy=copy_constant(dest_copy, copy), &
      copy=copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_allgather(dest, source, stat, copy, dest_copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_allgather(dest=dest, source=source, dest_copy=copy_constant(dest_copy, copy), copy=copy_constant(copy)), stat)
  end subroutine

  subroutine symmap_alltoall(dest, source, stat, copy, dest_copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy
    call set_stat(c_alltoall(dest=dest, source=source, dest_copy=copy_constant(dest_copy, copy), copy=copy_constant(copy)), stat)
  end subroutine

  ! The PEs count from 0, and the indices from 1.
  subroutine symmap_update(table, op, pes, indices, values, stat, copy, dest_copy, indices_copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: table
    integer(default_int), intent(in) :: op
    type(*), dimension(..), asynchronous, target, intent(in) :: pes, indices, values
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy, dest_copy, indices_copy
    call set_stat(c_update(table, narrow(op), pes, indices, values, copy_constant(dest_copy, copy), copy_constant(copy), &
      copy_constant(indices_copy)), stat)
  end subroutine

  ! Atomics of each type, and further waits.

  subroutine atomic_int32(dest, op, value, pe, old, stat)
    integer(c_int32_t), asynchronous, target :: dest
    integer, intent(in) :: op, pe
    integer(c_int32_t), target, intent(in) :: value
    integer(c_int32_t), target, intent(out), optional :: old
    integer, intent(out), optional :: stat
    type(c_ptr) :: place
    place = c_null_ptr
    if (present(old)) place = c_loc(old)
    call set_stat(c_atomic(c_loc(dest), narrow(SYMMAP_TYPE_INT32), narrow(op), c_loc(value), narrow(pe), place), stat)
  end subroutine

  subroutine atomic_int64(dest, op, value, pe, old, stat)
    integer(c_int64_t), asynchronous, target :: dest
    integer, intent(in) :: op, pe
    integer(c_int64_t), target, intent(in) :: value
    integer(c_int64_t), target, intent(out), optional :: old
    integer, intent(out), optional :: stat
    type(c_ptr) :: place
    place = c_null_ptr
    if (present(old)) place = c_loc(old)
    call set_stat(c_atomic(c_loc(dest), narrow(SYMMAP_TYPE_INT64), narrow(op), c_loc(value), narrow(pe), place), stat)
  end subroutine

  subroutine atomic_float(dest, op, value, pe, old, stat)
    real(c_float), asynchronous, target :: dest
    integer, intent(in) :: op, pe
    real(c_float), target, intent(in) :: value
    real(c_float), target, intent(out), optional :: old
    integer, intent(out), optional :: stat
    type(c_ptr) :: place
    place = c_null_ptr
    if (present(old)) place = c_loc(old)
    call set_stat(c_atomic(c_loc(dest), narrow(SYMMAP_TYPE_FLOAT), narrow(op), c_loc(value), narrow(pe), place), stat)
  end subroutine

  subroutine atomic_double(dest, op, value, pe, old, stat)
    real(c_double), asynchronous, target :: dest
    integer, intent(in) :: op, pe
    real(c_double), target, intent(in) :: value
    real(c_double), target, intent(out), optional :: old
    integer, intent(out), optional :: stat
    type(c_ptr) :: place
    place = c_null_ptr
    if (present(old)) place = c_loc(old)
    call set_stat(c_atomic(c_loc(dest), narrow(SYMMAP_TYPE_DOUBLE), narrow(op), c_loc(value), narrow(pe), place), stat)
  end subroutine

  subroutine signal_test_64(signal, cmp, value, holds, stat)
    integer(c_int64_t), asynchronous, target :: signal
    integer, intent(in) :: cmp
    integer(c_int64_t), intent(in) :: value
    logical, intent(out) :: holds
    integer, intent(out), optional :: stat
    integer(c_int) :: answer
    answer = 0
    call set_stat(c_signal_test(c_loc(signal), narrow(cmp), value, answer), stat)
    holds = answer /= 0
  end subroutine

  ! `which` counts from 1.
  subroutine signal_wait_any_64(signals, cmp, value, which, stat)
    integer(c_int64_t), asynchronous, target :: signals(:)
    integer, intent(in) :: cmp
    integer(c_int64_t), intent(in) :: value
    integer, intent(out) :: which
    integer, intent(out), optional :: stat
    integer(c_size_t) :: answer
    answer = 0
    call set_stat(c_signal_wait_any(signals, narrow(cmp), value, answer), stat)
    which = int(answer)
  end subroutine

  subroutine symmap_get_stats(stats, stat)
    type(symmap_stats), intent(out) :: stats
    integer, intent(out), optional :: stat
    call set_stat(c_get_stats(stats, c_sizeof(stats)), stat)
  end subroutine

  subroutine symmap_get_buffers(which, buffers, stat)
    integer, intent(in) :: which
    type(symmap_buffer_stats), allocatable, intent(out) :: buffers(:)
    integer, intent(out), optional :: stat
    type(buffer_t), allocatable :: raw(:)
    type(buffer_t) :: none(1)
    integer :: count, i
    count = c_get_buffers(narrow(which), none, 0_c_size_t)
    allocate(raw(max(count, 0)))
    count = c_get_buffers(narrow(which), raw, size(raw, kind=c_size_t))
    allocate(buffers(max(min(count, size(raw)), 0)))
    do i = 1, size(buffers)
      buffers(i)%bytes = raw(i)%bytes
      buffers(i)%name = text_of(raw(i)%name)
      buffers(i)%place = text_of(raw(i)%place)
    end do
    call set_stat(narrow(min(count, 0)), stat)
  end subroutine

  ! The forms that take a 32-bit value, such as a plain `step` or `1`.

  subroutine putmem_signal_32(dest, source, signal, value, op, pe, stat, copy) bind(C, name="")
    type(*), dimension(..), asynchronous, target, intent(inout) :: dest
    type(*), dimension(..), asynchronous, target, intent(in) :: source
    integer(c_int64_t), asynchronous, target :: signal
    integer(c_int32_t), intent(in) :: value
    integer(default_int), intent(in) :: op, pe
    integer(default_int), intent(out), optional :: stat
    integer(default_int), intent(in), optional :: copy
    call symmap_putmem_signal(dest, source, signal, int(value, c_int64_t), op, pe, stat, copy)
  end subroutine

  subroutine signal_test_32(signal, cmp, value, holds, stat)
    integer(c_int64_t), asynchronous, target :: signal
    integer, intent(in) :: cmp
    integer(c_int32_t), intent(in) :: value
    logical, intent(out) :: holds
    integer, intent(out), optional :: stat
    call signal_test_64(signal, cmp, int(value, c_int64_t), holds, stat)
  end subroutine

  subroutine signal_wait_any_32(signals, cmp, value, which, stat)
    integer(c_int64_t), asynchronous, target :: signals(:)
    integer, intent(in) :: cmp
    integer(c_int32_t), intent(in) :: value
    integer, intent(out) :: which
    integer, intent(out), optional :: stat
    call signal_wait_any_64(signals, cmp, int(value, c_int64_t), which, stat)
  end subroutine

  subroutine signal_wait_until_32(signal, cmp, value, observed, stat)
    integer(c_int64_t), asynchronous, target :: signal
    integer, intent(in) :: cmp
    integer(c_int32_t), intent(in) :: value
    integer(c_int64_t), intent(out), optional :: observed
    integer, intent(out), optional :: stat
    call symmap_signal_wait_until(signal, cmp, int(value, c_int64_t), observed, stat)
  end subroutine
end module
