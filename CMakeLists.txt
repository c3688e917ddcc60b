cmake_minimum_required(VERSION 3.22)
project(Shoal VERSION 0.1.0 LANGUAGES C CXX)

option(SHOAL_BUILD_TESTS "Build the tests and benchmarks" ON)
set(SHOAL_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(model)
add_subdirectory(proto)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(client)
add_subdirectory(cli)

if(SHOAL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
