find_package(benchmark CONFIG REQUIRED)

add_executable(kernels_bench kernels_bench.cc)
target_link_libraries(kernels_bench PRIVATE shoal_kernels benchmark::benchmark)
