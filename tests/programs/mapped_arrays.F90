! A halo, its reverse and a sum on mapped arrays, by their host addresses and by their device addresses. OpenACC maps them if it is on.
program mapped_arrays
  use, intrinsic :: iso_fortran_env, only: int64
  use symmap
  implicit none
  integer, parameter :: n = 40
  integer(int64), target :: u(n, n), sums(n * n)
  type(symmap_team) :: team
  type(symmap_exchange) :: halo, back
  integer :: me, pes, next, previous, way, i, stat

  call symmap_init()
  team = symmap_team_world()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  call symmap_halo_create(team, u, [1, 0], [previous, next, -1, -1], .false., halo)
  call symmap_exchange_reverse(halo, SYMMAP_TYPE_INT64, SYMMAP_OP_SUM, back)
  do way = 1, 2
    u(:, :) = cells_of(me)
    sums(:) = [(int(i + me, int64), i = 1, n * n)]
#ifdef _OPENACC
    !$acc data copy(u, sums)
    call spoil()
    if (way == 1) call communicate(u, sums)
    !$acc host_data use_device(u, sums)
    if (way == 2) call communicate(u, sums)
    !$acc end host_data
    !$acc end data
#else
    !$omp target data map(tofrom: u, sums)
    call spoil()
    if (way == 1) call communicate(u, sums)
    !$omp target data use_device_addr(u, sums)
    if (way == 2) call communicate(u, sums)
    !$omp end target data
    !$omp end target data
#endif
    associate (mine => cells_of(me), before => cells_of(previous), after => cells_of(next))
      call check(all(u(1, :) == before(n - 1, :)) .and. all(u(n, :) == after(2, :)), "the ghosts")
      call check(all(u(2, :) == 2 * mine(2, :)) .and. all(u(3:n - 2, :) == mine(3:n - 2, :)), "the reverse")
    end associate
    call check(all(sums == [(int(i + pes - 1, int64), i = 1, n * n)]), "the maximum")
  end do
  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  call symmap_exchange_start_on(halo, u(:, 2:), stat=stat)
  call refused("has the shape [40, 39]")
  call symmap_exchange_free(halo)
  call symmap_exchange_free(back)
  call symmap_finalize()

contains

  include "checks.inc"

  function cells_of(pe) result(cells)
    integer, intent(in) :: pe
    integer(int64) :: cells(n, n)
    integer :: cell
    cells = reshape([(int(pe * n * n + cell, int64), cell = 1, n * n)], [n, n])
  end function

  ! A call that used the host's copies would be found out.
  subroutine spoil()
    u(:, :) = -1
    sums(:) = -1
  end subroutine

  subroutine communicate(grid, numbers)
    integer(int64), asynchronous, target :: grid(n, n), numbers(n * n)
    call symmap_exchange_start_on(halo, grid)
    call symmap_exchange_wait(halo)
    call symmap_exchange_start_on(back, grid)
    call symmap_exchange_wait(back)
    call symmap_team_allreduce(team, numbers, numbers, SYMMAP_OP_MAX)
  end subroutine

end program
