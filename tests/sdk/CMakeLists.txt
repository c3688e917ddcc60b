# One case, so that the wheel is built once.
add_test(NAME sdk.python COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytest ${CMAKE_CURRENT_SOURCE_DIR}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(sdk.python PROPERTIES TIMEOUT 900 ENVIRONMENT SHOAL_BINARY=$<TARGET_FILE:shoal>)
