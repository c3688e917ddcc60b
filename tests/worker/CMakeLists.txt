shoal_add_test(worker_test
  SOURCES cache_policy_test.cc chunk_cache_test.cc device_guard_test.cc forward_pass_test.cc
          many_threads_test.cc model_runner_test.cc plan_view_test.cc sampler_test.cc
          stage_test.cc
  LIBRARIES shoal_allocation_counter shoal_local_model shoal_worker shoal_synthetic_model)

shoal_add_test(peak_memory_test SOURCES peak_memory_test.cc
  LIBRARIES shoal_cluster_harness)

add_library(shoal_link_end STATIC link_end.cc)
target_link_libraries(shoal_link_end PUBLIC shoal_worker)
add_executable(link_echo link_echo.cc)
target_link_libraries(link_echo PRIVATE shoal_link_end)
shoal_add_test(link_test SOURCES link_test.cc LIBRARIES shoal_link_end)
add_dependencies(link_test link_echo)
