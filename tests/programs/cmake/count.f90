program count_pes
  use symmap
  implicit none
  call symmap_init()
  print '(a, i0)', 'PEs: ', symmap_n_pes()
  call symmap_finalize()
end program
