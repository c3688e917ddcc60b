add_executable(write_moe_model write_moe_model.cc)
target_link_libraries(write_moe_model PRIVATE shoal_synthetic_model)

add_test(NAME monitoring COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytest ${CMAKE_CURRENT_SOURCE_DIR}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(monitoring PROPERTIES TIMEOUT 900 ENVIRONMENT
  "SHOAL_BINARY=$<TARGET_FILE:shoal>;WRITE_MOE_MODEL=$<TARGET_FILE:write_moe_model>")
