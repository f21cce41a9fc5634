cmake_minimum_required(VERSION 3.13)
project(users C CXX Fortran)
set(examples "${CMAKE_CURRENT_SOURCE_DIR}/../../../examples")

find_package(symmap 1.2 REQUIRED)

add_executable(ring "${examples}/ring.c")
target_compile_options(ring PRIVATE -fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu)
target_link_options(ring PRIVATE -fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu)
target_link_libraries(ring PRIVATE symmap::symmap)

add_executable(count count.f90 "${symmap_FORTRAN_SOURCE}")
target_link_libraries(count PRIVATE symmap::symmap)

add_executable(heat "${examples}/heat.c" "${symmap_KERNELS_C}")
target_compile_options(heat PRIVATE -fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu)
target_link_options(heat PRIVATE -fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu)
target_link_libraries(heat PRIVATE symmap::symmap m)

add_library(cxx_kernels OBJECT "${symmap_KERNELS_CXX}")
target_compile_options(cxx_kernels PRIVATE -fopenmp)

add_library(fortran_kernels OBJECT "${symmap_KERNELS_FORTRAN}")
target_compile_options(fortran_kernels PRIVATE -fopenmp -foffload=disable)

add_executable(transports transports.c)
target_link_libraries(transports PRIVATE symmap::symmap)

install(TARGETS ring heat count transports DESTINATION bin)
