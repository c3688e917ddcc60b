shoal_add_test(planner_test SOURCES plan_test.cc LIBRARIES shoal_planner shoal_synthetic_model)
target_compile_definitions(planner_test PRIVATE SHOAL_BINARY="$<TARGET_FILE:shoal>")
add_dependencies(planner_test shoal)
