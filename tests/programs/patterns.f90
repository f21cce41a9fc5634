! Exchanges, collective calls and typed atomics, from Fortran. There are data directives alone, which flang can link.
program patterns
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use symmap
  implicit none
  integer :: me, pes, next, previous, stat

  call symmap_init()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  call sections()
  call collectives()
  call atomics_and_signals()
  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  call mistakes()
  call symmap_finalize()

contains

  include "checks.inc"

  function grid_of(pe) result(u)
    integer, intent(in) :: pe
    real(real64) :: u(6, 4, 3)
    integer :: i
    u = reshape([(real(1000 * pe + i, real64), i = 1, size(u))], shape(u))
  end function

  subroutine sections()
    real(real64), allocatable, target :: u(:, :, :)
    real(real64) :: theirs(6, 4, 3), expected(6, 4, 3)
    type(symmap_exchange) :: x
    logical :: done
    allocate(u(6, 4, 3))
    u = grid_of(me)
    theirs = grid_of(previous)
    expected = u
    expected(5:6, :, :) = theirs(2:1:-1, :, :)
    expected(3, 1:4:2, 2) = [theirs(4, 1, 1), theirs(1, 2, 1)]
    expected(4, 4, 3) = theirs(3, 3, 3)
    !$omp target data map(tofrom: u)
    ! A copy of a section would be made from these.
    u = -1
    call symmap_exchange_create(x)
    call symmap_exchange_add(x, SYMMAP_SEND, next, 0, u(2:1:-1, :, :))
    call symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, u(5:6, :, :))
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 1, u, [4, 7])
    call symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 1, u(3, 1:4:2, 2))
    call symmap_exchange_add(x, SYMMAP_SEND, next, 2, u(3, 3, 3))
    call symmap_exchange_add_indexed(x, SYMMAP_RECEIVE, previous, 2, u, [70_int64])
    call symmap_exchange_add(x, SYMMAP_SEND, next, 3, u(5:4, :, :))
    call symmap_exchange_add(x, SYMMAP_SEND, -1, 3, u)
    call symmap_exchange_commit(x)
    call symmap_exchange_start(x)
    call symmap_exchange_wait(x)
    call symmap_exchange_start(x)
    done = .false.
    do while (.not. done)
      call symmap_exchange_test(x, done)
    end do
    call symmap_exchange_free(x)
    call symmap_exchange_free(x)
    !$omp end target data
    call check(all(abs(u - expected) < 0.5), "sections")
  end subroutine

  subroutine collectives()
    real(real64), target :: total, table(5)
    real(real32) :: most(2)
    integer(int32) :: bits, gathered(2, pes), row(pes), column(pes)
    integer(int64) :: least
    character(5) :: word
    integer :: pe
    total = 0.5_real64 + me
    call symmap_allreduce(total, total, SYMMAP_OP_SUM)
    call symmap_allreduce(most, [real(me, real32), -real(me, real32)], SYMMAP_OP_MAX)
    call symmap_allreduce(bits, int(2**me, int32), SYMMAP_OP_OR)
    call symmap_allreduce(least, -2_int64**40 - me, SYMMAP_OP_MIN)
    call check(abs(2 * total - pes**2) < 0.1 .and. all(nint(most) == [pes - 1, 0]), "reals")
    call check(bits == 2**pes - 1 .and. least == -2_int64**40 - pes + 1, "integers")
    word = merge("hello", "     ", me == pes - 1)
    call symmap_broadcast(word, pes - 1)
    call symmap_allgather(gathered, int([me, -me], int32))
    call check(word == "hello" .and. all(gathered(2, :) == [(-pe, pe = 0, pes - 1)]), "broadcast and allgather")
    row = int([(10 * me + pe, pe = 0, pes - 1)], int32)
    call symmap_alltoall(column, row)
    call check(all(column == [(10 * pe + me, pe = 0, pes - 1)]), "alltoall")
    table = 0
    !$omp target data map(tofrom: table)
    call symmap_update(table, SYMMAP_OP_SUM, [next, 0, next], [1, 5, 1], [1.0_real64, 2.0_real64, real(me, real64)])
    !$omp end target data
    call check(all(abs(table - [1 + previous, 0, 0, 0, merge(2 * pes, 0, me == 0)]) < 0.1), "update")
  end subroutine

  subroutine atomics_and_signals()
    real(real32), target :: cells(2)
    real(real32) :: old
    integer(int64), pointer :: signals(:)
    logical :: holds
    integer :: which
    call symmap_signal_alloc(signals, 3)
    cells = 1
    !$omp target data map(tofrom: cells)
    call symmap_barrier_all()
    call symmap_atomic(cells(2), SYMMAP_OP_SUM, 2.0_real32, next, old)
    call symmap_atomic(signals(3), SYMMAP_OP_MAX, 4_int64, next)
    call symmap_signal_wait_any(signals, SYMMAP_CMP_EQ, 4, which)
    call symmap_signal_test(signals(3), SYMMAP_CMP_GT, 3, holds)
    call symmap_barrier_all()
    !$omp end target data
    call check(which == 3 .and. holds .and. all(nint([old, cells]) == [1, 1, 3]), "atomics")
  end subroutine

  subroutine mistakes()
    real(real64), target :: u(8)
    logical :: flag
    type(symmap_exchange) :: x
    u = 0
    call symmap_exchange_start(x, stat)
    call refused("the exchange is null")
    call symmap_exchange_create(x)
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, [1, 0], stat)
    call refused("index 2 of the list is 0, but indices start at 1")
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, [9], stat)
    call refused("the array has 8 elements")
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, [1.0], stat)
    call refused("not an array of integers")
    call symmap_allreduce(u(1:8:2), u(1:4), SYMMAP_OP_SUM, stat)
    call refused("`dest` is not contiguous")
    call symmap_allreduce(u(1), 1_int64, SYMMAP_OP_SUM, stat)
    call refused("have different types")
    call symmap_allreduce(u(1:2), u(3:5), SYMMAP_OP_SUM, stat)
    call refused("has 2 elements, where the call needs 3")
    call symmap_allreduce(flag, .true., SYMMAP_OP_OR, stat)
    call refused("no type that has operators")
    call symmap_update(u(1:4), SYMMAP_OP_SUM, [0], [5], [1.0_real64], stat)
    call refused("past the end of the table")
    call check(all(abs(u) < 0.1), "nothing is written")
  end subroutine
end program
