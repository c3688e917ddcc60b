#include "worker/layer_weights.h"

#include <optional>
#include <span>
#include <utility>

#include "common/status_macros.h"
#include "model/footprint.h"

namespace shoal {
namespace {

// Lays tensors out one after another. After the first error it queues nothing more.
class LayerLoader {
 public:
  LayerLoader(DeviceBytes memory, TensorReader& reader, Receipt& receipt)
      : free_(memory), reader_(reader), receipt_(receipt) {}

  std::monostate Load(std::monostate absent) { return absent; }

  GqaWeights Load(const GqaSpec& gqa) {
    return {Vector(gqa.norm),   Biased(gqa.query),      Biased(gqa.key),     Biased(gqa.value),
            Biased(gqa.output), Vector(gqa.query_norm), Vector(gqa.key_norm)};
  }

  MlaWeights Load(const MlaSpec& mla) {
    return {Vector(mla.norm),       mla.query_down ? Plain(*mla.query_down) : Linear{},
            Vector(mla.query_norm), Plain(mla.query),
            Plain(mla.latent),      Vector(mla.latent_norm),
            Heads(mla.key_up),      Heads(mla.value_up),
            Plain(mla.output)};
  }

  DenseWeights Load(const DenseSpec& dense) { return {Vector(dense.norm), Slot(dense.ffn)}; }

  MoeWeights Load(const MoeSpec& moe) {
    return {Vector(moe.norm), Plain(moe.router), Vector(moe.choice_bias),
            moe.shared ? Slot(*moe.shared) : nullptr};
  }

  absl::Status Finish() {
    if (!free_.empty()) status_.Update(Mismatch());
    return status_;
  }

 private:
  static absl::Status Mismatch() {
    return absl::InternalError("a layer's tensors do not add up to its planned size");
  }

  std::byte* Take(size_t bytes) {
    if (bytes > free_.size) status_.Update(Mismatch());
    if (!status_.ok()) return nullptr;
    return std::exchange(free_, free_.subspan(bytes, free_.size - bytes)).data;
  }

  DeviceVector Vector(const std::optional<TensorRef>& tensor) {
    if (!tensor) return {};
    std::byte* data = Take(VectorBytes(*tensor));
    if (status_.ok()) reader_.AddVector(*tensor, data, receipt_);
    return DeviceBytes{data, tensor->cols * sizeof(float)}.as<const float>();
  }

  Linear Heads(std::span<const TensorRef> heads) {
    const size_t bytes = MatrixBytes(heads[0]);
    std::byte* data = Take(bytes * heads.size());
    for (size_t head = 0; head < heads.size() && status_.ok(); ++head) {
      reader_.AddMatrix(heads[head], data + head * bytes, receipt_);
    }
    return {{heads[0].type, heads[0].rows, heads[0].cols, data, static_cast<int>(heads.size())}};
  }

  Linear Plain(const TensorRef& tensor) { return Heads({&tensor, 1}); }
  Linear Biased(const LinearSpec& linear) {
    return {Plain(linear.weight).weight, Vector(linear.bias)};
  }

  const std::byte* Slot(const FfnTensors& ffn) {
    std::byte* slot = Take(ffn.shape().slot_bytes());
    if (status_.ok()) reader_.AddFfn(ffn, slot, receipt_);
    return slot;
  }

  DeviceBytes free_;
  TensorReader& reader_;
  Receipt& receipt_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<LayerWeights> LoadLayer(const LayerSpec& spec, Device& device,
                                       TensorReader& reader) {
  LayerWeights weights;
  SHOAL_ASSIGN_OR_RETURN(weights.memory, device.Allocate(LayerBytes(spec)));
  LayerLoader loader(weights.memory.bytes(), reader, weights.receipt);
  std::visit([&](const auto& mixer) { weights.mixer = loader.Load(mixer); }, spec.mixer);
  std::visit([&](const auto& ffn) { weights.ffn = loader.Load(ffn); }, spec.ffn);
  SHOAL_RETURN_IF_ERROR(loader.Finish());
  SHOAL_RETURN_IF_ERROR(reader.Read(weights.memory.size()));
  return weights;
}

}  // namespace shoal
