! What the Fortran test programs share. `refused` reads the program's `stat`.
  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop "CHECK failed: " // what
  end subroutine

  subroutine refused(text)
    character(*), intent(in) :: text
    character(:), allocatable :: said
    said = symmap_last_error()
    call check(stat < 0 .and. index(said, text) > 0, text // " in " // said)
  end subroutine
