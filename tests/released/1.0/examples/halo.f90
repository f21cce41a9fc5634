! Heat flow along a ring of cells that is split unevenly between MPI ranks. The halos go straight from one rank's
! device copy to another's. Every rank checks its part against the same sums done on the host.
program halo
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use mpi
  use symmap
  implicit none
  integer, parameter :: cells = 1000, steps = 200, from_left = 1, from_right = 2
  real(real64), allocatable :: u(:), next(:)
  real(real64) :: inbox(2, 0:1), whole(cells), error
  integer(int64), pointer :: arrived(:)
  integer(int64) :: step
  integer :: me, ranks, left, right, first, n, turn, i, ierror

  call mpi_init(ierror)
  call symmap_init_comm(mpi_comm_world)
  me = symmap_my_pe()
  ranks = symmap_n_pes()
  left = modulo(me - 1, ranks)
  right = modulo(me + 1, ranks)

  whole = [(real(modulo(i * i, 97), real64), i = 1, cells)]
  first = start_of(me)
  n = start_of(me + 1) - first
  u = whole(first:first + n - 1)
  allocate(next(n))

  call symmap_signal_alloc(arrived, 2)
  !$omp target data map(tofrom: u) map(alloc: next, inbox)
  do step = 1, steps
    ! A neighbour can be one step ahead, but not two. So with two inboxes in turn, it never overwrites one in use.
    turn = int(modulo(step, 2_int64))
    call symmap_putmem_signal(inbox(from_left, turn), u(n), arrived(from_left), step, SYMMAP_SIGNAL_SET, right)
    call symmap_putmem_signal(inbox(from_right, turn), u(1), arrived(from_right), step, SYMMAP_SIGNAL_SET, left)
    call symmap_signal_wait_until(arrived(from_left), SYMMAP_CMP_GE, step)
    call symmap_signal_wait_until(arrived(from_right), SYMMAP_CMP_GE, step)

    !$omp target teams distribute parallel do
    do i = 1, n
      next(i) = smooth(merge(inbox(from_left, turn), u(max(i - 1, 1)), i == 1), u(i), &
                       merge(inbox(from_right, turn), u(min(i + 1, n)), i == n))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      u(i) = next(i)
    end do
  end do
  !$omp end target data
  call symmap_free(arrived)

  do step = 1, steps
    whole = smooth(cshift(whole, -1), whole, cshift(whole, 1))
  end do
  call mpi_allreduce(maxval(abs(u - whole(first:first + n - 1))), error, 1, mpi_double_precision, mpi_max, &
                     mpi_comm_world, ierror)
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
