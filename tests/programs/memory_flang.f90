! flang's own ALLOCATE and DEALLOCATE, on the slots that symmap fills. flang can't yet compile CUDA Fortran's
! attributes without NVIDIA's runtime, so this sets a descriptor's allocator index as they would.
program memory_flang
  use, intrinsic :: iso_c_binding
  implicit none

  interface
    integer(c_int) function symmap_kind_of(address) bind(c)
      import
      type(c_ptr), value :: address
    end function

    ! Gives the address of the descriptor that it is passed.
    type(c_ptr) function descriptor_of(array, ignored, zero) bind(c, name="memset")
      import
      real(c_double), allocatable :: array(:)
      integer(c_int), value :: ignored
      integer(c_size_t), value :: zero
    end function
  end interface

  real(c_double), allocatable, target, save :: array(:)
  integer :: slot

  do slot = 0, 4
    call try(array, slot, 1000_c_size_t)
  end do
  call try(array, 4, 2_c_size_t**58)

contains

  subroutine try(array, slot, count) bind(c)
    real(c_double), allocatable, target :: array(:)
    integer(c_int), value :: slot
    integer(c_size_t), value :: count
    integer(c_int8_t), pointer :: header(:)
    type(c_ptr) :: last
    integer :: status, kind

    ! Bits 1 to 3 of the header's last byte.
    call c_f_pointer(descriptor_of(array, 0, 0_c_size_t), header, [24])
    header(24) = ior(iand(header(24), 1_c_int8_t), int(2 * slot, c_int8_t))
    allocate (array(count), stat=status)
    if (status /= 0) then
      print '("slot ", i0, ": failed, allocated ", l1)', slot, allocated(array)
      return
    end if
    last = c_loc(array(count))
    kind = symmap_kind_of(last)
    deallocate (array, stat=status)
    print '("slot ", i0, ": kind ", i0, ", then ", i0)', slot, kind, symmap_kind_of(last)
  end subroutine
end program
