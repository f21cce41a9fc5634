! Halos, arrays that each start names, and operators, from Fortran. There are data directives alone, which flang can link.
program halos
  use, intrinsic :: iso_c_binding, only: c_bool, c_loc
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use symmap
  implicit none
  integer, parameter :: nx = 4, ny = 3
  type(symmap_team) :: team
  type(symmap_exchange) :: halo
  integer :: me, pes, next, previous, stat

  call symmap_init()
  team = symmap_team_world()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  call arrays_as_they_are()
  call only_the_inner_layer()
  call shared_nodes()
  call a_derived_type_of_reals()
  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  call mistakes()
  call symmap_exchange_free(halo)
  call symmap_finalize()

contains

  include "checks.inc"

  ! The grid is periodic both ways, and split along x. A cell's value says where it is.
  function whole(salt) result(u)
    integer, intent(in) :: salt
    real(real64) :: u(0:nx + 1, -1:ny + 2)
    integer :: i, j
    do j = -1, ny + 2
      u(:, j) = [(real(1000 * salt + 10 * modulo(me * nx + i - 1, pes * nx) + modulo(j - 1, ny), real64), i = 0, nx + 1)]
    end do
  end function

  subroutine fill(u, salt)
    real(real64), intent(out) :: u(0:nx + 1, -1:ny + 2)
    integer, intent(in) :: salt
    real(real64) :: full(0:nx + 1, -1:ny + 2)
    full = whole(salt)
    u = -1
    u(1:nx, 1:ny) = full(1:nx, 1:ny)
  end subroutine

  subroutine only_the_inner_layer()
    integer, target :: u(-1:4)
    type(symmap_exchange) :: inner
    u = me
    call symmap_halo_create(team, u, [2], [previous, next], .false., inner, depths=[1])
    call symmap_exchange_start_on(inner, u)
    call symmap_exchange_wait(inner)
    call symmap_exchange_free(inner)
    call check(all(u == [me, previous, me, me, next, me]), "only the inner layer")
  end subroutine

  subroutine one_routine_for_any_field(field)
    real(real64), intent(inout), target :: field(0:, -1:)
    call symmap_exchange_start_on(halo, field)
    call symmap_exchange_wait(halo)
  end subroutine

  subroutine arrays_as_they_are()
    real(real64), allocatable, target :: u(:, :), v(:, :), tracers(:, :, :)
    type(symmap_exchange) :: back
    integer :: k
    allocate(u(0:nx + 1, -1:ny + 2), v(nx + 2, ny + 4), tracers(0:nx + 1, -1:ny + 2, 4))
    call symmap_halo_create(team, u, [1, 2], [previous, next, me, me], .true., halo)
    call symmap_exchange_set_name(halo, "fields   ")
    call fill(u, 1)
    call fill(v, 2)
    do k = 1, 4
      call fill(tracers(:, :, k), 2 + k)
    end do
    !$omp target data map(tofrom: u, v, tracers)
    ! A copy of an argument would be made from these.
    u = 0
    v = 0
    tracers = 0
    call one_routine_for_any_field(u)
    call symmap_exchange_start_on(halo, v, tracers(:, :, 1:3:2), addresses=[c_loc(tracers(0, -1, 2))])
    call symmap_exchange_wait(halo)
    !$omp end target data
    call check(all(abs(u - whole(1)) < 0.5) .and. all(abs(v - whole(2)) < 0.5), "a halo")
    call check(all([(all(abs(tracers(:, :, k) - whole(2 + k)) < 0.5), k = 1, 3)]), "slices")
    call check(abs(tracers(0, 0, 4) + 1) < 0.5, "a slice that was left out")

    call symmap_exchange_reverse(halo, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM, back)
    u = 1
    call symmap_exchange_start_on(back, u)
    call symmap_exchange_wait(back)
    call check(nint(sum(u(1:nx, 1:ny))) == size(u) .and. nint(u(1, 2)) == 6 .and. nint(u(2, 1)) == 2, "the reverse")
    call symmap_exchange_free(back)
  end subroutine

  subroutine a_derived_type_of_reals()
    type :: velocity
      real(real32) :: x, y
    end type
    type(velocity), target :: v(2)
    type(symmap_exchange) :: x
    v = velocity(1, 2)
    call symmap_exchange_create(x)
    call symmap_exchange_set_op(x, SYMMAP_TYPE_FLOAT, SYMMAP_OP_SUM)
    call symmap_exchange_add(x, SYMMAP_SEND, next, 0, v(1:1))
    call symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, v(2:2))
    call symmap_exchange_commit(x)
    call symmap_exchange_start(x)
    call symmap_exchange_wait(x)
    call check(nint(v(2)%x) == 2 .and. nint(v(2)%y) == 4, "a sum of a derived type")
    call symmap_exchange_free(x)
  end subroutine

  subroutine shared_nodes()
    integer(int32), target :: model(5), most(5), longer(9)
    type(symmap_exchange) :: x
    call symmap_exchange_create(x)
    call symmap_exchange_set_base(x, model)
    call symmap_exchange_set_op(x, SYMMAP_TYPE_INT32, SYMMAP_OP_MAX)
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, model, [5, 1])
    call symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, model(1:5:4))
    call symmap_exchange_commit(x)
    most = int([-me, 0, 0, 0, me], int32)
    longer = int(me, int32)
    call symmap_exchange_start_on(x, most, longer)
    call symmap_exchange_wait(x)
    call check(all(most == [previous, 0, 0, 0, me]) .and. all(longer(4:6) == [me, max(me, previous), me]), "a maximum")
    call symmap_exchange_free(x)
  end subroutine

  subroutine pass_as_assumed_size(field)
    real(real64), target :: field(nx + 2, *)
    call symmap_exchange_start_on(halo, field, stat=stat)
  end subroutine

  subroutine mistakes()
    real(real64), target :: u(nx + 2, ny + 4), turned(ny + 4, nx + 2), flat(size(u) - 1), wide(2 * nx + 4, ny + 4)
    real(real32), target :: singles(nx + 2, ny + 4)
    integer(int64), target :: integers(nx + 2, ny + 4)
    logical(c_bool), target :: flags(8)
    type(symmap_exchange) :: x
    call fill(u, 0)
    call symmap_exchange_start_on(halo, u, turned, stat=stat)
    call refused('in exchange "fields": `a2` has the shape [7, 6], but the exchange was made for [6, 7]')
    call symmap_exchange_start_on(halo, flat, stat=stat)
    call refused("`a1` is too short")
    call symmap_exchange_start_on(halo, wide(::2, :), stat=stat)
    call refused("`a1` is not contiguous")
    call pass_as_assumed_size(u)
    call refused("is an assumed-size array")
    call symmap_exchange_start_on(halo, singles, stat=stat)
    call refused("has elements of 4 bytes")
    call symmap_exchange_start_on(halo, u, stat=stat, copy=SYMMAP_COPY_DEVICE)
    call refused("device")
    call check(abs(u(1, 1) + 1) < 0.5, "nothing is written")
    call symmap_exchange_reverse(halo, SYMMAP_TYPE_DOUBLE, SYMMAP_OP_SUM, x)
    call symmap_exchange_start_on(x, integers, stat=stat)
    call refused("is of another type")
    call symmap_exchange_free(x)
    call symmap_halo_create(team, u, [1], [previous, next, me, me], .true., x, stat)
    call refused("`widths` has 1 elements, where the call needs 2")
    call symmap_halo_create(team, u, [1, -1], [previous, next, me, me], .true., x, stat)
    call refused("a width can't be -1")
    call symmap_exchange_create(x)
    call symmap_exchange_set_op(x, SYMMAP_TYPE_INT32, SYMMAP_OP_SUM)
    call symmap_exchange_add(x, SYMMAP_RECEIVE, me, 0, flags)
    call symmap_exchange_commit(x, stat)
    call refused("is of another type")
    call symmap_exchange_free(x)
    call symmap_exchange_create(x)
    call symmap_exchange_set_base(x, u(2, 1), stat)
    call refused("`base` is a scalar")
    call symmap_exchange_set_base(x, u)
    call symmap_exchange_add(x, SYMMAP_SEND, next, 0, turned(1, :), stat)
    call refused("not within the base")
    call symmap_exchange_free(x)
  end subroutine
end program
