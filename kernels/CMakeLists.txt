add_library(shoal_kernels STATIC
  api/nvidia_cards.cc
  api/open_device.cc
  api/shapes.cc
  api/workspace.cc
  cpu/attention.cc
  cpu/cache_flush.cc
  cpu/cpu_device.cc
  cpu/kernel_set.cc
  cpu/packing.cc
  cpu/pinning.cc
  cpu/products.cc
  cpu/recurrence.cc
  cpu/selection.cc
  cpu/thread_pool.cc
  cpu/topology.cc
  host/entry_cache.cc
  host/expert_choice.cc
  host/host_device.cc
  host/host_exp.cc
  host/host_sampling.cc
  quant/codebooks.cc
  quant/integer_block.cc
  quant/row_codec.cc
  quant/rows_to_load.cc
  reference/attention.cc
  reference/recurrence.cc
  reference/reference_device.cc
  reference/sums.cc
  self_test/bus_check.cc
  self_test/checksum.cc
  self_test/exercises.cc
  self_test/memory_check.cc
  self_test/portable_exercises.cc
  self_test/random_rows.cc
  self_test/self_test.cc
  self_test/sparse_exercises.cc
  self_test/speed_probe.cc)
target_link_libraries(shoal_kernels PUBLIC shoal_common PRIVATE PkgConfig::HWLOC)

# See shoal_use_gpu.
add_library(shoal_no_cuda STATIC no_cuda/gpus.cc)
target_link_libraries(shoal_no_cuda PUBLIC shoal_common)
target_link_libraries(shoal_kernels INTERFACE
  $<IF:$<BOOL:$<TARGET_PROPERTY:SHOAL_GPU>>,shoal_cuda_device,shoal_no_cuda>)
if(SHOAL_HAS_CUDA)
  add_subdirectory(cuda)
endif()

# Converting weights at load, and portable operations, are worth vectorizing. Neither flag changes a result.
set_source_files_properties(quant/row_codec.cc cpu/simd/portable.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
# So are loops over the vocabulary.
set_source_files_properties(host/host_sampling.cc PROPERTIES COMPILE_OPTIONS -O3)

# cpu/simd/ is built once for each kernel set, and nothing else gets the set's instructions.
function(shoal_add_kernel_set name)
  cmake_parse_arguments(ARG "" "GRID_LOOK_UP" "FLAGS;ONLY" ${ARGN})
  set(sources attention_tiles.cc block_panels.cc float_panels.cc grid_panels.cc portable.cc
      recurrence.cc rows.cc)
  if(ARG_ONLY)
    set(sources ${ARG_ONLY})
  endif()
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/)
  add_library(shoal_kernels_${name} OBJECT ${sources})
  target_compile_definitions(shoal_kernels_${name} PRIVATE
    SHOAL_KERNEL_SET=${name} SHOAL_VECTOR_LAYER="kernels/cpu/simd/${name}.h"
    SHOAL_GRID_LOOK_UP="kernels/cpu/simd/grid_by_${ARG_GRID_LOOK_UP}.h")
  target_compile_options(shoal_kernels_${name} PRIVATE ${ARG_FLAGS})
  target_sources(shoal_kernels PRIVATE $<TARGET_OBJECTS:shoal_kernels_${name}>)
  set_property(TARGET shoal_kernels APPEND PROPERTY SHOAL_KERNEL_SETS ${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  shoal_add_kernel_set(avx2 GRID_LOOK_UP shorts FLAGS -mavx2 -mfma -mf16c)
  shoal_add_kernel_set(avx512 GRID_LOOK_UP shorts FLAGS ${avx512})
  shoal_add_kernel_set(avx512vbmi GRID_LOOK_UP bytes FLAGS ${avx512} -mavx512vbmi ONLY grid_panels.cc)
  # The instructions that these two add are in assembly.
  shoal_add_kernel_set(amx GRID_LOOK_UP bytes FLAGS ${avx512} -mavx512vbmi ONLY tile_panels.cc)
  shoal_add_kernel_set(avxvnni GRID_LOOK_UP shorts FLAGS -mavx2 -mfma -mf16c
    ONLY block_panels.cc grid_panels.cc)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  shoal_add_kernel_set(neon GRID_LOOK_UP shorts FLAGS -march=armv8.2-a+dotprod)
  # GCC's early scheduling, which is off on x86, hoists a tile's loads and then spills them.
  target_compile_options(shoal_kernels_neon PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
