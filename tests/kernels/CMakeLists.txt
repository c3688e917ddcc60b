add_library(shoal_random_rows STATIC random_rows.cc)
target_link_libraries(shoal_random_rows PUBLIC shoal_kernels)

shoal_add_test(kernels_test
  SOURCES codec_test.cc
  LIBRARIES shoal_random_rows)
