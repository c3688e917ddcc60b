add_library(shoal_kernels STATIC
  codebooks.cc
  expert_choice.cc
  host_device.cc
  integer_block.cc
  open_device.cc
  reference/attention.cc
  reference/reference_device.cc
  reference/sums.cc
  row_codec.cc
  shapes.cc
  workspace.cc)
target_link_libraries(shoal_kernels PUBLIC shoal_common)
