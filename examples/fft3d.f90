! A 3D FFT in pencils, on a grid of rows and columns of ranks. Its two transposes are exchanges on the row team and on the column
! team. It never calls symmap_init, so its maps are the OpenMP runtime's own. It runs its MPI version too, and checks both.
!
!   mpifort -O2 -fopenmp symmap.f90 fft3d.f90 $(pkg-config --libs symmap) -o fft3d && mpirun -np 6 ./fft3d
program fft3d
  use mpi_f08
  use symmap
  implicit none

  integer, parameter :: dp = kind(1d0), nx = 60, ny = 49, nz = 44, repeats = 5
  real(dp), parameter :: pi = acos(-1.0_dp)
  ! The input is ratio(1)**x * ratio(2)**y * ratio(3)**z, whose transform has a closed form.
  complex(dp), parameter :: ratio(3) = [(0.9_dp, 0.3_dp), (0.7_dp, -0.6_dp), (-0.2_dp, 0.95_dp)]

  ! Each pencil has all of one dimension, and this rank's share of the other two.
  complex(dp), allocatable, asynchronous :: along_x(:, :, :), along_y(:, :, :), along_z(:, :, :)
  complex(dp), allocatable :: work(:), packed(:), received(:)
  type(MPI_Comm) :: row_comm, column_comm
  type(symmap_team) :: row, column
  type(symmap_exchange) :: x_to_y, y_to_z
  integer :: rank, ranks, grid(2), i, j, pe, most

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  grid = 0
  call MPI_Dims_create(ranks, 2, grid)
  i = mod(rank, grid(1))
  j = rank / grid(1)
  call MPI_Comm_split(MPI_COMM_WORLD, j, i, row_comm)
  call MPI_Comm_split(MPI_COMM_WORLD, i, j, column_comm)

  allocate(along_x(nx, share(ny, i, grid(1)), share(nz, j, grid(2))))
  allocate(along_y(share(nx, i, grid(1)), ny, share(nz, j, grid(2))))
  allocate(along_z(share(nx, i, grid(1)), share(ny, j, grid(2)), nz))
  most = max(size(along_x), size(along_y), size(along_z))
  allocate(work(most), packed(most), received(most))
  !$omp target enter data map(alloc: along_x, along_y, along_z, work, packed, received)

  call symmap_team_from_comm(row_comm, row)
  call symmap_exchange_create_on(row, x_to_y)
  do pe = 0, grid(1) - 1
    call symmap_exchange_add(x_to_y, SYMMAP_SEND, pe, 0, along_x(first(nx, pe, grid(1)):last(nx, pe, grid(1)), :, :))
    call symmap_exchange_add(x_to_y, SYMMAP_RECEIVE, pe, 0, along_y(:, first(ny, pe, grid(1)):last(ny, pe, grid(1)), :))
  end do
  call symmap_exchange_commit(x_to_y)

  call symmap_team_from_comm(column_comm, column)
  call symmap_exchange_create_on(column, y_to_z)
  do pe = 0, grid(2) - 1
    call symmap_exchange_add(y_to_z, SYMMAP_SEND, pe, 0, along_y(:, first(ny, pe, grid(2)):last(ny, pe, grid(2)), :))
    call symmap_exchange_add(y_to_z, SYMMAP_RECEIVE, pe, 0, along_z(:, :, first(nz, pe, grid(2)):last(nz, pe, grid(2))))
  end do
  call symmap_exchange_commit(y_to_z)

  call run("symmap", with_symmap=.true.)
  call run("MPI", with_symmap=.false.)

  call symmap_exchange_free(x_to_y)
  call symmap_exchange_free(y_to_z)
  call symmap_team_free(row)
  call symmap_team_free(column)
  !$omp target exit data map(delete: along_x, along_y, along_z, work, packed, received)
  call MPI_Finalize()

contains

  ! Of `n` points that are divided among `parts`, part number `part` has those from first to last.
  pure integer function first(n, part, parts)
    integer, intent(in) :: n, part, parts
    first = n * part / parts + 1
  end function

  pure integer function last(n, part, parts)
    integer, intent(in) :: n, part, parts
    last = first(n, part + 1, parts) - 1
  end function

  pure integer function share(n, part, parts)
    integer, intent(in) :: n, part, parts
    share = last(n, part, parts) - first(n, part, parts) + 1
  end function

  subroutine run(name, with_symmap)
    character(*), intent(in) :: name
    logical, intent(in) :: with_symmap
    real(dp) :: began, seconds, error
    integer :: repeat
    seconds = huge(seconds)
    do repeat = 1, repeats
      call set_input()
      call MPI_Barrier(MPI_COMM_WORLD)
      began = MPI_Wtime()
      call transform(with_symmap)
      call MPI_Barrier(MPI_COMM_WORLD)
      seconds = min(seconds, MPI_Wtime() - began)
    end do
    error = largest_error()
    call symmap_team_allreduce(row, error, error, SYMMAP_OP_MAX)
    call symmap_team_allreduce(column, error, error, SYMMAP_OP_MAX)
    if (error > 1e-9_dp) error stop "the transform is wrong"
    if (rank == 0) print "(a, ': correct on ', i0, ' x ', i0, ' ranks, in ', f0.3, ' ms')", name, grid, 1e3_dp * seconds
  end subroutine

  subroutine transform(with_symmap)
    logical, intent(in) :: with_symmap
    call fft(along_x, work, 1, nx, size(along_x) / nx)
    if (with_symmap) then
      call symmap_exchange_start(x_to_y)
      call symmap_exchange_wait(x_to_y)
    else
      call transpose_by_mpi(row_comm, along_x, along_y, 1, nx, ny, size(along_x, 3))
    end if
    call fft(along_y, work, size(along_y, 1), ny, size(along_y, 3))
    if (with_symmap) then
      call symmap_exchange_start(y_to_z)
      call symmap_exchange_wait(y_to_z)
    else
      call transpose_by_mpi(column_comm, along_y, along_z, size(along_y, 1), ny, nz, 1)
    end if
    call fft(along_z, work, size(along_z) / nz, nz, 1)
  end subroutine

  ! The MPI version: from source(before, m, share of n, after) to dest(before, share of m, n, after). Kernels pack and unpack, and
  ! MPI gets device addresses, so on a GPU it must be GPU-aware.
  subroutine transpose_by_mpi(comm, source, dest, before, m, n, after)
    type(MPI_Comm), intent(in) :: comm
    complex(dp), intent(inout) :: source(*), dest(*)
    integer, intent(in) :: before, m, n, after
    integer, allocatable :: send_counts(:), send_offsets(:), receive_counts(:), receive_offsets(:)
    integer :: me, pes, peer, my_m, my_n
    call MPI_Comm_rank(comm, me)
    call MPI_Comm_size(comm, pes)
    my_m = share(m, me, pes)
    my_n = share(n, me, pes)
    allocate(send_counts(0:pes - 1), send_offsets(0:pes - 1), receive_counts(0:pes - 1), receive_offsets(0:pes - 1))
    do peer = 0, pes - 1
      send_counts(peer) = before * share(m, peer, pes) * my_n * after
      send_offsets(peer) = before * (first(m, peer, pes) - 1) * my_n * after
      receive_counts(peer) = before * my_m * share(n, peer, pes) * after
      receive_offsets(peer) = before * my_m * (first(n, peer, pes) - 1) * after
    end do

    call repack(source, packed, before, m, my_n * after, pes, packs=.true.)
    call swap(comm, packed, send_counts, send_offsets, received, receive_counts, receive_offsets)
    call repack(dest, received, before * my_m, n, after, pes, packs=.false.)
  end subroutine

  subroutine swap(comm, source, send_counts, send_offsets, dest, receive_counts, receive_offsets)
    type(MPI_Comm), intent(in) :: comm
    complex(dp), intent(inout), target :: source(most), dest(most)
    integer, intent(in) :: send_counts(*), send_offsets(*), receive_counts(*), receive_offsets(*)
    !$omp target data use_device_addr(source, dest)
    call MPI_Alltoallv(source, send_counts, send_offsets, MPI_DOUBLE_COMPLEX, dest, receive_counts, receive_offsets, &
      MPI_DOUBLE_COMPLEX, comm)
    !$omp end target data
  end subroutine

  ! Packs or unpacks `buffer`, in which each rank's share of the middle dimension of `a` is contiguous. It is one kernel.
  subroutine repack(a, buffer, before, n, after, pes, packs)
    integer, value :: before, n, after, pes
    complex(dp), intent(inout) :: a(before, 0:n - 1, 0:after - 1), buffer(before, 0:n * after - 1)
    logical, value :: packs
    integer :: b, k, c, owner, start, place
    !$omp target teams distribute parallel do collapse(3) private(owner, start, place)
    do c = 0, after - 1
      do k = 0, n - 1
        do b = 1, before
          owner = ((k + 1) * pes - 1) / n
          start = n * owner / pes
          place = start * after + c * (n * (owner + 1) / pes - start) + k - start
          if (packs) buffer(b, place) = a(b, k, c)
          if (.not. packs) a(b, k, c) = buffer(b, place)
        end do
      end do
    end do
  end subroutine

  ! Transforms the middle dimension of `a` by Stockham's algorithm, with one pass for each prime factor of `n`.
  subroutine fft(a, scratch, before, n, after)
    integer, value :: before, n, after
    complex(dp), intent(inout) :: a(before, 0:n - 1, after), scratch(before, 0:n - 1, after)
    complex(dp) :: twiddle, sum
    integer :: done, radix, b, k, c, r, from
    done = 1
    do while (done < n)
      radix = 2
      do while (mod(n / done, radix) /= 0)
        radix = radix + 1
      end do
      !$omp target teams distribute parallel do collapse(3) private(twiddle, sum, r, from)
      do c = 1, after
        do k = 0, n - 1
          do b = 1, before
            from = k / (done * radix) * done + mod(k, done)
            twiddle = exp(cmplx(0, -2 * pi * mod(k, done * radix) / (done * radix), dp))
            sum = 0
            do r = radix - 1, 0, -1
              sum = sum * twiddle + a(b, from + r * (n / radix), c)
            end do
            scratch(b, k, c) = sum
          end do
        end do
      end do
      call copy(a, scratch, size(a))
      done = done * radix
    end do
  end subroutine

  subroutine copy(dest, source, n)
    integer, value :: n
    complex(dp), intent(inout) :: dest(n), source(n)
    integer :: k
    !$omp target teams distribute parallel do
    do k = 1, n
      dest(k) = source(k)
    end do
  end subroutine

  subroutine set_input()
    integer :: x, y, z
    do concurrent (z = 1:size(along_x, 3), y = 1:size(along_x, 2), x = 1:nx)
      along_x(x, y, z) = ratio(1)**(x - 1) * ratio(2)**(first(ny, i, grid(1)) + y - 2) * ratio(3)**(first(nz, j, grid(2)) + z - 2)
    end do
    ! What a transpose fails to write must not be left over from an earlier run.
    along_y = 0
    along_z = 0
    !$omp target update to(along_x, along_y, along_z)
  end subroutine

  ! Point number `k`, from 1, of the transform of the `n` powers of `base`.
  pure complex(dp) function geometric(base, n, k)
    complex(dp), intent(in) :: base
    integer, intent(in) :: n, k
    geometric = (1 - base**n) / (1 - base * exp(cmplx(0, -2 * pi * (k - 1) / n, dp)))
  end function

  real(dp) function largest_error() result(error)
    complex(dp) :: expected
    real(dp) :: distance
    integer :: x, y, z
    !$omp target update from(along_z)
    error = 0
    do z = 1, nz
      do y = 1, size(along_z, 2)
        do x = 1, size(along_z, 1)
          expected = geometric(ratio(1), nx, first(nx, i, grid(1)) + x - 1) &
            * geometric(ratio(2), ny, first(ny, j, grid(2)) + y - 1) * geometric(ratio(3), nz, z)
          ! A NaN counts as wrong.
          distance = abs(along_z(x, y, z) - expected)
          error = max(error, merge(distance, 1.0_dp, distance < 1))
        end do
      end do
    end do
  end function
end program
