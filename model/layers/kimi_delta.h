#ifndef SHOAL_MODEL_LAYERS_KIMI_DELTA_H_
#define SHOAL_MODEL_LAYERS_KIMI_DELTA_H_

#include <array>

#include "model/layers/module.h"

namespace shoal {

struct KimiDeltaSpec {
  struct Convolved {
    TensorRef weight;
    TensorRef taps;  // A vector: each channel's, oldest first.
  };
  struct LowRank {
    TensorRef down;
    TensorRef up;
  };

  int heads = 0;
  int head_dim = 0;
  int taps = 0;
  float decay_bound = 0;  // As a DeltaRuleBatch has it.
  TensorRef norm;
  std::array<Convolved, 3> qkv;
  TensorRef betas;
  LowRank decays;
  TensorRef decay_bias;
  TensorRef decay_scale;  // -exp(A_log)
  LowRank gates;
  TensorRef output_norm;  // Of each head.
  TensorRef output;
};

// Kimi's delta attention: a delta net in which each key dimension decays at its own rate.
class KimiDelta final : public Module {
 public:
  explicit KimiDelta(const KimiDeltaSpec& spec) : Module(spec.norm), spec_(spec) {}

  const KimiDeltaSpec& spec() const { return spec_; }
  void AddTo(KernelScope& scope, KvType kv_type) const override;
  void Run(const LayerContext& context) const override;

 private:
  struct Convolved {
    LinearId weight;
    VectorId taps;
    TemporaryId projected;
    TemporaryId out;
    StateId last_rows;
  };
  struct LowRank {
    LinearId down;
    LinearId up;
    TemporaryId reduced;
    TemporaryId out;
  };

  DeltaShape shape() const;
  Convolved Declare(const KimiDeltaSpec::Convolved& spec);
  LowRank Declare(const KimiDeltaSpec::LowRank& spec);

  const KimiDeltaSpec spec_;
  const Convolved query_ = Declare(spec_.qkv[0]);
  const Convolved key_ = Declare(spec_.qkv[1]);
  const Convolved value_ = Declare(spec_.qkv[2]);
  const LowRank decay_ = Declare(spec_.decays);
  const LowRank gate_ = Declare(spec_.gates);
  const LinearId beta_ = DeclareLinear(spec_.betas);
  const VectorId decay_bias_ = DeclareVector(spec_.decay_bias);
  const VectorId decay_scale_ = DeclareVector(spec_.decay_scale);
  const VectorId output_norm_ = DeclareVector(spec_.output_norm);
  const LinearId output_ = DeclareLinear(spec_.output);
  const TemporaryId betas_ = DeclareTemporary(1, spec_.heads);
  const TemporaryId recalled_ = DeclareTemporary(spec_.heads, spec_.head_dim);
  const StateId memory_ = DeclareSlots(DeltaStateFloats(shape()));
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_KIMI_DELTA_H_
