add_library(shoal_model INTERFACE)
target_link_libraries(shoal_model INTERFACE shoal_kernels)

add_subdirectory(text)
