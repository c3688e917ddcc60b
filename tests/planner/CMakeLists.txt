shoal_add_test(planner_test
  SOURCES plan_test.cc random_plans_test.cc replan_test.cc
  LIBRARIES shoal_planner)
