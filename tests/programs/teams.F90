! Teams from Fortran. With -DUSE_MPI or -DUSE_MPI_F08 they are on communicators, and otherwise split from the world team.
program teams
#if defined(USE_MPI)
  use mpi
#elif defined(USE_MPI_F08)
  use mpi_f08
#endif
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use symmap
  implicit none

  type(symmap_team) :: all, team, none
  integer :: rank, me, pes, status
#if defined(USE_MPI) || defined(USE_MPI_F08)
  call MPI_Init(status)
  call symmap_team_from_comm(MPI_COMM_WORLD, all)
#else
  call symmap_init()
  call symmap_set_default_scope(SYMMAP_SCOPE_ASYMMETRIC)
  all = symmap_team_world()
#endif
  rank = symmap_team_my_pe(all)
  call symmap_team_split(all, merge(1, 0, rank == 0), -rank, team)
  call symmap_team_split(all, -1, 0, none)
  call check(symmap_team_is_null(none) .and. .not. symmap_team_is_null(team), "a negative color")
  me = symmap_team_my_pe(team)
  pes = symmap_team_n_pes(team)
  call check(rank == 0 .or. me == pes - rank, "the order of the keys")

  call complex_numbers()
  call even_parts()
  call uneven_parts()
  call exchange()
  call mistakes()
  call symmap_team_barrier(team)
  call symmap_team_free(team)
  call check(symmap_team_is_null(team), "a freed team")
#if defined(USE_MPI) || defined(USE_MPI_F08)
  call symmap_init_comm(MPI_COMM_WORLD)
  call check(symmap_my_pe() == rank, "the start on a communicator")
  call symmap_finalize()
  call MPI_Finalize(status)
#else
  call symmap_finalize()
#endif

contains

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop "CHECK failed: " // what
  end subroutine

  subroutine complex_numbers()
    complex(real64), allocatable :: field(:, :)
    complex(real32) :: one, total
    allocate(field(40, 30))
    field = cmplx(me, 1, real64)
    !$omp target enter data map(to: field)
    field = 0
    call symmap_team_allreduce(team, field, field, SYMMAP_OP_SUM)
    !$omp target exit data map(from: field)
    call check(maxval(abs(field - cmplx(pes * (pes - 1) / 2, pes, real64))) < 1e-12_real64, "a complex sum")
    one = (1, -2)
    total = 0
    call symmap_team_reduce(team, total, one, SYMMAP_OP_SUM, pes - 1)
    call check(abs(total - merge(real(pes, real32), 0.0_real32, me == pes - 1) * one) < 1e-6, "a complex sum on the root")
  end subroutine

  subroutine even_parts()
    integer :: gathered(pes), swapped(pes), pe
    character(5) :: word
    word = merge("hello", "other", me == 0)
    call symmap_team_broadcast(team, word, 0)
    call symmap_team_broadcast(team, word(1:len_trim(word) - 5), 0)
    call symmap_team_allgather(team, gathered, me)
    call symmap_team_alltoall(team, swapped, [(10 * me + pe, pe = 0, pes - 1)])
    call check(word == "hello", "a text")
    call check(.not. any(gathered /= [(pe, pe = 0, pes - 1)] .or. swapped /= 10 * gathered + me), "even parts")
  end subroutine

  ! PE n has n elements for every PE.
  subroutine uneven_parts()
    complex(real64) :: source(pes * me), dest(pes * (pes - 1) / 2), expected(size(dest))
    integer :: counts(0:pes - 1), offsets(0:pes - 1), pe, i
    integer(int64) :: source_counts(pes), source_offsets(pes)
    counts = [(pe, pe = 0, pes - 1)]
    offsets = counts * (counts - 1) / 2
    source_counts = me
    source_offsets = me * counts
    source = [((cmplx(me, pe, real64), i = 1, me), pe = 0, pes - 1)]
    expected = [((cmplx(pe, me, real64), i = 1, pe), pe = 0, pes - 1)]
    call symmap_team_alltoallv(team, dest, counts, offsets, source, source_counts, source_offsets)
    call check(.not. any(abs(dest - expected) > 0), "alltoallv")
    call symmap_team_allgatherv(team, dest, counts, offsets, source(:me))
    call check(.not. any(abs(dest - expected%re) > 0), "allgatherv")
  end subroutine

  subroutine exchange()
    integer, asynchronous :: cells(2, 50)
    type(symmap_exchange) :: x
    cells = me
    call symmap_exchange_create_on(team, x)
    call symmap_exchange_add(x, SYMMAP_SEND, mod(me + 1, pes), 0, cells(1, :))
    call symmap_exchange_add(x, SYMMAP_RECEIVE, mod(me + pes - 1, pes), 0, cells(2, :))
    call symmap_exchange_commit(x)
    call symmap_exchange_start(x)
    call symmap_exchange_wait(x)
    call symmap_exchange_free(x)
    call check(.not. any(cells(2, :) /= mod(me + pes - 1, pes)), "an exchange")
  end subroutine

  subroutine mistakes()
    integer :: data(pes), ones(pes), pe
    complex :: wave
    call symmap_set_error_mode(SYMMAP_ERRORS_RETURN)
    ones = 1
    wave = 0
    call symmap_team_allgatherv(team, data, ones, [(pe, pe = 1, pes)], me, status)
    call check(status == SYMMAP_ERROR_ARGUMENT, "offsets from 1")
    call check(index(symmap_last_error(), "Count the offsets from 0") > 0, "offsets from 1")
    call symmap_team_allgatherv(team, data, [ones, 1], ones, me, status)
    call check(index(symmap_last_error(), "`dest_counts` has") > 0, "a list that is too long")
    call symmap_team_allreduce(team, wave, wave, SYMMAP_OP_MAX, status)
    call check(index(symmap_last_error(), "only sums") > 0, "a complex maximum")
#if defined(USE_MPI) || defined(USE_MPI_F08)
    call symmap_team_allreduce(team, data(1), MPI_IN_PLACE, SYMMAP_OP_SUM, status)
    call check(index(symmap_last_error(), "MPI_IN_PLACE means nothing") > 0, "MPI_IN_PLACE")
#endif
    call symmap_team_broadcast(team, data, pes, status)
    call check(status == SYMMAP_ERROR_NO_SUCH_PE, "a root beyond the team")
    call symmap_team_from_comm(1.0, none, status)
    call check(status == SYMMAP_ERROR_ARGUMENT .and. symmap_team_is_null(none), "a real for a communicator")
  end subroutine
end program
