! The Fortran module. It has data directives only, as flang can't link a kernel for the host-offload device.
#define CHECK(condition) call check(condition, __LINE__)
#define REFUSED(code, text) call check(stat == code .and. index(symmap_last_error(), text) > 0, __LINE__)
program module_test
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit, int64
  use symmap
  implicit none
  type :: particle
    real(c_double) :: mass
    integer :: id
  end type
  integer :: me, pes, next, previous, stat
  character(32) :: name

  call symmap_init()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  CHECK(symmap_node_pe() == me)
  call get_command_argument(1, name)
  if (name == "fatal") call fatal()
  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  call any_type_and_rank()
  call uneven_allocatables()
  call descriptors()
  call sections()
  call refusals()
  call empty_and_assumed_size()
  call peers_of_other_shapes()
  call signals_and_atomics()
  call scopes_and_statistics()
  call pointer_components()
  call symmap_finalize(stat)
  CHECK(stat == SYMMAP_SUCCESS)

contains

  subroutine check(condition, line)
    logical, intent(in) :: condition
    integer, intent(in) :: line
    if (condition) return
    write(error_unit, '(a, i0, 2a)') "CHECK failed at line ", line, ": ", symmap_last_error()
    error stop 3
  end subroutine

  subroutine any_type_and_rank()
    complex(c_double) :: z(2, 3, 2), z_in(2, 3, 2)
    type(particle) :: p(3), p_in(3)
    character(5) :: words(2), words_in(2)
    integer(c_int8_t) :: one, one_in
    z = cmplx(me, 1, c_double)
    p = particle(0.5, me)
    words = repeat(achar(65 + me), 5)
    one = int(me, c_int8_t)
    !$omp target data map(to: z, p, words, one) map(from: z_in, p_in, words_in, one_in)
    ! Only the device copies hold the right values.
    z = -1
    p%id = -1
    words = ""
    one = -1
    call symmap_barrier_all()
    call symmap_putmem(z_in, z, next)
    call symmap_putmem_nbi(p_in, p, next)
    call symmap_getmem(words_in, words, previous)
    call symmap_getmem_nbi(one_in, one, previous)
    call symmap_fence()
    call symmap_quiet()
    call symmap_barrier_all()
    !$omp end target data
    CHECK(all(nint(real(z_in)) == previous .and. nint(aimag(z_in)) == 1))
    CHECK(all(p_in%id == previous) .and. one_in == previous)
    CHECK(all(words_in == repeat(achar(65 + previous), 5)))
  end subroutine

  subroutine uneven_allocatables()
    integer, allocatable :: before(:), a(:, :)
    integer, pointer :: b(:), view(:)
    integer :: last, i
    allocate(before(1 + 300 * me), a(2, 3 + 100 * me), b(4))
    a = reshape([(1000 * me + i, i = 1, size(a))], shape(a))
    !$omp target data map(alloc: before) map(to: a) map(from: b)
    call symmap_barrier_all()
    CHECK(symmap_size_on(a, next) == 8 * (3 + 100 * next))
    call symmap_putmem(b, a(:, 2:3), next)
    ! Past the end of this PE's array, a larger peer is reached through the device address.
    call c_f_pointer(symmap_ptr(a, me), view, [symmap_size_on(a, next) / 4])
    call symmap_getmem(last, view(size(view)), next)
    CHECK(last == 1000 * next + size(view))
    call symmap_barrier_all()
    !$omp end target data
    CHECK(all(b == 1000 * previous + [3, 4, 5, 6]))
    deallocate(b)
  end subroutine

  ! One PE alone maps new descriptors of data that is present. If that were collective, the PEs would disagree.
  subroutine descriptors()
    integer, allocatable, target :: a(:)
    integer, pointer :: alias(:)
    type(symmap_stats) :: before, after
    allocate(a(10 + me))
    call symmap_get_stats(before)
    !$omp target enter data map(alloc: a)
    if (me == 0) then
      call map_again(a)
      alias => a(2:5)
      !$omp target data map(alloc: alias)
      CHECK(symmap_is_symmetric(alias))
      !$omp end target data
    end if
    call symmap_barrier_all(stat)
    CHECK(stat == SYMMAP_SUCCESS)
    !$omp target exit data map(release: a)
    call symmap_get_stats(after)
    CHECK(after%allocations == before%allocations + 1 .and. .not. symmap_is_symmetric(a))
  end subroutine

  subroutine map_again(x)
    integer :: x(:)
    !$omp target data map(alloc: x)
    CHECK(symmap_is_symmetric(x))
    !$omp end target data
  end subroutine

  subroutine sections()
    integer :: grid(4, 3, 2), copy(4, 3, 2), face(3, 2), block(2, 3), i
    grid = reshape([(100 * me + i, i = 1, 24)], shape(grid))
    copy = 0
    !$omp target data map(to: grid) map(tofrom: copy)
    grid = -1
    call symmap_barrier_all()
    call symmap_put2d(copy(4, :, :), grid(1, :, :), next)
    call symmap_get2d(face, grid(2, :, :), next)
    call symmap_get2d(block, grid(2:3, :, 2), next)
    call symmap_putmem(copy(1:0, 1, 1), grid(3:1, 1, 1), next, stat)
    CHECK(stat == SYMMAP_SUCCESS)
    call symmap_barrier_all()
    !$omp end target data
    grid = reshape([(i, i = 1, 24)], shape(grid))
    CHECK(all(copy(4, :, :) == 100 * previous + grid(1, :, :)) .and. all(copy(1:3, :, :) == 0))
    CHECK(all(face == 100 * next + grid(2, :, :)) .and. all(block == 100 * next + grid(2:3, :, 2)))
  end subroutine

  subroutine refusals()
    integer :: a(4, 4), b(4, 4), unmapped(4)
    integer(int64) :: wide(2)
    type(particle) :: p(4)
    a = 1
    b = 0
    !$omp target data map(to: a, p) map(tofrom: b)
    call symmap_barrier_all()
    call symmap_putmem(b(:, 1), a(1, :), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`source` is not contiguous")
    call symmap_putmem(b(1, :), a(:, 1), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`dest` is not contiguous")
    call symmap_getmem(b(4:1:-1, 1), a(:, 1), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`dest` is not contiguous")
    call symmap_putmem(b(:, 1), p%id, next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`source` is not contiguous")
    call pass_on(b(:, 1), a(1, :), a)
    call symmap_put2d(b, a(1:4:3, 1:4:3), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`source` is not made of contiguous rows")
    call symmap_put2d(b(1:2, 1:3), a(1:3, 1:2), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "same shape")
    call symmap_putmem(b(:, 1), a, next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`dest` has 16 bytes, and `source` 64")
    call symmap_putmem(b, wide, next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "one type and kind")
    call symmap_putmem(b(2, 4), a(:, 1), next, stat)
    REFUSED(SYMMAP_ERROR_OUT_OF_BOUNDS, "past the end")
    call symmap_putmem(unmapped, a(:, 1), next, stat)
    CHECK(stat < 0 .and. symmap_size_on(unmapped, next) < 0)
    call symmap_putmem(b, a, pes, stat)
    REFUSED(SYMMAP_ERROR_NO_SUCH_PE, "exist")
    call symmap_barrier_all()
    !$omp end target data
    CHECK(all(b == 0))
  end subroutine

  subroutine pass_on(dest, strided, endless)
    integer :: dest(:), strided(:), endless(*)
    call symmap_putmem(dest, strided, next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "`source` is not contiguous")
    call symmap_putmem(dest, endless, next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "assumed-size")
  end subroutine

  subroutine empty_and_assumed_size()
    integer :: a(8), b(4, 4), low, high
    a = 0
    b = 0
    low = 3
    !$omp target data map(tofrom: a, b)
    call symmap_barrier_all()
    do high = low - 3, low - 1
      call symmap_putmem(a(low:high), [7, 7], next, stat)
      CHECK(stat == SYMMAP_ERROR_ARGUMENT)
      call symmap_putmem(b(:, low:high), [7, 7], next, stat)
      CHECK(stat == SYMMAP_ERROR_ARGUMENT)
    end do
    call put_into(a)
    call symmap_barrier_all()
    !$omp end target data
    CHECK(all(a == [5, 6, 0, 0, 0, 0, 0, 0]) .and. all(b == 0))
  end subroutine

  subroutine put_into(endless)
    integer :: endless(*)
    call symmap_putmem(endless, [5, 6], next, stat)
    CHECK(stat == SYMMAP_SUCCESS)
  end subroutine

  subroutine peers_of_other_shapes()
    real(c_double), allocatable, target :: wider(:, :, :), deeper(:, :), longer(:)
    real(c_double), pointer :: far
    allocate(wider(-1:10 + me, 8, 4), deeper(6, 4 + me), longer(12 + me))
    wider = me
    deeper = me
    !$omp target data map(tofrom: wider, deeper) map(alloc: longer)
    call symmap_barrier_all()
    call symmap_put2d(wider(-1:0, :, :), wider(7:8, :, :), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "has another shape on PE")
    call symmap_get2d(wider(-1:0, 1:3, 1), wider(7:8, 1:3, 1), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "has another shape on PE")
    call symmap_put2d(wider(0, 1:3, 1), wider(7, 1:3, 1), next, stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "has another shape on PE")
    call symmap_put2d(longer(1:10:3), deeper(5, 1:4), next, stat)
    CHECK(stat == SYMMAP_SUCCESS)
    call symmap_put2d(deeper(1:1, 1:4), deeper(5:5, 1:4), next, stat)
    CHECK(stat == SYMMAP_SUCCESS)
    call symmap_put2d(deeper(2:2, 1:4:2), deeper(5:5, 1:2), next, stat)
    CHECK(stat == SYMMAP_SUCCESS)
    ! The last element of the next PE's copy.
    call c_f_pointer(symmap_at(deeper, 8_c_size_t * (6 * (4 + next) - 1)), far)
    call symmap_putmem(far, -1.0_c_double, next, stat)
    call symmap_barrier_all()
    !$omp end target data
    CHECK(all(nint(wider) == me) .and. all(nint(deeper(1, 1:4)) == previous) .and. nint(deeper(6, 4 + me)) == -1)
    CHECK(all(nint(deeper(2, 1:4)) == [previous, me, previous, me]))
  end subroutine

  ! One PE alone maps descriptors of data that is present.
  subroutine pointer_components()
    type :: view
      integer :: tag
      real(c_double), pointer :: p(:), q(:), one
    end type
    type(view), save :: v, w, x
    real(c_double), allocatable, target :: a(:)
    allocate(a(8))
    v%p => a
    w%p => a
    w%q => a(3:5)
    x%one => a(2)
    !$omp target data map(alloc: a)
    if (me == 0) then
      !$omp target enter data map(to: v%p)
      !$omp target enter data map(to: w%p, w%q)
      !$omp target enter data map(to: x%one)
      !$omp target exit data map(release: v%p, w%p, w%q, x%one)
    end if
    call symmap_barrier_all(stat)
    CHECK(stat == SYMMAP_SUCCESS)
    !$omp end target data
  end subroutine

  subroutine fatal()
    integer :: a(4, 4)
    !$omp target data map(alloc: a)
    call symmap_putmem(a(:, 1), a(1, :), next)
    !$omp end target data
  end subroutine

  subroutine signals_and_atomics()
    integer(int64), pointer :: signals(:)
    integer(int64) :: words(3), old
    words = 0
    call symmap_signal_alloc(signals, 2)
    !$omp target data map(tofrom: words)
    call symmap_barrier_all()
    call symmap_uint64_atomic_add(words(1), 5_int64, next)
    call symmap_uint64_atomic_xor(words(2), 6_int64, next)
    call symmap_quiet()
    call symmap_uint64_atomic_fetch_add(words(1), 2_int64, next, old)
    CHECK(old == 5)
    call symmap_uint64_atomic_swap(words(2), 8_int64, next, old)
    CHECK(old == 6)
    call symmap_uint64_atomic_compare_swap(words(2), 8_int64, 9_int64, next, old)
    CHECK(old == 8)
    call symmap_putmem_signal(words(3), old, signals(2), 4_int64, SYMMAP_SIGNAL_ADD, next)
    call symmap_signal_wait_until(signals(2), SYMMAP_CMP_GT, 0_int64, old)
    CHECK(old == 4)
    call symmap_barrier_all()
    !$omp end target data
    CHECK(all(words == [7, 9, 8]))
    call symmap_free(signals, stat)
    CHECK(stat == SYMMAP_SUCCESS .and. .not. associated(signals))
  end subroutine

  subroutine scopes_and_statistics()
    integer :: own(3), shared(25)
    type(symmap_buffer_stats), allocatable :: live(:)
    call symmap_scope_begin(SYMMAP_SCOPE_LOCAL)
    !$omp target enter data map(alloc: own)
    call symmap_scope_end()
    !$omp target enter data map(alloc: shared)
    CHECK(symmap_is_symmetric(shared) .and. .not. symmap_is_symmetric(own))
    call symmap_get_buffers(SYMMAP_BUFFERS_LIVE, live)
    CHECK(size(live) == 1)
    CHECK(live(1)%bytes == 100 .and. index(live(1)%place, "module") == 1)
    !$omp target exit data map(release: own, shared)
    call symmap_scope_end(stat)
    REFUSED(SYMMAP_ERROR_ARGUMENT, "no scope is open")
  end subroutine
end program
