#ifndef SHOAL_TESTS_SUPPORT_FORWARDING_DEVICE_H_
#define SHOAL_TESTS_SUPPORT_FORWARDING_DEVICE_H_

#include "kernels/api/device.h"

namespace shoal {

// Passes every call on, so that a subclass can meddle with a few.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(Device& inner) : inner_(inner) {}

  const DeviceInfo& info() const override { return inner_.info(); }
  HostBus* bus() override { return inner_.bus(); }
  absl::StatusOr<Allocation> Allocate(size_t bytes) override { return inner_.Allocate(bytes); }
  absl::StatusOr<Allocation> AllocateStaging(size_t bytes) override {
    return inner_.AllocateStaging(bytes);
  }
  absl::StatusOr<uint64_t> LoadRows(const Matrix& matrix, int first_row,
                                    std::span<const std::byte> rows) override {
    return inner_.LoadRows(matrix, first_row, rows);
  }
  void Upload(std::span<const std::byte> from, std::byte* to) override { inner_.Upload(from, to); }
  void Download(DeviceSpan<const std::byte> from, std::byte* to) override {
    inner_.Download(from, to);
  }
  Fence Record() override { return inner_.Record(); }
  absl::Status Wait(Fence fence, absl::Duration timeout) override {
    return inner_.Wait(fence, timeout);
  }
  bool Reached(Fence fence) override { return inner_.Reached(fence); }
  void Lap(uint64_t* last, uint64_t* total) override { inner_.Lap(last, total); }
  void BeginRecurring() override { inner_.BeginRecurring(); }
  void EndRecurring() override { inner_.EndRecurring(); }
  void Checksum(DeviceSpan<const std::byte> bytes, uint64_t first_word, uint64_t* sum) override {
    inner_.Checksum(bytes, first_word, sum);
  }
  void FlagNotFinite(View x, DeviceSpan<int32_t> flags) override { inner_.FlagNotFinite(x, flags); }
  void CopyRows(const std::byte* from, DeviceSpan<const int32_t> from_rows, std::byte* to,
                DeviceSpan<const int32_t> to_rows, int count, size_t row_bytes) override {
    inner_.CopyRows(from, from_rows, to, to_rows, count, row_bytes);
  }
  void Copy(View from, View to) override { inner_.Copy(from, to); }
  void Embed(const Matrix& table, DeviceSpan<const int32_t> tokens, float scale,
             View out) override {
    inner_.Embed(table, tokens, scale, out);
  }
  void RmsNorm(View x, DeviceSpan<const float> weight, float epsilon, View out) override {
    inner_.RmsNorm(x, weight, epsilon, out);
  }
  void AddScaled(View x, float scale, View sum) override { inner_.AddScaled(x, scale, sum); }
  void Gate(View gates, GateActivation activation, View x) override {
    inner_.Gate(gates, activation, x);
  }
  void Rope(View x, DeviceSpan<const float> angles, RopePairing pairing) override {
    inner_.Rope(x, angles, pairing);
  }
  void AddAndNorm(View x, float scale, View sum, DeviceSpan<const float> weight, float epsilon,
                  View out) override {
    inner_.AddAndNorm(x, scale, sum, weight, epsilon, out);
  }
  void NormAndRope(const RotatedHeads& queries, const RotatedHeads& keys, float epsilon,
                   DeviceSpan<const float> angles, RopePairing pairing) override {
    inner_.NormAndRope(queries, keys, epsilon, angles, pairing);
  }
  void MatMul(View x, std::span<const Product> products, DeviceBytes workspace) override {
    inner_.MatMul(x, products, workspace);
  }
  void Ffn(View x, const FfnShape& shape, const std::byte* slot, View out,
           DeviceBytes workspace) override {
    inner_.Ffn(x, shape, slot, out, workspace);
  }
  void StoreKv(View keys, View values, const PagedBatch& batch, const KvCache& cache) override {
    inner_.StoreKv(keys, values, batch, cache);
  }
  void PagedAttention(View queries, const PagedBatch& batch, const KvCache& cache,
                      const AttentionRule& rule, View out, DeviceBytes workspace) override {
    inner_.PagedAttention(queries, batch, cache, rule, out, workspace);
  }
  void SelectEntries(const IndexScan& scan, const Selection& selection,
                     DeviceBytes workspace) override {
    inner_.SelectEntries(scan, selection, workspace);
  }
  void SparseAttention(View queries, const SparseKv& kv, const AttentionRule& rule, View out,
                       DeviceBytes workspace) override {
    inner_.SparseAttention(queries, kv, rule, out, workspace);
  }
  void Run(const PortableOp& op) override { inner_.Run(op); }
  void CausalConv(View x, DeviceSpan<const float> taps, int dilation, const RecurrentBatch& batch,
                  View out) override {
    inner_.CausalConv(x, taps, dilation, batch, out);
  }
  void DeltaRule(const DeltaRuleBatch& operands, const RecurrentBatch& batch,
                 DeviceBytes workspace) override {
    inner_.DeltaRule(operands, batch, workspace);
  }
  void Route(View logits, DeviceSpan<const float> bias, const RoutingRule& rule,
             DeviceSpan<int32_t> routes, DeviceSpan<float> weights) override {
    inner_.Route(logits, bias, rule, routes, weights);
  }
  void CountRoutes(DeviceSpan<const int32_t> routes, DeviceSpan<const float> weights,
                   DeviceSpan<uint64_t> counts) override {
    inner_.CountRoutes(routes, weights, counts);
  }
  void Quantize(View x, ActivationFormat format, DeviceBytes out) override {
    inner_.Quantize(x, format, out);
  }
  void Experts(const ExpertBatch& batch, DeviceBytes workspace) override {
    inner_.Experts(batch, workspace);
  }
  void Combine(DeviceSpan<const uint16_t> outputs, DeviceSpan<const float> weights, int top_k,
               float scale, View sum) override {
    inner_.Combine(outputs, weights, top_k, scale, sum);
  }
  void Sample(const SamplingBatch& batch, DeviceBytes workspace) override {
    inner_.Sample(batch, workspace);
  }

 private:
  Device& inner_;
};

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_FORWARDING_DEVICE_H_
