#ifndef SHOAL_MODEL_LAYERS_LAYER_CONTEXT_H_
#define SHOAL_MODEL_LAYERS_LAYER_CONTEXT_H_

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "kernels/api/device.h"
#include "model/layers/module.h"

namespace shoal {

inline constexpr int kMostRopes = 6;
// What a connection may keep for each row, between reading the stream and writing it.
inline constexpr int kConnectionFloats = 32;

// The angles of one of the model's ropes, for a step's rows.
struct Rotation {
  // The part of each head that it turns.
  View First(View heads) const { return heads.Cols(0, dims); }
  View Last(View heads) const { return heads.Cols(heads.cols - dims, dims); }

  DeviceSpan<const float> angles;
  RopePairing pairing = RopePairing::kHalves;
  int dims = 0;
};

// Where a step's rows lie in their sequences.
struct StepPositions {
  std::array<Rotation, kMostRopes> ropes;
  PagedBatch paged;
  PagedBatch windowed;
  // Those two join a sequence's runs, and recurrent layers keep the state after each.
  DeviceSpan<const SequenceSpan> runs;
  DeviceSpan<const StateSlots> slots;
};

// The members of a tensor-parallel group all make the same calls.
class Gatherer {
 public:
  virtual ~Gatherer() = default;
  // Fills in the other members' columns of a view with one head. Like a device's, a fault surfaces
  // later.
  virtual void Gather(View all, const Partition& cols) = 0;
};

// All that a module's Run may touch.
class LayerContext {
 public:
  DeviceSpan<const float> Vector(VectorId id) const {
    return {reinterpret_cast<const float*>(weights + id.offset), id.size};
  }
  View Temporary(TemporaryId id) const {
    return View::Dense(temporaries + x.rows * id.floats_before, x.rows, id.heads, id.cols);
  }
  Product Into(LinearId id, View out) const {
    id.matrix.data = weights + id.offset;
    return {id.matrix, Vector(id.bias), id.rows.OwnCols(out)};
  }
  void MatMul(View input, std::initializer_list<Product> products) const {
    device.MatMul(input, {products.begin(), products.size()}, workspace);
  }
  void Gather(View all, const Partition& cols) const {
    if (cols.divided()) group->Gather(all, cols);
  }
  // The whole product, even if the matrix is divided.
  void Project(View input, const LinearId& id, View out) const {
    MatMul(input, {Into(id, out)});
    Gather(out, id.rows);
  }
  void Ffn(const FfnId& id) const { device.Ffn(x, id.shape, weights + id.offset, x, workspace); }

  void Clear(View view) const { device.Run(ActivateOp{view, view, Activation::kZero}); }
  void Norm(View input, VectorId weight, View out) const {
    device.RmsNorm(input, Vector(weight), norm_epsilon, out);
  }

  void Rope(View rotated, const Rotation& rope) const {
    device.Rope(rotated, rope.angles, rope.pairing);
  }
  void NormAndRope(const RotatedHeads& queries, const RotatedHeads& keys, const Rotation& rope,
                   float epsilon) const {
    device.NormAndRope(queries, keys, epsilon, rope.angles, rope.pairing);
  }

  const PagedBatch& Pages(StateId id) const {
    return specs[id.index].kind == StateKind::kWindowed ? positions.windowed : positions.paged;
  }
  KvCache Cache(StateId id) const { return {specs[id.index].KvIn(kv_type), states[id.index]}; }
  void Store(StateId id, View keys, View values = {}) const {
    device.StoreKv(keys, values, Pages(id), Cache(id));
  }
  // Leaves `x` finite only where the cache can hold it, by scaling what overflows f16 past a float.
  void OverflowUnstorable(View x) const {
    const double least = kHalfOverflow * (kv_type == KvType::kQ8_0 ? 127.0 : 1.0);
    device.AddScaled(x, static_cast<float>(0x1p128 / least), x);
  }
  RecurrentBatch Slots(StateId id) const {
    return {positions.runs, positions.slots, states[id.index].as<float>().data,
            static_cast<int64_t>(specs[id.index].slot_floats)};
  }

  // The residual streams, each as a head; or the only one.
  View Residual() const { return stream.Cols(0, streams * x.cols).SplitHeads(streams); }

  Device& device;
  View x;       // The input, and then the output.
  View stream;  // The residual streams, and then what is carried beside them.
  int streams;
  View connection;                   // kConnectionFloats for each row.
  DeviceSpan<const int32_t> tokens;  // Only for a model's input.
  std::byte* weights;
  float* temporaries;
  DeviceBytes workspace;
  float norm_epsilon;
  const StepPositions& positions;
  std::span<const StateSpec> specs;
  std::span<const DeviceBytes> states;
  KvType kv_type;
  Gatherer* group = nullptr;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_LAYER_CONTEXT_H_
