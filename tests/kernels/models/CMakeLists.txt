# The amx and avxvnni sets again, on plain C++ models of the instructions that they add. Their
# objects come before the archive's, which the linker then leaves out.
shoal_add_test(instruction_models_test SOURCES instruction_models_test.cc LIBRARIES shoal_kernels)
foreach(set amx avxvnni)
  get_target_property(sources shoal_kernels_${set} SOURCES)
  add_library(shoal_${set}_model OBJECT ${sources})
  target_include_directories(shoal_${set}_model BEFORE PRIVATE .)
  target_compile_definitions(shoal_${set}_model PRIVATE
    $<TARGET_PROPERTY:shoal_kernels_${set},COMPILE_DEFINITIONS>)
  target_compile_options(shoal_${set}_model PRIVATE
    $<TARGET_PROPERTY:shoal_kernels_${set},COMPILE_OPTIONS> -O1)
  target_sources(instruction_models_test PRIVATE $<TARGET_OBJECTS:shoal_${set}_model>)
endforeach()
