! As much of MPI's two modules as the examples use, on mpif.h, for a compiler that can't read the system's.
module mpi
  implicit none
  include "mpif.h"
end module

module mpi_f08
  use mpi, only: world => MPI_COMM_WORLD, MPI_DOUBLE_COMPLEX, MPI_Wtime
  implicit none
  private
  public :: MPI_DOUBLE_COMPLEX, MPI_Wtime
  public :: MPI_Init, MPI_Finalize, MPI_Comm_rank, MPI_Comm_size, MPI_Comm_split, MPI_Dims_create, MPI_Barrier, MPI_Alltoallv

  type, bind(C), public :: MPI_Comm
    integer :: MPI_VAL
  end type
  type(MPI_Comm), parameter, public :: MPI_COMM_WORLD = MPI_Comm(world)
  integer :: status

contains

  subroutine MPI_Init()
    call PMPI_Init(status)
  end subroutine

  subroutine MPI_Finalize()
    call PMPI_Finalize(status)
  end subroutine

  subroutine MPI_Comm_rank(comm, rank)
    type(MPI_Comm), intent(in) :: comm
    integer, intent(out) :: rank
    call PMPI_Comm_rank(comm%MPI_VAL, rank, status)
  end subroutine

  subroutine MPI_Comm_size(comm, ranks)
    type(MPI_Comm), intent(in) :: comm
    integer, intent(out) :: ranks
    call PMPI_Comm_size(comm%MPI_VAL, ranks, status)
  end subroutine

  subroutine MPI_Comm_split(comm, color, key, part)
    type(MPI_Comm), intent(in) :: comm
    integer, intent(in) :: color, key
    type(MPI_Comm), intent(out) :: part
    call PMPI_Comm_split(comm%MPI_VAL, color, key, part%MPI_VAL, status)
  end subroutine

  subroutine MPI_Dims_create(ranks, rank, grid)
    integer, intent(in) :: ranks, rank
    integer, intent(inout) :: grid(rank)
    call PMPI_Dims_create(ranks, rank, grid, status)
  end subroutine

  subroutine MPI_Barrier(comm)
    type(MPI_Comm), intent(in) :: comm
    call PMPI_Barrier(comm%MPI_VAL, status)
  end subroutine

  subroutine MPI_Alltoallv(source, source_counts, source_offsets, source_type, dest, dest_counts, dest_offsets, dest_type, comm)
    complex(kind(1d0)) :: source(*), dest(*)
    integer, intent(in) :: source_counts(*), source_offsets(*), source_type, dest_counts(*), dest_offsets(*), dest_type
    type(MPI_Comm), intent(in) :: comm
    call PMPI_Alltoallv(source, source_counts, source_offsets, source_type, dest, dest_counts, dest_offsets, dest_type, &
                        comm%MPI_VAL, status)
  end subroutine

end module
