! Asymmetric maps and references, from Fortran. There are data directives alone, which flang can link.
program references
  use, intrinsic :: iso_c_binding, only: c_size_t
  use symmap
  implicit none
  real(8), allocatable, target :: u(:)
  real(8) :: seen(3)
  type(symmap_ref) :: mine, unset
  type(symmap_ref), allocatable :: refs(:)
  integer :: me, pes, next, previous, i, stat

  call symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC)
  call symmap_init()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  allocate(refs(0:pes - 1))

  ! One PE alone maps and unmaps.
  if (me == 0) then
    allocate(u(7))
    !$omp target enter data map(alloc: u)
    !$omp target exit data map(delete: u)
    deallocate(u)
  end if

  allocate(u(10 + me))
  u = [(real(100 * me + i, 8), i = 1, size(u))]
  !$omp target enter data map(to: u)
  call symmap_ref_of(u(3:), mine)
  call symmap_allgather(refs, mine)
  call symmap_ref_get(seen, refs(next), 0_c_size_t)
  call symmap_ref_put(refs(next), 24_c_size_t, u(1:2))
  call symmap_barrier_all()
  !$omp target update from(u)
  call check(all(nint(seen) == 100 * next + [3, 4, 5]) .and. all(nint(u(6:7)) == 100 * previous + [1, 2]), "the data")
  call check(.not. symmap_is_symmetric(u), "the scope")

  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  call symmap_ref_put(refs(next), 0_c_size_t, u(1:5:2), stat)
  call refused("`source` is not contiguous")
  call symmap_ref_get(seen, refs(next), 8_c_size_t * (6 + next), stat)
  call refused("past the end")
  call symmap_ref_get(seen, unset, 0_c_size_t, stat)
  call refused("all zeros")
  call symmap_ref_of(seen, mine, stat)
  call refused("not mapped")
  !$omp target exit data map(delete: u)
  call symmap_barrier_all()
  call symmap_ref_get(seen, refs(next), 0_c_size_t, stat)
  call refused("stale")
  call symmap_finalize()

contains

  include "checks.inc"
end program
