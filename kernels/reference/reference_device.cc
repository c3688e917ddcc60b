#include "kernels/reference/reference_device.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "common/rounding.h"
#include "kernels/api/workspace.h"
#include "kernels/arithmetic.h"
#include "kernels/host/expert_choice.h"
#include "kernels/host/host_device.h"
#include "kernels/quant/activations.h"
#include "kernels/quant/row_codec.h"
#include "kernels/reference/attention.h"
#include "kernels/reference/recurrence.h"
#include "kernels/reference/sums.h"

namespace shoal {
namespace {

using reference::Dot;
using reference::StripedSum;

template <typename Function>
void ForEachHead(View x, Function function) {
  for (int row = 0; row < x.rows; ++row) {
    for (int head = 0; head < x.heads; ++head) function(row, head);
  }
}

template <int kValues>
void QuantizeBlocks(const float* x, int cols, std::byte* out) {
  for (int i = 0; i < cols / kValues; ++i) {
    const ActivationBlock<kValues> block = QuantizeBlock<kValues>(x + i * kValues);
    std::memcpy(out + i * sizeof(block), &block, sizeof(block));
  }
}

void QuantizeRow(const float* x, int cols, ActivationFormat format, std::byte* out) {
  if (format == ActivationFormat::kF32) std::memcpy(out, x, cols * sizeof(float));
  if (format == ActivationFormat::kInt8By32) QuantizeBlocks<32>(x, cols, out);
  if (format == ActivationFormat::kInt8By256) QuantizeBlocks<256>(x, cols, out);
}

// `x` as weights of `type` take it: itself, or quantized into `room`.
const std::byte* InputFor(DType type, const float* x, int cols, std::byte* room) {
  if (!IsQuantized(type)) return reinterpret_cast<const std::byte*>(x);
  QuantizeRow(x, cols, ActivationFormatFor(type), room);
  return room;
}

float RowTimes(DType type, const std::byte* matrix, int row, const std::byte* input, int cols) {
  return Dot(type, matrix + row * FileRowBytes(type, cols), input, cols);
}

// Calls store(index, value) for each output of one row, whose `input` is in `format`.
template <typename Store>
void FfnRow(const std::byte* input, ActivationFormat format, const FfnShape& shape,
            const std::byte* slot, DeviceBytes workspace, Store store) {
  Arena arena(workspace.data);
  const FfnWorkspace room(arena, shape, 1, 1, 1);
  const auto input_for = [&](DType type) {
    if (format != ActivationFormat::kF32) return input;
    return InputFor(type, reinterpret_cast<const float*>(input), shape.width,
                    room.input.in(ActivationFormatFor(type)));
  };
  const std::byte* gate_input = input_for(shape.gate_type);
  const std::byte* up_input = input_for(shape.up_type);
  const auto biased = [&](float dot, size_t offset, int i) {
    return shape.biased ? dot + reinterpret_cast<const float*>(slot + offset)[i] : dot;
  };
  for (int i = 0; i < shape.hidden; ++i) {
    const float gate = biased(RowTimes(shape.gate_type, slot, i, gate_input, shape.width),
                              shape.gate_bias_offset(), i);
    const float up =
        biased(RowTimes(shape.up_type, slot + shape.up_offset(), i, up_input, shape.width),
               shape.up_bias_offset(), i);
    room.hidden[i] = ActivatedTimes(shape.activation, gate, up, shape.alpha, shape.limit);
  }
  const std::byte* hidden =
      InputFor(shape.down_type, room.hidden, shape.hidden, room.quantized_hidden);
  const std::byte* down = slot + shape.down_offset();
  for (int i = 0; i < shape.width; ++i) {
    store(i, biased(RowTimes(shape.down_type, down, i, hidden, shape.hidden),
                    shape.down_bias_offset(), i));
  }
}

void Softmax(std::span<float> x) {
  const float largest = *std::max_element(x.begin(), x.end());
  StripedSum sum;
  for (int i = 0; i < x.size(); ++i) {
    x[i] = Exp(x[i] - largest);
    sum.Add(i, x[i]);
  }
  const float inverse = 1 / sum.Total();
  for (float& value : x) value *= inverse;
}

// A team of one.
struct Alone {
  template <typename Function>
  void ForEach(int count, Function function) const {
    for (int i = 0; i < count; ++i) function(i);
  }
  template <typename Function>
  float Dot(int count, Function function) const {
    StripedSum sum;
    for (int i = 0; i < count; ++i) sum.Add(i, function(i).a, function(i).b);
    return sum.Total();
  }
  void Sync() const {}
};

// Matrices keep the layout of model files.
class ReferenceDevice final : public HostDevice {
 public:
  ReferenceDevice() : HostDevice({.kind = "cpu", .kernels = "reference", .threads = 1}) {}

  void Embed(const Matrix& table, DeviceSpan<const int32_t> tokens, float scale,
             View out) override {
    for (int row = 0; row < out.rows; ++row) {
      const std::span values(out.at(row), table.cols);
      DecodeRow(table.type, table.data + tokens.data[row] * FileRowBytes(table.type, table.cols),
                values);
      for (float& value : values) value *= scale;
    }
  }

  void RmsNorm(View x, DeviceSpan<const float> weight, float epsilon, View out) override {
    ForEachHead(x, [&](int row, int head) {
      const float* in = x.at(row, head);
      StripedSum squares;
      for (int i = 0; i < x.cols; ++i) squares.Add(i, in[i], in[i]);
      const float inverse = InverseRms(squares.Total(), x.cols, epsilon);
      const float* own = WeightOfHead(weight, x.cols, head);
      for (int i = 0; i < x.cols; ++i)
        out.at(row, head)[i] = in[i] * inverse * (own != nullptr ? own[i] : 1);
    });
  }

  void AddScaled(View x, float scale, View sum) override {
    ForEachHead(x, [&](int row, int head) {
      float* to = sum.at(row, head);
      for (int i = 0; i < x.cols; ++i) to[i] = Fma(scale, x.at(row, head)[i], to[i]);
    });
  }

  void Gate(View gates, GateActivation activation, View x) override {
    ForEachHead(x, [&](int row, int head) {
      for (int i = 0; i < x.cols; ++i) {
        x.at(row, head)[i] *= GateFactor(gates.at(row, head)[gates.cols == 1 ? 0 : i],
                                         activation == GateActivation::kSilu);
      }
    });
  }

  void Rope(View x, DeviceSpan<const float> angles, RopePairing pairing) override {
    const bool adjacent = pairing == RopePairing::kAdjacent;
    ForEachHead(x, [&](int row, int head) {
      for (int i = 0; i < x.cols / 2; ++i) {
        const float* angle = angles.data + int64_t{row} * x.cols + 2 * i;
        float& first = x.at(row, head)[adjacent ? 2 * i : i];
        float& second = x.at(row, head)[adjacent ? 2 * i + 1 : i + x.cols / 2];
        const float rotated = first * angle[0] - second * angle[1];
        second = first * angle[1] + second * angle[0];
        first = rotated;
      }
    });
  }

  void MatMul(View x, std::span<const Product> products, DeviceBytes workspace) override {
    for (const Product& product : products) {
      const Matrix& matrix = product.matrix;
      ForEachHead(x, [&](int row, int head) {
        const std::byte* input = InputFor(matrix.type, x.at(row, head), x.cols, workspace.data);
        const std::byte* weights =
            matrix.data + head * PackedMatrixBytes(matrix.type, matrix.rows, matrix.cols);
        for (int i = 0; i < matrix.rows; ++i) {
          const float dot = RowTimes(matrix.type, weights, i, input, matrix.cols);
          product.out.at(row, head)[i] =
              product.bias.empty() ? dot : dot + product.bias.data[head * matrix.rows + i];
        }
      });
    }
  }

  void Ffn(View x, const FfnShape& shape, const std::byte* slot, View out,
           DeviceBytes workspace) override {
    for (int row = 0; row < x.rows; ++row) {
      FfnRow(reinterpret_cast<const std::byte*>(x.at(row)), ActivationFormat::kF32, shape, slot,
             workspace, [&](int i, float value) { out.at(row)[i] = value; });
    }
  }

  void StoreKv(View keys, View values, const PagedBatch& batch, const KvCache& cache) override {
    reference::StoreKv(keys, values, batch, cache);
  }

  void PagedAttention(View queries, const PagedBatch& batch, const KvCache& cache,
                      const AttentionRule& rule, View out, DeviceBytes workspace) override {
    reference::PagedAttention(queries, batch, cache, rule, out, workspace);
  }

  void SelectEntries(const IndexScan& scan, const Selection& selection,
                     DeviceBytes workspace) override {
    reference::SelectEntries(scan, selection, workspace);
  }

  void SparseAttention(View queries, const SparseKv& kv, const AttentionRule& rule, View out,
                       DeviceBytes workspace) override {
    reference::SparseAttention(queries, kv, rule, out, workspace);
  }

  void Run(const PortableOp& op) override {
    const auto run = [](const auto& one) {
      const OpExtent extent = one.Extent();
      for (int i = 0; i < extent.rows * extent.parts; ++i)
        one.Run(Alone(), i / extent.parts, i % extent.parts);
    };
    std::visit(run, op);
  }

  void CausalConv(View x, DeviceSpan<const float> taps, int dilation, const RecurrentBatch& batch,
                  View out) override {
    reference::CausalConv(x, taps, dilation, batch, out);
  }

  void DeltaRule(const DeltaRuleBatch& operands, const RecurrentBatch& batch,
                 DeviceBytes /*workspace*/) override {
    reference::DeltaRule(operands, batch);
  }

  void Route(View logits, DeviceSpan<const float> bias, const RoutingRule& rule,
             DeviceSpan<int32_t> routes, DeviceSpan<float> weights) override {
    for (int row = 0; row < logits.rows; ++row) {
      const std::span scores(logits.at(row), logits.cols);
      // Either score would turn some infinities into ordinary numbers.
      for (float& score : scores) score = std::isfinite(score) ? score : kNan;
      if (rule.score == RoutingRule::Score::kSoftmax) {
        Softmax(scores);
      } else {
        for (float& score : scores) score = ScoreOf(score, rule.score);
      }
      ChooseExperts(scores, bias.empty() ? nullptr : bias.data, rule,
                    routes.data + row * rule.top_k, weights.data + row * rule.top_k);
    }
  }

  void Quantize(View x, ActivationFormat format, DeviceBytes out) override {
    const size_t row_bytes = ActivationRowBytes(format, x.cols);
    ForEachHead(x, [&](int row, int head) {
      QuantizeRow(x.at(row, head), x.cols, format, out.data + (row * x.heads + head) * row_bytes);
    });
  }

  void Experts(const ExpertBatch& batch, DeviceBytes workspace) override {
    const ActivationFormat format = batch.shape.input_format();
    const size_t row_bytes = ActivationRowBytes(format, batch.shape.width);
    for (int64_t route = 0; route < batch.rows * batch.top_k; ++route) {
      const int expert = batch.routes.data[route];
      if (expert < 0 || batch.slots.data[expert] == nullptr) continue;
      uint16_t* out = batch.out.data + route * batch.shape.width;
      FfnRow(batch.input.data + route / batch.top_k * row_bytes, format, batch.shape,
             batch.slots.data[expert], workspace,
             [out](int i, float value) { out[i] = FloatToBf16(value); });
    }
  }

  void Combine(DeviceSpan<const uint16_t> outputs, DeviceSpan<const float> weights, int top_k,
               float scale, View sum) override {
    for (int row = 0; row < sum.rows; ++row) {
      for (int i = 0; i < sum.cols; ++i) {
        float mixed = 0;
        for (int64_t route = row * top_k; route < (row + 1) * top_k; ++route) {
          mixed = Fma(weights.data[route], Bf16ToFloat(outputs.data[route * sum.cols + i]), mixed);
        }
        sum.at(row)[i] = Fma(scale, mixed, sum.at(row)[i]);
      }
    }
  }

 private:
  void PackRows(DType type, int rows, int cols, const std::byte* from, std::byte* to) override {
    const size_t row_bytes = FileRowBytes(type, cols);
    std::fill(std::copy_n(from, rows * row_bytes, to), to + RoundUp(rows, kRowGroup) * row_bytes,
              std::byte{0});
  }
};

}  // namespace

std::unique_ptr<Device> MakeReferenceDevice() { return std::make_unique<ReferenceDevice>(); }

}  // namespace shoal
