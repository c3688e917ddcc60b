add_library(shoal_test_support STATIC temp_dir.cc)
target_link_libraries(shoal_test_support PUBLIC shoal_common GTest::gmock)

add_library(shoal_local_model STATIC local_model.cc local_weights.cc)
target_link_libraries(shoal_local_model PUBLIC shoal_compute shoal_family_models)

add_library(shoal_synthetic_model STATIC gguf_writer.cc synthetic_model.cc)
target_compile_options(shoal_synthetic_model PRIVATE -O1)
target_link_libraries(shoal_synthetic_model PUBLIC shoal_kernels)

add_library(shoal_family_models STATIC family_models.cc)
target_compile_options(shoal_family_models PRIVATE -O1)
target_link_libraries(shoal_family_models PUBLIC shoal_model shoal_synthetic_model)

add_library(shoal_allocation_counter STATIC allocation_counter.cc)
