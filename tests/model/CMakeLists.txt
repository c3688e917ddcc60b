add_library(shoal_goldens STATIC gguf_variants.cc golden.cc)
target_compile_options(shoal_goldens PRIVATE -O1)
target_link_libraries(shoal_goldens PUBLIC shoal_model shoal_synthetic_model)

add_executable(golden_tool golden_tool.cc)
target_compile_options(golden_tool PRIVATE -O1)
target_link_libraries(golden_tool PRIVATE shoal_goldens shoal_local_model)

shoal_add_test(logits_test
  SOURCES logits_test.cc
  LIBRARIES shoal_goldens shoal_local_model)
