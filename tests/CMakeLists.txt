find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Tests run in the source root, so that they find their data by relative paths.
function(shoal_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_compile_options(${name} PRIVATE -O1)
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} shoal_test_support GTest::gmock_main)
  gtest_discover_tests(${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
endfunction()

# The emulator needs CUDA's headers, and its fibers are written for x86-64.
if(SHOAL_HAS_CUDA AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(SHOAL_HAS_EMULATOR ON)
endif()

add_subdirectory(support)
add_subdirectory(common)
add_subdirectory(kernels)
if(SHOAL_HAS_EMULATOR)
  add_subdirectory(emulator)
  add_subdirectory(cuda)
endif()
add_subdirectory(model)
add_subdirectory(text)
add_subdirectory(worker)
add_subdirectory(planner)
add_subdirectory(coordinator)
add_subdirectory(cluster)
add_subdirectory(api)
