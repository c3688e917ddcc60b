shoal_add_test(worker_test
  SOURCES forward_pass_test.cc holdings_test.cc link_test.cc sampler_test.cc stage_test.cc
  LIBRARIES shoal_allocation_counter shoal_worker shoal_synthetic_model)
