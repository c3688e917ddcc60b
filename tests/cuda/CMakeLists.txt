# Tests of the CUDA back end. NAME runs on the emulator. NAME_on_gpu, which is built only when asked
# for, is the same test for a real card, without the EMULATOR_SOURCES: only those may include
# tests/emulator/emulator.h.
add_custom_target(gpu_tests)
function(shoal_add_cuda_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;EMULATOR_SOURCES;LIBRARIES" ${ARGN})
  add_library(${name}_objects OBJECT ${ARG_SOURCES})
  target_compile_options(${name}_objects PRIVATE -O1)
  target_link_libraries(${name}_objects PUBLIC ${ARG_LIBRARIES} shoal_cuda_device shoal_test_support)

  shoal_add_test(${name} SOURCES ${ARG_EMULATOR_SOURCES} LIBRARIES ${name}_objects)
  shoal_use_gpu(${name} emulated)

  add_executable(${name}_on_gpu EXCLUDE_FROM_ALL)
  target_link_libraries(${name}_on_gpu PRIVATE ${name}_objects GTest::gmock_main)
  shoal_use_gpu(${name}_on_gpu real)
  add_dependencies(gpu_tests ${name}_on_gpu)
endfunction()

include(products.cmake OPTIONAL)
include(rows.cmake OPTIONAL)
