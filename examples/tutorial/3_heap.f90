! The program of 2_team.f90, on the symmetric heap. At the end, each rank puts its part of the plate straight into rank 0's
! device copy of the whole. docs/tutorial.md explains the changes.
program plate_heap
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi
  use symmap
  implicit none
  integer, parameter :: n = 60, steps = 200
  ! This rank has nx by ny cells, after the first x_offset and y_offset. Its arrays have one ghost cell more on every side.
  integer :: nx, ny, x_offset, y_offset
  ! The ranks to the left, to the right, below and above.
  integer :: neighbours(4)
  integer :: grid, rank, step, i, j, ierror
  real(real64), allocatable, target :: u(:, :), v(:, :)
  real(real64) :: heat
  type(symmap_team) :: team
  type(symmap_exchange) :: halo

  call mpi_init(ierror)
  call split_plate()
  allocate(u(0:nx + 1, 0:ny + 1), v(0:nx + 1, 0:ny + 1), source=0.0_real64)
  do j = 1, ny
    do i = 1, nx
      u(i, j) = modulo((x_offset + i) * (y_offset + j), 17)
    end do
  end do

  call symmap_init_comm(grid)
  team = symmap_team_world()
  call symmap_halo_create(team, u, [1, 1], neighbours, .false., halo)

  !$omp target data map(to: u, v)
  do step = 1, steps, 2
    call advance(v, u)
    call advance(u, v)
  end do
  heat = total_heat(u)
  call print_centre(u)
  !$omp end target data

  if (rank == 0) print '(a, f0.4)', "total heat: ", heat
  call symmap_exchange_free(halo)
  call symmap_finalize()
  call mpi_finalize(ierror)

contains

  subroutine split_plate()
    integer :: ranks, dims(2), place(2)
    call mpi_comm_size(mpi_comm_world, ranks, ierror)
    dims = 0
    call mpi_dims_create(ranks, 2, dims, ierror)
    call mpi_cart_create(mpi_comm_world, 2, dims, [.false., .false.], .false., grid, ierror)
    call mpi_comm_rank(grid, rank, ierror)
    call mpi_cart_coords(grid, rank, 2, place, ierror)
    call mpi_cart_shift(grid, 0, 1, neighbours(1), neighbours(2), ierror)
    call mpi_cart_shift(grid, 1, 1, neighbours(3), neighbours(4), ierror)
    x_offset = n * place(1) / dims(1)
    y_offset = n * place(2) / dims(2)
    nx = n * (place(1) + 1) / dims(1) - x_offset
    ny = n * (place(2) + 1) / dims(2) - y_offset
  end subroutine

  subroutine exchange(u)
    real(real64), intent(inout), target :: u(:, :)
    call symmap_exchange_start_on(halo, u)
    call symmap_exchange_wait(halo)
  end subroutine

  ! Each cell of `next` becomes the mean of its four neighbours in `u`.
  subroutine advance(next, u)
    real(real64), intent(inout), target :: next(0:nx + 1, 0:ny + 1), u(0:nx + 1, 0:ny + 1)
    integer :: x, y
    call exchange(u)
    !$omp target teams distribute parallel do collapse(2)
    do y = 1, ny
      do x = 1, nx
        next(x, y) = (u(x - 1, y) + u(x + 1, y) + u(x, y - 1) + u(x, y + 1)) / 4
      end do
    end do
  end subroutine

  function total_heat(u) result(total)
    real(real64), intent(in) :: u(0:nx + 1, 0:ny + 1)
    real(real64) :: part, total
    integer :: x, y
    part = 0
    !$omp target teams distribute parallel do collapse(2) reduction(+: part)
    do y = 1, ny
      do x = 1, nx
        part = part + u(x, y)
      end do
    end do
    call symmap_team_allreduce(team, total, part, SYMMAP_OP_SUM)
  end function

  subroutine print_centre(u)
    real(real64), intent(in) :: u(0:, 0:)
    real(real64) :: plate(n, n)
    !$omp target data map(from: plate)
    call symmap_put2d(plate(x_offset + 1:x_offset + nx, y_offset + 1:y_offset + ny), u(1:nx, 1:ny), 0)
    call symmap_barrier_all()
    !$omp end target data
    if (rank == 0) print '(a, f0.6)', "at the centre: ", plate(n / 2 + 1, n / 2 + 1)
  end subroutine
end program
