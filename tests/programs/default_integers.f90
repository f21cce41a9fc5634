! Plain integers everywhere, whatever kind the compiler gives them. With an argument, PE 0 meets a STOP.
program default_integers
  use, intrinsic :: iso_fortran_env, only: int64
  use symmap
  implicit none
  integer(int64), pointer :: signals(:)
  integer :: me, pes, step, stat, inbox(4), outbox(4)

  call symmap_init()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  call symmap_signal_alloc(signals, 1)
  if (me == 0 .and. command_argument_count() > 0) stop "the grid file is missing"
  if (command_argument_count() > 0) call symmap_signal_wait_until(signals(1), SYMMAP_CMP_EQ, 1)
  !$omp target data map(from: inbox)
  do step = 1, 3
    outbox = 10 * me + step
    call symmap_barrier_all()
    call symmap_putmem_signal(inbox, outbox, signals(1), step, SYMMAP_SIGNAL_SET, modulo(me + 1, pes))
    call symmap_signal_wait_until(signals(1), SYMMAP_CMP_EQ, step)
  end do
  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  ! With 8 bytes, its lower half is PE 0.
  call symmap_putmem(inbox, outbox, ishft(1, bit_size(me) - 2), stat)
  if (stat /= SYMMAP_ERROR_NO_SUCH_PE) error stop "CHECK failed: stat"
  !$omp end target data
  if (any(inbox /= 10 * modulo(me - 1, pes) + 3)) error stop "CHECK failed: inbox"
  call symmap_finalize()
end program
