#ifndef SHOAL_WORKER_WEIGHTS_EXPERT_CACHE_H_
#define SHOAL_WORKER_WEIGHTS_EXPERT_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "model/memory/footprint.h"
#include "worker/forward/scratch.h"
#include "worker/forward/usage.h"
#include "worker/weights/tensor_reader.h"

namespace shoal {

// By layer, then by expert. One that has never been on the device has no seals.
using ExpertReceipts = std::map<int, std::map<int, Receipt>>;

// Keeps some of a slice's experts on a device, and reads the others when a step needs them. Serving
// allocates nothing.
//
// It evicts the expert whose next use looks farthest off: the way round the layers to its own, plus
// the rounds that it is likely to sit out. Evicting the least recently used would always hit the
// layer that comes next.
class ExpertCache {
 public:
  // `spec`, `source` and `device` must outlive this.
  static absl::StatusOr<std::unique_ptr<ExpertCache>> Create(const ModelSpec& spec,
                                                             WeightSource& source, Device& device,
                                                             const ExpertCacheSizes& sizes);

  const ExpertCacheSizes& sizes() const { return sizes_; }
  size_t device_bytes() const { return memory_.size(); }
  size_t staging_bytes() const { return reader_->allocated_bytes(); }

  // Serves `slice`, whose ExpertCacheOf is sizes(), from now on. Experts that `receipts` lacks are
  // read to add them, and stay while there is room. `receipts` must outlive the serving.
  absl::Status Serve(const Slice& slice, ExpertReceipts& receipts, TensorReader& reader);

  // Null unless the expert is on the device.
  const std::byte* SlotOf(int layer, int expert) const;

  // The next wave, of any layer, also begins to read these from the disk, behind its own.
  void Expect(int layer, std::span<const int32_t> routes);
  // Sets the experts for NextWave to go through: those of `routes` that are served here.
  void Want(int layer, std::span<const int32_t> routes, Usage& usage);
  bool wanting() const { return !wanted_.empty(); }
  // Reads some of them if it must, and returns a table that has each in one wave only. Work on the
  // last wave must be queued by now. DATA_LOSS if an expert's bytes have changed.
  absl::StatusOr<DeviceSpan<const std::byte* const>> NextWave(Scratch& scratch);

 private:
  struct Layer;
  struct Slot;
  struct Expert {
    const Layer* layer = nullptr;  // Null if it is not served here.
    Slot* slot = nullptr;
    float use_rate = 1;  // The share of its layer's recent steps that needed it.
    bool pinned = false;
  };
  struct Slot {
    std::byte* data;
    Expert* holder = nullptr;
  };
  struct Layer {
    int turn = 0;  // Among the layers served.
    int steps = 0;
    std::span<Slot> pool;
    std::vector<Expert> experts;
  };
  struct Miss {
    int expert;
    Receipt receipt;
  };

  ExpertCache(const ModelSpec& spec, WeightSource& source, Device& device,
              const ExpertCacheSizes& sizes)
      : spec_(spec), source_(source), device_(device), sizes_(sizes) {}

  void Retarget(const Slice& slice);
  absl::Status Warm(int layer, const std::vector<int>& experts, size_t share,
                    uint64_t progress_bytes, TensorReader& reader);
  Slot* ChooseVictim(const Layer& current) const;
  void ReadAhead();
  absl::Status ReadMisses(Layer& layer);
  static void Bind(Expert& expert, Slot& slot);
  static void Evict(Expert& expert);

  const ModelSpec& spec_;
  WeightSource& source_;
  Device& device_;
  const ExpertCacheSizes sizes_;
  Allocation memory_;
  std::unique_ptr<TensorReader> reader_;
  std::map<size_t, std::vector<Slot>> pools_;  // By slot size.
  std::map<int, Layer> layers_;
  ExpertReceipts* receipts_ = nullptr;

  int layer_ = 0;
  std::vector<int> wanted_;
  int expected_layer_ = 0;
  std::vector<int> expected_;
  std::vector<Miss> misses_;
  std::vector<const std::byte*> table_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_WEIGHTS_EXPERT_CACHE_H_
