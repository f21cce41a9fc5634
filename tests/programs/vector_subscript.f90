! This must not compile: the section could only be passed as a temporary copy of the host's values.
program vector_subscript
  use symmap
  implicit none
  integer :: a(4) = 0, b(2), picks(2) = [1, 4]
  call symmap_putmem(b, a(picks), 0)
end program
