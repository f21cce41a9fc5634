# find_package(symmap) gives:
#
#   symmap::symmap                  the library, with the OpenSHMEM and MPI that it was built on
#   symmap_FORTRAN_SOURCE           the source of the Fortran module, to add to a target's own
#   symmap_FORTRAN_DEVICE_SOURCES   those of the module for kernels, of which one is C
#   symmap_KERNELS_C                the packing kernel for devices that symmap has none for, to add to a target's own
#   symmap_KERNELS_CXX              the same in C++
#   symmap_KERNELS_FORTRAN          the same in Fortran. A program needs only one of the three.

if(CMAKE_VERSION VERSION_LESS 3.13)
  set(symmap_FOUND FALSE)
  set(symmap_NOT_FOUND_MESSAGE "symmap needs CMake 3.13 or later.")
  return()
endif()

function(_symmap_import)
  get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  set(symmap_FORTRAN_SOURCE "${prefix}/include/symmap.f90" PARENT_SCOPE)
  set(symmap_FORTRAN_DEVICE_SOURCES "${prefix}/include/symmap_device.f90" "${prefix}/include/symmap_device_bodies.c" PARENT_SCOPE)
  set(symmap_KERNELS_C "${prefix}/include/symmap_kernels.c" PARENT_SCOPE)
  set(symmap_KERNELS_CXX "${prefix}/include/symmap_kernels.cpp" PARENT_SCOPE)
  set(symmap_KERNELS_FORTRAN "${prefix}/include/symmap_kernels.f90" PARENT_SCOPE)
  if(TARGET symmap::symmap)
    return()
  endif()

  # Our shmem.h must stand before OpenSHMEM's. CMake refuses a folder that doesn't exist.
  set(includes "")
  set(link_folders "")
  set(libraries "")
  file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/transport-flags" flags ENCODING UTF-8)
  foreach(flag "-I${prefix}/include/symmap" "-I${prefix}/include" "-L${prefix}/lib" ${flags})
    string(SUBSTRING "${flag}" 2 -1 value)
    if(flag MATCHES "^-l")
      list(APPEND libraries "${flag}")
    elseif(flag MATCHES "^-L")
      list(APPEND link_folders "${value}")
    elseif(IS_DIRECTORY "${value}")
      list(APPEND includes "${value}")
    endif()
  endforeach()
  # CMake takes its own run paths out of a program that it installs. These stay.
  list(TRANSFORM link_folders PREPEND "LINKER:-rpath," OUTPUT_VARIABLE run_paths)

  add_library(symmap::symmap SHARED IMPORTED)
  set_target_properties(symmap::symmap PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libsymmap.so.1"
    IMPORTED_SONAME libsymmap.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${includes}"
    INTERFACE_LINK_DIRECTORIES "${link_folders}"
    INTERFACE_LINK_LIBRARIES "${libraries}"
    INTERFACE_LINK_OPTIONS "${run_paths}")
endfunction()

_symmap_import()
