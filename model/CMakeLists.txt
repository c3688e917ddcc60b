add_library(shoal_model STATIC
  checkpoint.cc
  file_checks.cc
  gguf.cc
  json_file.cc
  metadata.cc
  safetensors.cc)
target_link_libraries(shoal_model PUBLIC shoal_kernels nlohmann_json::nlohmann_json)

add_subdirectory(text)
