! Heat spreads over a square plate that is split among the ranks. This version uses MPI alone, and docs/tutorial.md ports it.
program plate_mpi
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi
  implicit none
  integer, parameter :: n = 60, steps = 200
  ! This rank has nx by ny cells, after the first x_offset and y_offset. Its arrays have one ghost cell more on every side.
  integer :: nx, ny, x_offset, y_offset
  ! The ranks to the left, to the right, below and above.
  integer :: neighbours(4)
  integer :: grid, rank, step, i, j, ierror
  real(real64), allocatable, target :: u(:, :), v(:, :)
  real(real64) :: heat

  call mpi_init(ierror)
  call split_plate()
  allocate(u(0:nx + 1, 0:ny + 1), v(0:nx + 1, 0:ny + 1), source=0.0_real64)
  do j = 1, ny
    do i = 1, nx
      u(i, j) = modulo((x_offset + i) * (y_offset + j), 17)
    end do
  end do

  !$omp target data map(to: u, v)
  do step = 1, steps, 2
    call advance(v, u)
    call advance(u, v)
  end do
  heat = total_heat(u)
  !$omp end target data

  if (rank == 0) print '(a, f0.4)', "total heat: ", heat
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
    real(real64), intent(inout) :: u(0:(nx + 2) * (ny + 2) - 1)
    integer, parameter :: opposites(4) = [2, 1, 4, 3]
    integer :: pitch, counts(4), strides(4), edges(4), ghosts(4), side, opposite, length, stride, edge, ghost, k
    real(real64) :: outbox(n), inbox(n)
    pitch = nx + 2
    counts = [ny, ny, nx, nx]
    strides = [pitch, pitch, 1, 1]
    edges = [pitch + 1, pitch + nx, pitch + 1, ny * pitch + 1]
    ghosts = [pitch, pitch + nx + 1, 1, (ny + 1) * pitch + 1]
    do side = 1, 4
      opposite = opposites(side)
      length = counts(side)
      stride = strides(side)
      edge = edges(side)
      ghost = ghosts(opposite)
      !$omp target teams distribute parallel do map(from: outbox)
      do k = 1, length
        outbox(k) = u(edge + (k - 1) * stride)
      end do
      call mpi_sendrecv(outbox, length, mpi_double_precision, neighbours(side), 0, &
                        inbox, length, mpi_double_precision, neighbours(opposite), 0, grid, mpi_status_ignore, ierror)
      if (neighbours(opposite) == mpi_proc_null) cycle
      !$omp target teams distribute parallel do map(to: inbox)
      do k = 1, length
        u(ghost + (k - 1) * stride) = inbox(k)
      end do
    end do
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
    call mpi_allreduce(part, total, 1, mpi_double_precision, mpi_sum, grid, ierror)
  end function
end program
