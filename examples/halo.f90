! Heat flow along a ring of cells that is split unevenly between MPI ranks. The halos go straight from one rank's
! device copy to another's. Every rank checks its part against the same sums done on the host.
program halo
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi
  use symmap
  implicit none
  integer, parameter :: cells = 1000, steps = 200
  real(real64), allocatable, target :: u(:)
  real(real64), allocatable :: next(:)
  real(real64) :: whole(cells), error
  type(symmap_exchange) :: x
  integer :: me, ranks, left, right, first, n, step, i, ierror

  call mpi_init(ierror)
  call symmap_init_comm(mpi_comm_world)
  me = symmap_my_pe()
  ranks = symmap_n_pes()
  left = modulo(me - 1, ranks)
  right = modulo(me + 1, ranks)

  whole = [(real(modulo(i * i, 97), real64), i = 1, cells)]
  first = start_of(me)
  n = start_of(me + 1) - first
  allocate(u(0:n + 1), next(n))
  u(1:n) = whole(first:first + n - 1)

  !$omp target data map(tofrom: u) map(alloc: next)
  call symmap_halo_create(symmap_team_world(), u, [1], [left, right], .false., x)
  do step = 1, steps
    call symmap_exchange_start_on(x, u)
    call symmap_exchange_wait(x)
    !$omp target teams distribute parallel do
    do i = 1, n
      next(i) = smooth(u(i - 1), u(i), u(i + 1))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      u(i) = next(i)
    end do
  end do
  call symmap_exchange_free(x)
  !$omp end target data

  do step = 1, steps
    whole = smooth(cshift(whole, -1), whole, cshift(whole, 1))
  end do
  call symmap_allreduce(error, maxval(abs(u(1:n) - whole(first:first + n - 1))), SYMMAP_OP_MAX)
  if (.not. error < 1e-9_real64) error stop "the answer is wrong"
  if (me == 0) print '(a, i0, a)', "halo: correct on ", ranks, " ranks"
  call symmap_finalize()
  call mpi_finalize(ierror)

contains

  ! Later ranks get more cells. Each has at least one.
  integer function start_of(rank)
    integer, intent(in) :: rank
    if (ranks > cells) error stop "there are more ranks than cells"
    start_of = 1 + rank + (cells - ranks) * rank**2 / ranks**2
  end function

  elemental real(real64) function smooth(before, here, after)
    !$omp declare target
    real(real64), intent(in) :: before, here, after
    smooth = here + (before - 2 * here + after) / 4
  end function
end program
