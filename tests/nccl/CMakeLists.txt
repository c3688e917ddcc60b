if(NOT SHOAL_HAS_NCCL)
  return()
endif()

add_library(shoal_nccl_stand_in SHARED cards.cc rendezvous.cc stand_in.cc)
set_target_properties(shoal_nccl_stand_in PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
target_include_directories(shoal_nccl_stand_in SYSTEM PUBLIC ${SHOAL_NCCL_INCLUDE_DIR})
target_link_libraries(shoal_nccl_stand_in PUBLIC shoal_emulator)

shoal_add_test(nccl_stand_in_test SOURCES stand_in_test.cc LIBRARIES shoal_nccl_stand_in)

# The suite of every link, and more.
target_sources(link_test PRIVATE interface_test.cc nccl_link_test.cc)
target_include_directories(link_test SYSTEM PRIVATE ${SHOAL_NCCL_INCLUDE_DIR})
add_dependencies(link_test shoal_nccl_stand_in)
shoal_use_gpu(link_test emulated)
shoal_use_gpu(link_echo emulated)

shoal_add_test(gpu_plans_test
  SOURCES plans_test.cc
  LIBRARIES shoal_emulator shoal_local_model shoal_planner shoal_synthetic_model shoal_worker)
add_dependencies(gpu_plans_test shoal_nccl_stand_in)
shoal_use_gpu(gpu_plans_test emulated)

shoal_add_test(gpu_cluster_test
  SOURCES gpu_cluster_test.cc ../cluster/harness.cc
  LIBRARIES shoal_client shoal_family_models CURL::libcurl)
add_dependencies(gpu_cluster_test shoal shoal_emulated shoal_nccl_stand_in)
