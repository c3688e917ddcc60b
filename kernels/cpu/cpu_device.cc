#include "kernels/cpu/cpu_device.h"

#include <algorithm>
#include <span>
#include <utility>

#include "common/rounding.h"
#include "common/status_macros.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/for_each_row.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/products.h"
#include "kernels/cpu/recurrence.h"
#include "kernels/cpu/selection.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host/expert_choice.h"
#include "kernels/host/host_device.h"
#include "kernels/quant/row_codec.h"

namespace shoal::cpu {
namespace {

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const KernelSet& kernels, std::unique_ptr<ThreadPool> pool)
      : HostDevice({.kind = "cpu", .kernels = kernels.name, .threads = pool->threads()}),
        kernels_(kernels),
        pool_(std::move(pool)),
        products_(kernels_, *pool_) {}

  void Embed(const Matrix& table, DeviceSpan<const int32_t> tokens, float scale,
             View out) override {
    const int block = InfoOf(table.type).block_values;
    const size_t group_bytes = kRowGroup * FileRowBytes(table.type, table.cols);
    ForEachRow(*pool_, out.rows, table.cols, [&](int row) {
      const int token = tokens.data[row];
      for (int first = 0; first < table.cols; first += kSpanInputs) {
        const int count = std::min(kSpanInputs, table.cols - first);
        std::byte blocks[kSpanInputs * sizeof(float)];
        UnpackBlocks(table.type, table.data + token / kRowGroup * group_bytes, token % kRowGroup,
                     first / block, count / block, blocks);
        const std::span values(out.at(row) + first, count);
        DecodeRow(table.type, blocks, values);
        for (float& value : values) value *= scale;
      }
    });
  }

  void RmsNorm(View x, DeviceSpan<const float> weight, float epsilon, View out) override {
    ForEachHead(*pool_, x, [&](int row, int head) {
      kernels_.rows->rms_norm(x.at(row, head), WeightOfHead(weight, x.cols, head), x.cols, epsilon,
                              out.at(row, head));
    });
  }

  void AddScaled(View x, float scale, View sum) override {
    ForEachHead(*pool_, x, [&](int row, int head) {
      kernels_.rows->add_scaled(x.at(row, head), scale, x.cols, sum.at(row, head));
    });
  }

  void Gate(View gates, GateActivation activation, View x) override {
    ForEachHead(*pool_, x, [&](int row, int head) {
      kernels_.rows->gate(gates.at(row, head), gates.cols, activation, x.cols, x.at(row, head));
    });
  }

  void Rope(View x, DeviceSpan<const float> angles, RopePairing pairing) override {
    ForEachHead(*pool_, x, [&](int row, int head) {
      kernels_.rows->rope(x.at(row, head), angles.data + int64_t{row} * x.cols, x.cols, pairing);
    });
  }

  void MatMul(View x, std::span<const Product> products, DeviceBytes workspace) override {
    products_.MatMul(x, products, workspace);
  }

  void Ffn(View x, const FfnShape& shape, const std::byte* slot, View out,
           DeviceBytes workspace) override {
    products_.Ffn(x, shape, slot, out, workspace);
  }

  void StoreKv(View keys, View values, const PagedBatch& batch, const KvCache& cache) override {
    cpu::StoreKv(kernels_, *pool_, keys, values, batch, cache);
  }

  void PagedAttention(View queries, const PagedBatch& batch, const KvCache& cache,
                      const AttentionRule& rule, View out, DeviceBytes workspace) override {
    cpu::PagedAttention(kernels_, *pool_, queries, batch, cache, rule, out, workspace);
  }

  void SelectEntries(const IndexScan& scan, const Selection& selection,
                     DeviceBytes workspace) override {
    cpu::SelectEntries(kernels_, *pool_, scan, selection, workspace);
  }

  void SparseAttention(View queries, const SparseKv& kv, const AttentionRule& rule, View out,
                       DeviceBytes workspace) override {
    cpu::SparseAttention(kernels_, *pool_, queries, kv, rule, out, workspace);
  }

  void Run(const PortableOp& op) override {
    const auto run = [&](const auto& one) {
      const OpExtent extent = one.Extent();
      ForEachRow(*pool_, extent.rows * extent.parts, int64_t{4} * extent.values, [&](int i) {
        kernels_.rows->portable(op.index(), &one, i / extent.parts, i % extent.parts);
      });
    };
    std::visit(run, op);
  }

  void CausalConv(View x, DeviceSpan<const float> taps, int dilation, const RecurrentBatch& batch,
                  View out) override {
    cpu::CausalConv(kernels_, *pool_, x, taps, dilation, batch, out);
  }

  void DeltaRule(const DeltaRuleBatch& operands, const RecurrentBatch& batch,
                 DeviceBytes /*workspace*/) override {
    cpu::DeltaRule(kernels_, *pool_, operands, batch);
  }

  void Route(View logits, DeviceSpan<const float> bias, const RoutingRule& rule,
             DeviceSpan<int32_t> routes, DeviceSpan<float> weights) override {
    ForEachRow(*pool_, logits.rows, int64_t{logits.cols} * rule.top_k, [&](int row) {
      kernels_.rows->score_experts(logits.at(row), logits.cols, rule.score);
      ChooseExperts(std::span(logits.at(row), logits.cols), bias.empty() ? nullptr : bias.data,
                    rule, routes.data + row * rule.top_k, weights.data + row * rule.top_k);
    });
  }

  void Quantize(View x, ActivationFormat format, DeviceBytes out) override {
    products_.Quantize(x, format, out.data);
  }

  void Experts(const ExpertBatch& batch, DeviceBytes workspace) override {
    products_.Experts(batch, workspace);
  }

  void Combine(DeviceSpan<const uint16_t> outputs, DeviceSpan<const float> weights, int top_k,
               float scale, View sum) override {
    const int64_t per_row = int64_t{top_k} * sum.cols;
    ForEachRow(*pool_, sum.rows, per_row, [&](int row) {
      kernels_.rows->combine(outputs.data + row * per_row, weights.data + row * top_k, top_k,
                             sum.cols, scale, sum.at(row));
    });
  }

 private:
  void PackRows(DType type, int rows, int cols, const std::byte* from, std::byte* to) override {
    const size_t group_bytes = kRowGroup * FileRowBytes(type, cols);
    products_.CountWeights(CeilDiv(rows, kRowGroup) * group_bytes);
    for (int group = 0; group < CeilDiv(rows, kRowGroup); ++group) {
      PackGroup(type, std::min(kRowGroup, rows - group * kRowGroup), cols,
                from + group * group_bytes, to + group * group_bytes);
    }
  }

  const KernelSet kernels_;
  const std::unique_ptr<ThreadPool> pool_;
  Products products_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeCpuDevice(const KernelSet& kernels, int threads) {
  SHOAL_ASSIGN_OR_RETURN(std::unique_ptr<ThreadPool> pool, ThreadPool::Start(threads));
  return MakeCpuDevice(kernels, std::move(pool));
}

std::unique_ptr<Device> MakeCpuDevice(const KernelSet& kernels, std::unique_ptr<ThreadPool> pool) {
  return std::make_unique<CpuDevice>(kernels, std::move(pool));
}

}  // namespace shoal::cpu
