add_subdirectory(planner)

add_library(shoal_coordinator STATIC
  admin_service.cc
  coordinator.cc
  deployment.cc
  expert_count_store.cc
  http_server.cc
  inference_service.cc
  membership_service.cc
  metrics.cc
  model_service.cc
  output_text.cc
  page_pool.cc
  reply.cc
  request_check.cc
  roster.cc
  scheduler.cc
  sequence.cc
  served_model.cc
  server.cc
  status_report.cc
  survey.cc)
target_link_libraries(shoal_coordinator
  PUBLIC shoal_planner shoal_proto shoal_model shoal_text
  PRIVATE Boost::headers PkgConfig::PROMETHEUS ${GRPC_REFLECTION})
