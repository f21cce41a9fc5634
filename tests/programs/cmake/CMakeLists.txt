cmake_minimum_required(VERSION 3.13)
project(users C Fortran)
set(examples "${CMAKE_CURRENT_SOURCE_DIR}/../../../examples")

find_package(symmap 1.0 REQUIRED)

add_executable(ring "${examples}/ring.c")
target_compile_options(ring PRIVATE -fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu)
target_link_options(ring PRIVATE -fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu)
target_link_libraries(ring PRIVATE symmap::symmap)

add_executable(count count.f90 "${symmap_FORTRAN_SOURCE}")
target_link_libraries(count PRIVATE symmap::symmap)

add_executable(transports transports.c)
target_link_libraries(transports PRIVATE symmap::symmap)

install(TARGETS ring count transports DESTINATION bin)
