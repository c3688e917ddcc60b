# What runs a slice of a model on a device, with no threads or sockets.
add_library(shoal_compute STATIC
  forward/drafter.cc
  forward/expert_exchange.cc
  forward/forward_pass.cc
  forward/model_runner.cc
  forward/layer_ops.cc
  forward/ngram_reader.cc
  forward/patch_layout.cc
  forward/picture_spans.cc
  forward/position_writer.cc
  forward/sampler.cc
  forward/scratch.cc
  forward/state_cache.cc
  forward/step_check.cc
  forward/tower_runner.cc
  integrity/device_guard.cc
  integrity/scrubber.cc
  link/shared_segment.cc
  offload/cache_policy.cc
  offload/card_cache.cc
  offload/expert_streamer.cc
  offload/host_experts.cc
  offload/mailbox_shard.cc
  weights/encoded_row.cc
  weights/expert_cache.cc
  weights/tensor_conversion.cc
  weights/tensor_reader.cc
  weights/weight_store.cc)
target_link_libraries(shoal_compute PUBLIC shoal_messages shoal_model)

add_library(shoal_worker STATIC
  worker.cc
  link/connector.cc
  link/doorbell.cc
  link/framing.cc
  link/grpc_link.cc
  link/nccl/interface.cc
  link/pattern.cc
  link/shm_link.cc
  runtime/engine.cc
  runtime/follower_role.cc
  runtime/group_links.cc
  runtime/peer.cc
  runtime/plan_view.cc
  runtime/readiness.cc
  runtime/role_builder.cc
  runtime/shard_role.cc
  runtime/stage_role.cc
  runtime/survey.cc
  weights/chunk_cache.cc
  weights/remote_model.cc
  weights/worker_model.cc)
target_link_libraries(shoal_worker PUBLIC shoal_compute shoal_nccl shoal_rpc)
add_subdirectory(link/nccl)
