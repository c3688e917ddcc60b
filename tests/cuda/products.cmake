shoal_add_cuda_test(cuda_products_test
  SOURCES product_cases.cc products_test.cc ../kernels/harness.cc
  EMULATOR_SOURCES emulated_products_test.cc
  LIBRARIES shoal_allocation_counter shoal_kernels)
