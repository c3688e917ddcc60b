shoal_add_test(cluster_test
  SOURCES api_test.cc command_line_test.cc harness.cc lifecycle_test.cc memory_test.cc placement_test.cc same_answer_test.cc
          streaming_test.cc
  LIBRARIES shoal_client shoal_model shoal_synthetic_model shoal_worker CURL::libcurl)
add_dependencies(cluster_test shoal)
