! Which copy an array means, from Fortran. There are data directives alone, which flang can link.
program copies
  use, intrinsic :: iso_fortran_env, only: int64
  use symmap
  implicit none
  integer(int64), parameter :: host = 1000, device = 500000
  integer :: me, pes, next, previous, last, stat

  call symmap_init()
  me = symmap_my_pe()
  pes = symmap_n_pes()
  next = modulo(me + 1, pes)
  previous = modulo(me - 1, pes)
  last = pes - 1
  call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
  call scalars()
  call transfers()
  call index_lists()
  call temporaries()
  call symmap_finalize()

contains

  include "checks.inc"

  subroutine scalars()
    integer(int64), target :: energy, most, all_pes(pes)
    energy = device + me
    !$omp target data map(to: energy)
    energy = host + me
    call symmap_allreduce(most, energy, SYMMAP_OP_MAX, stat)
    call refused("copy=SYMMAP_COPY_HOST or copy=SYMMAP_COPY_DEVICE")
    call symmap_broadcast(energy, 0, stat)
    call refused("copies on the host and on the device differ")
    call symmap_allreduce(most, energy, SYMMAP_OP_MAX, copy=SYMMAP_COPY_HOST)
    call check(most == host + last, "the host's scalar")
    call symmap_allreduce(most, energy, SYMMAP_OP_MAX, stat, copy=SYMMAP_COPY_DEVICE)
    call refused("has no device copy")
    call symmap_allgather(all_pes, energy, copy=SYMMAP_COPY_DEVICE, dest_copy=SYMMAP_COPY_HOST)
    call check(all_pes(pes) == device + last, "the device's scalar")
    call symmap_broadcast(energy, last, copy=SYMMAP_COPY_HOST)
    call check(energy == host + last, "a broadcast on the host")
    call symmap_broadcast(energy, last, stat, copy=SYMMAP_SEND)
    call refused("SYMMAP_COPY_")
    call symmap_allreduce(energy, int(me, int64), SYMMAP_OP_MAX)
    call check(energy == last, "the result on the host")
    energy = -1
    !$omp target update from(energy)
    call check(energy == last, "the result on the device")
    !$omp end target data
  end subroutine

  subroutine transfers()
    integer(int64), target :: u(4), inbox(4)
    type(symmap_ref) :: own, refs(pes)
    u = device + me
    inbox = 0
    !$omp target data map(to: u)
    !$omp target data map(tofrom: inbox)
    u = host + me
    call symmap_ref_of(inbox, own)
    call symmap_allgather(refs, own)
    call symmap_putmem(inbox(1:1), u(1:1), next)
    call symmap_putmem(inbox(2:2), u(2:2), next, copy=SYMMAP_COPY_HOST)
    call symmap_putmem_nbi(inbox(3:3), u(3:3), next, copy=SYMMAP_COPY_DEVICE)
    call symmap_ref_put(refs(next + 1), 24_int64, u(4:4), copy=SYMMAP_COPY_HOST)
    call symmap_barrier_all()
    call symmap_getmem(u, inbox, me, copy=SYMMAP_COPY_HOST)
    !$omp end target data
    !$omp end target data
    call check(all(inbox == [device, host, device, host] + previous) .and. all(u == inbox), "transfers")
  end subroutine

  subroutine index_lists()
    integer(int64), target :: u(4), got(2)
    integer, target :: list(1)
    type(symmap_exchange) :: x
    u = [10, 20, 30, 40]
    list = 4
    !$omp target data map(to: list)
    list = 2
    call symmap_exchange_create(x)
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, list, stat)
    call refused("indices_copy=SYMMAP_COPY_HOST or indices_copy=SYMMAP_COPY_DEVICE")
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, [1], stat, indices_copy=SYMMAP_COPY_DEVICE)
    call refused("has no device copy")
    call symmap_update(u, SYMMAP_OP_SUM, [me], list, [1_int64], indices_copy=SYMMAP_COPY_HOST)
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, list, indices_copy=SYMMAP_COPY_DEVICE)
    call symmap_exchange_add_indexed(x, SYMMAP_SEND, next, 0, u, list, indices_copy=SYMMAP_COPY_HOST)
    !$omp end target data
    call symmap_exchange_add(x, SYMMAP_RECEIVE, previous, 0, got)
    call symmap_exchange_commit(x)
    call symmap_exchange_start(x)
    call symmap_exchange_wait(x)
    call symmap_exchange_free(x)
    call check(all(got == [40, 21]), "index lists")
  end subroutine

  ! For a section that is not contiguous, the compiler gives this routine a copy.
  subroutine add_explicit_shape(x, face, n)
    type(symmap_exchange), intent(in) :: x
    integer, intent(in) :: n
    integer(int64), target :: face(n)
    call symmap_exchange_add(x, SYMMAP_SEND, next, 0, face, stat, copy=SYMMAP_COPY_DEVICE)
  end subroutine

  subroutine add_face(x, face)
    type(symmap_exchange), intent(in) :: x
    integer(int64), target, asynchronous :: face(:)
    call symmap_exchange_add(x, SYMMAP_SEND, next, 0, face, stat, copy=SYMMAP_COPY_DEVICE)
  end subroutine

  subroutine temporaries()
    integer(int64), target :: u(3, 3)
    type(symmap_exchange) :: x
    u = 0
    !$omp target data map(to: u)
    call symmap_exchange_create(x)
    call add_explicit_shape(x, u(1, :), 3)
    call refused("it may be a compiler's temporary")
    call add_face(x, u(1, :))
    call check(stat == 0, "an assumed-shape dummy")
    call symmap_exchange_free(x)
    !$omp end target data
  end subroutine
end program
