shoal_add_cuda_test(cuda_rows_test
  SOURCES ../kernels/harness.cc rows/attention_test.cc rows/rows_test.cc rows/sampling_test.cc
  EMULATOR_SOURCES rows/emulated_test.cc
  LIBRARIES shoal_allocation_counter shoal_kernels)
