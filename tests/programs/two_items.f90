! The Fortran side of pairs.c's two_items_in_a_directive.
program two_items
  use symmap
  implicit none
  integer(8) :: a(4) = 0, b(4) = 0
  call symmap_init()
  !$omp target enter data map(to: a, b)
  call symmap_finalize()
  print '(a)', 'mapped'
end program
