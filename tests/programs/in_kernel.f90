! Each procedure of the module for kernels.
program in_kernel
  use, intrinsic :: iso_c_binding
  use symmap
  use symmap_device
  implicit none
  integer, parameter :: n = 50
  type(symmap_peers) :: peers
  integer(c_int64_t), pointer :: flags(:)
  real(c_double) :: u(n, 0:3)
  integer :: me, pes, next, previous, wrong, stat

  call symmap_init()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  u = me
  wrong = 0
  !$omp target enter data map(to: u)

  call symmap_get_peers(peers)
  call symmap_device_signal_alloc(flags, 3)
  call run(flags, u, wrong)

  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  !$omp target firstprivate(peers)
  call symmap_device_putmem(peers, u(n, 3), u, 16_c_size_t, next)
  !$omp end target
  call symmap_barrier_all(stat)
  !$omp target exit data map(from: u)
  if (wrong /= 0 .or. stat /= SYMMAP_ERROR_OUT_OF_BOUNDS .or. int(u(n, 3)) /= -1 - previous) error stop "CHECK failed"
  call symmap_free(flags)
  call symmap_finalize()
contains
  subroutine run(flags, u, wrong)
    integer(c_int64_t) :: flags(3), step, seen
    real(c_double) :: u(n, 0:3), got
    real(c_double), pointer :: theirs
    integer :: wrong, i
    !$omp target firstprivate(peers) is_device_ptr(flags) map(wrong)
    do step = 1, 20
      u(:, 1) = real(100 * step + me, c_double)
      call symmap_device_putmem_signal(peers, u(1, 0), u(1, 1), 8_c_size_t * n, flags(1), step, SYMMAP_SIGNAL_SET, next)
      call symmap_device_signal_wait_until(peers, flags(1), SYMMAP_CMP_GE, step)
      if (any(int(u(:, 0)) /= 100 * step + previous)) wrong = wrong + 1
      call symmap_device_uint64_atomic_fetch_add(peers, flags(2), 1_c_int64_t, previous)
      call symmap_device_signal_wait_until(peers, flags(2), SYMMAP_CMP_GE, step)
    end do
    !$omp end target

    !$omp target teams distribute parallel do firstprivate(peers) is_device_ptr(flags) private(got, seen) reduction(+: wrong)
    do i = 1, n
      call symmap_device_getmem(peers, got, u(i, 1), 8_c_size_t, next)
      call symmap_device_putmem(peers, u(i, 2), got, 8_c_size_t, next)
      call symmap_device_fence(peers)
      call symmap_device_uint64_atomic_fetch_add(peers, flags(3), 2_c_int64_t, next, old=seen)
      if (seen >= 2 * n .or. modulo(seen, 2_c_int64_t) /= 0) wrong = wrong + 1
    end do

    ! The host waits for the previous PE's kernel.
    call symmap_signal_wait_until(flags(3), SYMMAP_CMP_EQ, 2 * n)
    !$omp target firstprivate(peers) is_device_ptr(flags) private(theirs, seen) map(wrong)
    call symmap_device_signal_wait_until(peers, flags(3), SYMMAP_CMP_NE, 0_c_int64_t, observed=seen)
    if (seen /= 2 * n .or. any(int(u(:, 2)) /= 2000 + me)) wrong = wrong + 1
    call c_f_pointer(symmap_device_ptr(peers, u(n, 3), next), theirs)
    theirs = -1 - me
    !$omp end target
    call symmap_barrier_all()
  end subroutine
end program
