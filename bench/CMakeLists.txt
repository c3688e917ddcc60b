find_package(benchmark CONFIG REQUIRED)

add_executable(kernels_bench kernels_bench.cc)
target_link_libraries(kernels_bench PRIVATE shoal_random_rows benchmark::benchmark)
