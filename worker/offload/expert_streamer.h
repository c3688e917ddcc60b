#ifndef SHOAL_WORKER_OFFLOAD_EXPERT_STREAMER_H_
#define SHOAL_WORKER_OFFLOAD_EXPERT_STREAMER_H_

#include <cstddef>
#include <span>
#include <vector>

#include "worker/offload/card_cache.h"

namespace shoal {

// Takes the host's experts through a card for one long step, each of them once. They go in waves
// through the two halves of a buffer, so that one crosses the bus while the card does other work.
class ExpertStreamer {
 public:
  // All three must outlive this.
  ExpertStreamer(ModelRunner& runner, const HostSlots& host, const CardCache& cache)
      : runner_(runner), host_(host), cache_(cache) {}

  // Streams the most used `share` of each layer's uncached experts. The cache must not change while
  // this is active.
  void Begin(double share);
  bool active() const { return next_ < waves_.size(); }

  // Calls visit(expert) for those of the layer, which must be the next.
  template <typename Visit>
  void ForEach(int layer, Visit visit) const {
    for (size_t i = next_; i < waves_.size() && waves_[i].layer == layer; ++i) {
      for (const int expert : ExpertsOf(waves_[i])) visit(expert);
    }
  }
  absl::Status Run(int layer, ExpertBatch batch);
  // Has the queue wait for the uploads that have begun, and drops the rest.
  void Abandon();

 private:
  struct Wave {
    int layer;
    size_t first;  // In experts_.
    size_t count;
    UploadFence uploaded{};
  };

  std::span<const int> ExpertsOf(const Wave& wave) const {
    return std::span(experts_).subspan(wave.first, wave.count);
  }
  FfnShape ShapeOf(int layer) const {
    return runner_.spec().layers[layer].moe()->experts[0].shape();
  }
  // The table, and then the buffer.
  DeviceBytes room() const;
  std::byte* HalfOf(size_t wave) const;
  void Upload(size_t wave);

  ModelRunner& runner_;
  const int last_full_layer_ = runner_.spec().last_full_layer();
  const HostSlots& host_;
  const CardCache& cache_;
  std::vector<int> experts_;
  std::vector<Wave> waves_;
  size_t next_ = 0;
  std::vector<HostBus::ExpertUpload> uploads_;
  std::vector<const std::byte*> table_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_OFFLOAD_EXPERT_STREAMER_H_
