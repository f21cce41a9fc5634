! symmap inside target regions, for gfortran. Compile this file and symmap_device_bodies.c with your program, after symmap.f90.
! docs/kernels.md is the manual.
!
! The procedures are those of symmap_device.h, which documents them. Data is given by its first element, or as a contiguous
! array, and lengths count bytes.
module symmap_device
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t, c_ptr, c_size_t
  use symmap, only: symmap_peers
  implicit none
  private

  public :: symmap_device_putmem, symmap_device_getmem, symmap_device_putmem_signal, symmap_device_signal_wait_until
  public :: symmap_device_fence, symmap_device_uint64_atomic_fetch_add, symmap_device_ptr

  interface
    subroutine symmap_device_putmem(peers, dest, source, bytes, pe) bind(C, name="symmap_device_putmem_f")
      import
      !$omp declare target
      !GCC$ attributes no_arg_check :: dest, source
      type(symmap_peers), intent(in) :: peers
      type(*) :: dest(*), source(*)
      integer(c_size_t), value :: bytes
      integer(c_int), value :: pe
    end subroutine
    subroutine symmap_device_getmem(peers, dest, source, bytes, pe) bind(C, name="symmap_device_getmem_f")
      import
      !$omp declare target
      !GCC$ attributes no_arg_check :: dest, source
      type(symmap_peers), intent(in) :: peers
      type(*) :: dest(*), source(*)
      integer(c_size_t), value :: bytes
      integer(c_int), value :: pe
    end subroutine
    subroutine symmap_device_putmem_signal(peers, dest, source, bytes, signal, value, op, pe) &
        bind(C, name="symmap_device_putmem_signal_f")
      import
      !$omp declare target
      !GCC$ attributes no_arg_check :: dest, source
      type(symmap_peers), intent(in) :: peers
      type(*) :: dest(*), source(*)
      integer(c_size_t), value :: bytes
      integer(c_int64_t) :: signal
      integer(c_int64_t), value :: value
      integer(c_int), value :: op, pe
    end subroutine
    subroutine symmap_device_signal_wait_until(peers, signal, cmp, value, observed) &
        bind(C, name="symmap_device_signal_wait_until_f")
      import
      !$omp declare target
      type(symmap_peers), intent(in) :: peers
      integer(c_int64_t) :: signal
      integer(c_int), value :: cmp
      integer(c_int64_t), value :: value
      integer(c_int64_t), intent(out), optional :: observed
    end subroutine
    subroutine symmap_device_fence(peers) bind(C, name="symmap_device_fence_f")
      import
      !$omp declare target
      type(symmap_peers), intent(in) :: peers
    end subroutine
    subroutine symmap_device_uint64_atomic_fetch_add(peers, dest, value, pe, old) &
        bind(C, name="symmap_device_uint64_atomic_fetch_add_f")
      import
      !$omp declare target
      type(symmap_peers), intent(in) :: peers
      integer(c_int64_t) :: dest
      integer(c_int64_t), value :: value
      integer(c_int), value :: pe
      integer(c_int64_t), intent(out), optional :: old
    end subroutine
    type(c_ptr) function symmap_device_ptr(peers, address, pe) bind(C, name="symmap_device_ptr_f")
      import
      !$omp declare target
      !GCC$ attributes no_arg_check :: address
      type(symmap_peers), intent(in) :: peers
      type(*) :: address(*)
      integer(c_int), value :: pe
    end function
  end interface
end module
