add_library(shoal_test_support STATIC temp_dir.cc)
target_link_libraries(shoal_test_support PUBLIC shoal_common GTest::gmock)

add_library(shoal_local_model STATIC local_model.cc)
target_link_libraries(shoal_local_model PUBLIC shoal_compute)
