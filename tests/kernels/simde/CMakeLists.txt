# kernels_test again, with the neon set built for x86-64 through SIMDe, so that a change to the
# shared code cannot break it unseen. scripts/arm-check runs the real instructions.
find_path(SIMDE simde/simde-f16.h)  # Versions before 0.7.4 have no halves.
if(NOT SIMDE)
  add_test(NAME KernelSet.neonOnSimde COMMAND ${CMAKE_COMMAND} -E echo "Skipped: needs SIMDe 0.7.4")
  set_tests_properties(KernelSet.neonOnSimde PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

get_target_property(sources shoal_kernels_avx2 SOURCES)
add_library(shoal_neon_on_simde OBJECT ${sources})
target_include_directories(shoal_neon_on_simde SYSTEM PRIVATE . ${SIMDE})
target_compile_definitions(shoal_neon_on_simde PRIVATE
  SHOAL_KERNEL_SET=neon SHOAL_VECTOR_LAYER="kernels/cpu/simd/neon.h"
  SHOAL_GRID_LOOK_UP="kernels/cpu/simd/grid_by_shorts.h")
# Without -mfma, SIMDe rounds a multiply-add twice.
target_compile_options(shoal_neon_on_simde PRIVATE -O1 -mavx2 -mfma -flax-vector-conversions)

get_target_property(libraries kernels_test LINK_LIBRARIES)
add_executable(neon_on_simde_test kernel_set.cc $<TARGET_OBJECTS:kernels_test>)
target_link_libraries(neon_on_simde_test PRIVATE shoal_neon_on_simde ${libraries})
add_test(NAME KernelSet.neonOnSimde COMMAND neon_on_simde_test --gtest_filter=-SpeedProbe.*
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(KernelSet.neonOnSimde PROPERTIES SKIP_REGULAR_EXPRESSION "SIMDe needs AVX2")
