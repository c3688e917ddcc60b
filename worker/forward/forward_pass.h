#ifndef SHOAL_WORKER_FORWARD_FORWARD_PASS_H_
#define SHOAL_WORKER_FORWARD_FORWARD_PASS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shoal/cluster/step.pb.h"
#include "worker/forward/expert_exchange.h"
#include "worker/forward/layer_ops.h"
#include "worker/forward/model_runner.h"
#include "worker/forward/ngram_reader.h"
#include "worker/forward/position_writer.h"
#include "worker/forward/sampler.h"
#include "worker/forward/step_check.h"

namespace shoal {

// One micro-batch on its way through a stage. It moves a layer at a time and pauses at remote
// experts, so the caller can run another micro-batch meanwhile. It allocates nothing once built.
class ForwardPass {
 public:
  ForwardPass(ModelRunner& runner, const BatchBuffers& buffers, RemoteShards& shards);

  // The step to begin next is parsed into this, to reuse its memory.
  cluster::Step& step() { return step_; }

  // `activations` come from the previous stage, and are empty on a group's followers; and on the
  // first, unless they are the hidden states that a prediction layer takes. Sequences that are
  // `cancelled` are removed from the step.
  absl::Status Begin(std::span<const std::byte> activations,
                     absl::FunctionRef<bool(uint64_t sequence)> cancelled);
  // The same, from the device's memory outside the batch buffers. They are read by queued work.
  // (A template, so that empty braces still mean the host's.)
  template <typename Byte>
  absl::Status Begin(DeviceSpan<Byte> activations,
                     absl::FunctionRef<bool(uint64_t sequence)> cancelled) {
    return Start(activations, /*on_device=*/true, cancelled);
  }

  // Runs to the end of a layer, or to its remote experts; after the layers, a chunk of a picture. A
  // decode step runs to the stage's end, unless it needs the disk or a shard that has no mailbox.
  // Needs !finished() and !waiting().
  absl::Status Advance();

  bool finished() const { return past_layers() && !encoding_; }
  // It has work on a picture still to do. No later step may begin, since it may need the result.
  bool encoding() const { return encoding_; }
  bool waiting() const { return exchange_.waiting(); }
  bool between_layers() const { return !routed_; }
  // Whether the device is still at work that nothing may wait for: it may need a shard that has
  // died. A step that awaits a mask does likewise, so that the mask has time to come.
  absl::StatusOr<bool> AwaitsDevice();
  bool awaited_device() const { return queued_.has_value(); }  // When that was last asked.
  ExpertExchange& exchange() { return exchange_; }

  // Whether Advance() would reach a layer's KV before `older` has. A later chunk of a prompt needs
  // the earlier one's KV, and a later step may reuse pages that an earlier one still reads.
  bool WouldOvertake(const ForwardPass& older) const {
    if (recurring_ || streams_ || older.streams_) return !older.finished();
    return !routed_ && layer_ >= older.layer_ + (older.routed_ ? 1 : 0);
  }

  // Once finished, one of these three. Each waits for the device, and marks the sequences of step()
  // that came out with a NaN or an infinity: call it before step() is sent on.

  // Valid until the runner' scratch is next used.
  absl::StatusOr<std::span<const std::byte>> Activations();
  // Valid until the next Begin.
  absl::StatusOr<DeviceSpan<const std::byte>> DeviceActivations();
  absl::Status Sample(Sampler& sampler, cluster::StepResult& result);
  // On the last stage, once finished: every row if a prediction layer follows, or else the outputs.
  View residual() const { return batch_.residual; }

 private:
  absl::Status Start(DeviceSpan<const std::byte> activations, bool on_device,
                     absl::FunctionRef<bool(uint64_t)> cancelled);
  absl::Status TakeInput(DeviceSpan<const std::byte> activations, bool on_device,
                         absl::FunctionRef<bool(uint64_t)> cancelled);
  bool past_layers() const { return layer_ == runner_.slice().end_layer; }
  absl::Status TakeTowerWork();
  absl::Status GroupStatus() const;
  absl::Status RunDecodeStep();
  absl::Status RunLayer();
  absl::Status ExpectNextExperts();
  absl::Status AdvanceLayer();
  absl::Status RunRoutedExperts();
  void FlagRows(View rows);
  void ListOutputRows();
  void RunLastFullMixer();
  absl::Status MarkNotFinite();

  ModelRunner& runner_;
  const BatchBuffers& buffers_;
  RemoteShards& shards_;
  ExpertExchange exchange_;
  StepChecker checker_;
  NgramReader ngrams_;
  PositionWriter positions_;
  const int last_full_layer_;
  const bool self_contained_;  // No layer waits for a shard, a group or a disk.
  cluster::Step step_;
  Batch batch_;
  int layer_;
  int rows_ = 0;  // The step's. The residual has fewer after the last full layer.
  bool encoding_ = false;
  bool recurring_ = false;
  bool uses_mailbox_ = false;
  bool streams_ = false;
  std::optional<Fence> queued_;
  absl::Time queued_at_;
  bool routed_ = false;  // The layer's mixer is done, and its experts are not yet combined.

  std::vector<int32_t> integers_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_FORWARD_FORWARD_PASS_H_
