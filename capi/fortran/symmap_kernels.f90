! The kernel that packs and unpacks exchanges on a device for which symmap has none of its own.
!
! Add this file, or else symmap_kernels.c, to the program's sources, and compile it with the program's offload flags. There is
! nothing to use or to call. It is Fortran 2018 and OpenMP 4.5. symmap_kernels.c tells what the arguments and the tables mean.
!
! flang 22 has no firstprivate for a target region. With that, and with an amdflang that is built on it, use symmap_kernels.c.
module symmap_kernels
  use, intrinsic :: iso_c_binding, only: c_double, c_f_pointer, c_float, c_int, c_int8_t, c_int32_t, c_int64_t, c_ptr
  implicit none
  private
  public :: symmap_kernels_1

  integer, parameter :: long = c_int64_t

  type, bind(c) :: launch_arguments
    integer(long) :: device, work
    type(c_ptr) :: table
    integer(long) :: entries
    type(c_ptr) :: memory, bases
    integer(long) :: arrays
    type(c_ptr) :: packed
    integer(long) :: slots, threads, element_bytes, number_type, op
  end type

  integer(long), parameter :: pack_runs = 0, unpack_terms = 2, probe = 3
  integer(long), parameter :: uint64 = 2, float = 3, double = 4
  integer(long), parameter :: op_sum = 0, op_min = 1, op_and = 3, op_or = 4, op_xor = 5, op_replace = 6
  ! The words of a table's entry, counted from 1. The offsets in the table count from 0.
  integer(long), parameter :: at_data = 1, at_lane = 2, at_slot_size = 3, at_offset = 4, term_words = 4
  integer(long), parameter :: at_count = 5, at_data_stride = 6, at_packed_stride = 7, at_list = 8, run_words = 8
  ! The extent of an array whose real one isn't known.
  integer(long), parameter :: any_length = 2_long**56

contains

  function symmap_kernels_1(launch) result(status) bind(c, name="symmap_kernels_1")
    type(launch_arguments), intent(in) :: launch
    integer(c_int) :: status

    status = 0
    if (launch%work /= probe) then
      call run(launch)
    else if (falls_back(int(launch%device))) then
      status = 1
    end if
  end function

  ! Whether a region for the device runs on the host instead, as it does if this file was compiled with no offloading.
  logical function falls_back(device)
    use omp_lib, only: omp_is_initial_device
    integer, intent(in) :: device
    logical :: is_host, shares_memory

    is_host = .true.
    shares_memory = .false.
    !$omp target device(device) map(from: is_host) map(to: shares_memory)
    is_host = omp_is_initial_device()
    shares_memory = .true.
    !$omp end target
    falls_back = is_host .and. shares_memory
  end function

  ! The addresses are passed by firstprivate, because OpenMP 4.5 and 5.1 allow no common form of is_device_ptr.
  subroutine run(launch)
    type(launch_arguments), intent(in) :: launch
    type(c_ptr) :: table, bases, memory, packed
    integer(long) :: work, entries, slots, threads, bytes, number_type, op, items, item
    integer :: device

    device = int(launch%device)
    table = launch%table
    bases = launch%bases
    memory = launch%memory
    packed = launch%packed
    work = launch%work
    entries = launch%entries
    slots = launch%slots
    threads = launch%threads
    bytes = launch%element_bytes
    number_type = launch%number_type
    op = launch%op
    items = launch%arrays * entries * threads

    !$omp target teams distribute parallel do device(device) firstprivate(table, bases, memory, packed)
    do item = 0, items - 1
      call run_item(item, table, bases, memory, packed, work, entries, slots, threads, bytes, number_type, op)
    end do
  end subroutine

  ! One thread's share of one entry, in one array.
  subroutine run_item(item, table_address, bases_address, memory, packed, work, entries, slots, threads, bytes, number_type, op)
    integer(long), intent(in) :: item, work, entries, slots, threads, bytes, number_type, op
    type(c_ptr), intent(in) :: table_address, bases_address, memory, packed
    ! The arrays and the packed data are each seen as five types. A launch uses only one of them.
    integer(long), pointer, contiguous :: table(:), bases(:), memory_8(:), packed_8(:)
    integer(c_int32_t), pointer, contiguous :: memory_4(:), packed_4(:)
    integer(c_int8_t), pointer, contiguous :: memory_1(:), packed_1(:)
    real(c_double), pointer, contiguous :: memory_double(:), packed_double(:)
    real(c_float), pointer, contiguous :: memory_float(:), packed_float(:)
    integer(long) :: position, array, word, in_array, in_slot, count, list, data_stride, packed_stride, i
    integer(long) :: term, array_index, packed_index
    !$omp declare target

    call c_f_pointer(table_address, table, [any_length])
    call c_f_pointer(bases_address, bases, [any_length])
    call c_f_pointer(memory, memory_8, [any_length])
    call c_f_pointer(packed, packed_8, [any_length])
    call c_f_pointer(memory, memory_4, [any_length])
    call c_f_pointer(packed, packed_4, [any_length])
    call c_f_pointer(memory, memory_1, [any_length])
    call c_f_pointer(packed, packed_1, [any_length])
    call c_f_pointer(memory, memory_double, [any_length])
    call c_f_pointer(packed, packed_double, [any_length])
    call c_f_pointer(memory, memory_float, [any_length])
    call c_f_pointer(packed, packed_float, [any_length])

    position = mod(item / threads, entries)
    array = item / threads / entries
    list = 0
    data_stride = 0
    packed_stride = 0
    if (work == unpack_terms) then
      ! The thread of a place's first term applies them all.
      word = position * term_words
      count = 0
      if (position == 0) then
        count = 1
      else if (table(word - term_words + at_data) /= table(word + at_data)) then
        count = 1
      end if
      do while (count > 0 .and. position + count < entries)
        if (table(word + count * term_words + at_data) /= table(word + at_data)) exit
        count = count + 1
      end do
    else
      word = position * run_words
      count = table(word + at_count)
      list = table(word + at_list)
      data_stride = table(word + at_data_stride)
      packed_stride = table(word + at_packed_stride)
    end if
    in_array = 1 + bases(1 + array) / bytes + table(word + at_data)
    in_slot = 1 + table(word + at_lane) * slots + table(word + at_slot_size) * array + table(word + at_offset)

    do i = mod(item, threads), count - 1, threads
      array_index = in_array + i * data_stride
      if (list /= 0) array_index = in_array + table(1 + list + i)
      packed_index = in_slot + i * packed_stride
      if (work == unpack_terms) then
        term = word + i * term_words
        packed_index = 1 + table(term + at_lane) * slots + table(term + at_slot_size) * array + table(term + at_offset)
      end if

      if (work == pack_runs) then
        if (bytes == 8) packed_8(packed_index) = memory_8(array_index)
        if (bytes == 4) packed_4(packed_index) = memory_4(array_index)
        if (bytes == 1) packed_1(packed_index) = memory_1(array_index)
      else if (op == op_replace) then
        if (bytes == 8) memory_8(array_index) = packed_8(packed_index)
        if (bytes == 4) memory_4(array_index) = packed_4(packed_index)
        if (bytes == 1) memory_1(array_index) = packed_1(packed_index)
      else if (op == op_sum .and. number_type == double) then
        memory_double(array_index) = memory_double(array_index) + packed_double(packed_index)
      else if (op == op_sum .and. number_type == float) then
        memory_float(array_index) = memory_float(array_index) + packed_float(packed_index)
      else if (bytes == 8) then
        memory_8(array_index) = combine(memory_8(array_index), packed_8(packed_index), number_type, op)
      else
        memory_4(array_index) = low_half(combine(int(memory_4(array_index), long), int(packed_4(packed_index), long), &
                                                 number_type, op))
      end if
    end do
  end subroutine

  ! The result of an operator on two numbers that are given by their bits, but for a sum of reals. Extremes go by the bits too, so
  ! that they are symmap's own under any flags: a NaN loses, and of two equal numbers the old one stays.
  pure integer(long) function combine(old, new, number_type, op)
    integer(long), intent(in) :: old, new, number_type, op
    integer(long) :: old_rank, new_rank, magnitude, infinity, low, high
    !$omp declare target

    if (op == op_sum) then
      ! A sum wraps around, which Fortran's own need not.
      low = ibits(old, 0, 32) + ibits(new, 0, 32)
      high = ibits(old, 32, 32) + ibits(new, 32, 32) + ishft(low, -32)
      combine = ior(ishft(high, 32), ibits(low, 0, 32))
    else if (op == op_and) then
      combine = iand(old, new)
    else if (op == op_or) then
      combine = ior(old, new)
    else if (op == op_xor) then
      combine = ieor(old, new)
    else
      old_rank = old
      new_rank = new
      magnitude = huge(magnitude)
      infinity = magnitude
      if (number_type == uint64) then
        old_rank = ieor(old, not(magnitude))
        new_rank = ieor(new, not(magnitude))
      else if (number_type == float .or. number_type == double) then
        infinity = ishft(2047_long, 52)
        if (number_type == float) infinity = ishft(255_long, 23)
        if (number_type == float) magnitude = huge(0_c_int32_t)
        if (old < 0) old_rank = -iand(old, magnitude)
        if (new < 0) new_rank = -iand(new, magnitude)
      end if
      combine = old
      if ((op == op_min .and. new_rank < old_rank) .or. (op /= op_min .and. new_rank > old_rank)) combine = new
      if (iand(new, magnitude) > infinity) combine = old
      if (iand(old, magnitude) > infinity) combine = new
    end if
  end function

  ! The low 32 bits of a number.
  pure integer(c_int32_t) function low_half(number)
    integer(long), intent(in) :: number
    !$omp declare target

    low_half = int(ibits(number, 0, 31), c_int32_t)
    if (btest(number, 31)) low_half = ibset(low_half, 31)
  end function

end module
