shoal_add_test(batch_test
  SOURCES input_test.cc runner_test.cc store_test.cc
  LIBRARIES shoal_batch)
