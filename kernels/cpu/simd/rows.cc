#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/quant/activations.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {
namespace {

void RmsNorm(const float* x, const float* weight, int count, float epsilon, float* out) {
  const float inverse = InverseRms(SumOfSquares(x, count), count, epsilon);
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    const Floats normed = LoadFirst(x + i, lanes) * inverse;
    StoreFirst(weight != nullptr ? normed * LoadFirst(weight + i, lanes) : normed, lanes, out + i);
  });
}

void AddScaled(const float* x, float scale, int count, float* sum) {
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    StoreFirst(Fma(Splat(scale), LoadFirst(x + i, lanes), LoadFirst(sum + i, lanes)), lanes,
               sum + i);
  });
}

struct Pairs {
  Floats first;
  Floats second;
};

SHOAL_INLINE Pairs LoadPairs(const float* at, int count) {
  const Floats low = LoadFirst(at, Min(kLanes, 2 * count));
  const Floats high = 2 * count > kLanes ? LoadFirst(at + kLanes, 2 * count - kLanes) : Floats{};
  return {Evens(low, high), Odds(low, high)};
}

void Rope(float* x, const float* angles, int count, RopePairing pairing) {
  ForEachVector(count / 2, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    const Pairs angle = LoadPairs(angles + 2 * i, lanes);
    const auto rotate = [&](Pairs p) SHOAL_INLINE_LAMBDA {
      return Pairs{p.first * angle.first - p.second * angle.second,
                   p.first * angle.second + p.second * angle.first};
    };
    if (pairing == RopePairing::kHalves) {
      float* upper = x + count / 2;
      const Pairs turned = rotate({LoadFirst(x + i, lanes), LoadFirst(upper + i, lanes)});
      StoreFirst(turned.first, lanes, x + i);
      StoreFirst(turned.second, lanes, upper + i);
    } else {
      const Pairs turned = rotate(LoadPairs(x + 2 * i, lanes));
      StoreFirst(ZipLow(turned.first, turned.second), Min(kLanes, 2 * lanes), x + 2 * i);
      if (2 * lanes <= kLanes) return;
      StoreFirst(ZipHigh(turned.first, turned.second), 2 * lanes - kLanes, x + 2 * i + kLanes);
    }
  });
}

template <int kValues>
void QuantizeBlocks(const float* x, int count, std::byte* out) {
  auto* block = reinterpret_cast<ActivationBlock<kValues>*>(out);
  for (const float* end = x + count; x < end; x += kValues, ++block) {
    Words largest = {};
    SHOAL_UNROLL
    for (int i = 0; i < kValues; i += kLanes)
      largest = Larger(largest, Load<Words>(x + i) & kMagnitudeMask);
    const BlockScale scale = ScaleForMagnitude(LargestLane(largest));
    if (scale.inverse == 0) {
      *block = {scale.scale, {}, {}};
      continue;
    }
    block->scale = scale.scale;
    for (int run = 0; run < kValues / kRunValues; ++run) {
      Words codes[kRunValues / kLanes];
      SHOAL_UNROLL
      for (int i = 0; i < kRunValues / kLanes; ++i) {
        const Floats scaled = Load<Floats>(x + run * kRunValues + i * kLanes) * scale.inverse;
        codes[i] = BitsOf(scaled + kRounder) - shoal::BitsOf(kRounder);
      }
      block->sums[run] = static_cast<int16_t>(StoreRun(codes, block->codes + run * kRunValues));
    }
  }
}

void Quantize(const float* x, int count, ActivationFormat format, std::byte* out) {
  if (format == ActivationFormat::kF32) __builtin_memcpy(out, x, count * sizeof(float));
  if (format == ActivationFormat::kInt8By32) QuantizeBlocks<32>(x, count, out);
  if (format == ActivationFormat::kInt8By256) QuantizeBlocks<256>(x, count, out);
}

void Activate(const FfnShape& shape, const float* gate, const float* up, int count, float* out) {
  const auto apply = [&](auto function) SHOAL_INLINE_LAMBDA {
    ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
      StoreFirst(function(LoadFirst(gate + i, lanes), LoadFirst(up + i, lanes)), lanes, out + i);
    });
  };
  if (shape.activation == FfnActivation::kSilu) {
    return apply([](Floats g, Floats u) SHOAL_INLINE_LAMBDA { return g / (1 + Exp(-g)) * u; });
  }
  if (shape.activation == FfnActivation::kGelu) {
    return apply([](Floats g, Floats u) SHOAL_INLINE_LAMBDA {
      return g / (1 + Exp(-g * Fma(g * g, Splat(kGeluCubic), Splat(kGeluLinear)))) * u;
    });
  }
  const float alpha = shape.alpha;
  const float limit = shape.limit;
  const float offset = shape.activation == FfnActivation::kClampedSilu ? 1 : 0;
  apply([=](Floats g, Floats u) SHOAL_INLINE_LAMBDA {
    g = NanUnlessFinite(g);
    g = g > limit ? Splat(limit) : g;
    u = NanUnlessFinite(u);
    u = u > limit ? Splat(limit) : u < -limit ? Splat(-limit) : u;
    return g / (1 + Exp(-alpha * g)) * (u + offset);
  });
}

void Gate(const float* gates, int gate_count, GateActivation activation, int count, float* x) {
  const bool silu = activation == GateActivation::kSilu;
  if (gate_count == 1) return Scale(x, count, GateFactor(*gates, silu));
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    const Floats gate = NanUnlessFinite(LoadFirst(gates + i, lanes));
    const Floats factor = (silu ? gate : Splat(1)) / (1 + Exp(-gate));
    StoreFirst(LoadFirst(x + i, lanes) * factor, lanes, x + i);
  });
}

void ShiftedExp(const float* x, int count, float shift, float divisor, float* out) {
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    StoreFirst(Exp((LoadFirst(x + i, lanes) - shift) / divisor), lanes, out + i);
  });
}

SHOAL_INLINE void StoreBf16(Floats x, void* at) {
  const Words bits = BitsOf(x);
  const Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  StoreShorts((bits & kMagnitudeMask) > kInfinityBits ? Words{} + 0x7fc0 : rounded, at);
}

template <void kStore(Floats, void*)>
void Narrow(const float* x, int count, uint16_t* out) {
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    uint16_t shorts[kLanes];
    kStore(LoadFirst(x + i, lanes), shorts);
    __builtin_memcpy(out + i, shorts, lanes * sizeof(uint16_t));
  });
}

void ScoreExperts(float* logits, int count, RoutingRule::Score score) {
  if (score == RoutingRule::Score::kRootSoftplus) {
    for (int i = 0; i < count; ++i) logits[i] = ScoreOf(shoal::NanUnlessFinite(logits[i]), score);
    return;
  }
  const bool softmax = score == RoutingRule::Score::kSoftmax;
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    const Floats x = NanUnlessFinite(LoadFirst(logits + i, lanes));
    StoreFirst(softmax ? x : 1 / (1 + Exp(-x)), lanes, logits + i);
  });
  if (!softmax) return;
  float largest;
  Scale(logits, count, 1 / Exponentiate(logits, count, 1, largest));
}

void Combine(const uint16_t* outputs, const float* weights, int top_k, int count, float scale,
             float* sum) {
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    Floats mixed = {};
    for (int rank = 0; rank < top_k; ++rank) {
      mixed = Fma(Splat(weights[rank]),
                  LoadFirstShorts<LoadBf16>(outputs + rank * count + i, lanes), mixed);
    }
    StoreFirst(Fma(Splat(scale), mixed, LoadFirst(sum + i, lanes)), lanes, sum + i);
  });
}

}  // namespace

constinit const RowKernels kRowKernels = {
    .rms_norm = RmsNorm,
    .add_scaled = AddScaled,
    .rope = Rope,
    .quantize = Quantize,
    .activate = Activate,
    .gate = Gate,
    .shifted_exp = ShiftedExp,
    .to_bf16 = Narrow<StoreBf16>,
    .to_half = Narrow<StoreHalves>,
    .score_experts = ScoreExperts,
    .combine = Combine,
    .portable = RunPortable,
};

constinit const KernelSet kKernelSet = {
    kName, FloatPanel, BlockPanel, GridPanel, &kRowKernels, &kAttentionKernels, &kRecurrentKernels};

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
