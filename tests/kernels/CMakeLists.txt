shoal_add_test(kernels_test
  SOURCES arithmetic_test.cc attention_test.cc codec_test.cc device_test.cc harness.cc
          products_test.cc recurrence_cases.cc recurrence_test.cc rows_test.cc sparse_cases.cc
          sparse_test.cc speed_probe_test.cc thread_pool_test.cc window_cases.cc window_test.cc
  LIBRARIES shoal_allocation_counter shoal_kernels)

add_test(NAME Build.FindsLocalCardsOrSaysWhyNot
  COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/local_cards_test.py ${CMAKE_COMMAND})

get_property(kernel_sets TARGET shoal_kernels PROPERTY SHOAL_KERNEL_SETS)
foreach(set IN LISTS kernel_sets)
  add_test(NAME KernelSet.${set}KeepsItsInstructionsToItself
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
            "-DOBJECTS=$<TARGET_OBJECTS:shoal_kernels_${set}>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
endforeach()

if(TARGET shoal_kernels_avx2 AND NOT SHOAL_SANITIZE)
  add_subdirectory(models)
  add_subdirectory(simde)
endif()
