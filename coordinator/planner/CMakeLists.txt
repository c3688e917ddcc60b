add_library(shoal_planner STATIC
  assess.cc
  layout.cc
    patch.cc
  plan.cc
  predictor.cc
  rebalance.cc
  reserve.cc
  search.cc)
target_link_libraries(shoal_planner PUBLIC shoal_model)
