#ifndef SHOAL_KERNELS_PORTABLE_STREAMS_H_
#define SHOAL_KERNELS_PORTABLE_STREAMS_H_

#include "kernels/api/device_memory.h"
#include "kernels/arithmetic.h"
#include "kernels/portable/team.h"

// Hyper-connections. Each residual stream is a head of a view.
namespace shoal {

// Streams that are mixed with each other are so many.
inline constexpr int kMixedStreams = 4;

// out = the sum in order of each stream times its weight.
struct ReadStreamsOp {
  OpExtent Extent() const { return {out.rows, 1, out.cols}; }

  template <typename Team>
  SHOAL_BY_TEAM void Run(Team team, int row, int /*part*/) const {
    float* to = out.at(row);
    for (int stream = 0; stream < streams.heads; ++stream) {
      const float* from = streams.at(row, stream);
      const float weight =
          weights.cols > 0 ? weights.at(row)[stream] : 1 / static_cast<float>(streams.heads);
      if (stream == 0) {
        team.ForEach(out.cols, [=](int i) { to[i] = weight * from[i]; });
      } else {
        team.ForEach(out.cols, [=](int i) { to[i] = Fma(weight, from[i], to[i]); });
      }
    }
  }

  View streams;
  View weights;  // Empty for the mean.
  View out;
};

// Stream j becomes gains[j] * x, plus itself, or plus the sum of each stream i times mixing[i][j].
struct WriteStreamsOp {
  OpExtent Extent() const { return {x.rows, 1, x.cols}; }

  template <typename Team>
  SHOAL_BY_TEAM void Run(Team team, int row, int /*part*/) const {
    if (mixing.cols > 0) return Mix(team, row);
    const float* from = x.at(row);
    for (int stream = 0; stream < streams.heads; ++stream) {
      float* to = streams.at(row, stream);
      const float gain = gains.at(row)[stream];
      team.ForEach(x.cols, [=](int i) { to[i] = Fma(gain, from[i], to[i]); });
    }
  }

  template <typename Team>
  SHOAL_BY_TEAM void Mix(Team team, int row) const {
    const float* from = x.at(row);
    const float* gain = gains.at(row);
    const float* shares = mixing.at(row);
    float* first = streams.at(row);
    const int64_t stride = streams.head_stride;
    team.ForEach(x.cols, [=](int col) {
      float before[kMixedStreams];
      for (int i = 0; i < kMixedStreams; ++i) before[i] = first[i * stride + col];
      for (int j = 0; j < kMixedStreams; ++j) {
        float sum = gain[j] * from[col];
        for (int i = 0; i < kMixedStreams; ++i)
          sum = Fma(shares[i * kMixedStreams + j], before[i], sum);
        first[j * stride + col] = sum;
      }
    });
  }

  View x;
  View gains;
  View mixing;  // May be empty.
  View streams;
};

// Turns logits, in place, into the weights to read streams by; and, if the row has room for them,
// into their gains, and a mixing whose rows and columns sum to one.
struct SinkhornOp {
  static constexpr int kCols = (2 + kMixedStreams) * kMixedStreams;

  OpExtent Extent() const { return {logits.rows, 1, 1}; }

  template <typename Team>
  SHOAL_BY_TEAM void Run(Team team, int row, int /*part*/) const {
    float* values = logits.at(row);
    team.ForEach(1, [&](int) {
      const auto logit = [&](int i, int kind) {
        return NanUnlessFinite(Fma(values[i], scales[kind], bias[i]));
      };
      for (int i = 0; i < kMixedStreams; ++i) values[i] = Sigmoid(logit(i, 0)) + epsilon;
      if (logits.cols < kCols) return;
      for (int i = kMixedStreams; i < 2 * kMixedStreams; ++i) values[i] = 2 * Sigmoid(logit(i, 1));
      float mixing[kMixing];
      for (int i = 0; i < kMixing; ++i) mixing[i] = logit(2 * kMixedStreams + i, 2);
      Balance(mixing);
      for (int i = 0; i < kMixing; ++i) values[2 * kMixedStreams + i] = mixing[i];
    });
  }

  View logits;  // kMixedStreams columns, or kCols.
  const float* bias;
  const float* scales;  // One for each of the three kinds.
  int iterations;
  float epsilon;

 private:
  static constexpr int kMixing = kMixedStreams * kMixedStreams;

  // Divides each line by its sum, and `extra`. Lines are kAcross apart, and their values kAlong.
  template <int kAcross, int kAlong>
  SHOAL_INLINE static void Normalize(float (&mixing)[kMixing], float extra) {
    for (int line = 0; line < kMixedStreams; ++line) {
      float sum = 0;
      for (int i = 0; i < kMixedStreams; ++i) sum += mixing[line * kAcross + i * kAlong];
      const float inverse = 1 / (sum + extra);
      for (int i = 0; i < kMixedStreams; ++i) mixing[line * kAcross + i * kAlong] *= inverse;
    }
  }

  SHOAL_INLINE void Balance(float (&mixing)[kMixing]) const {
    for (int first = 0; first < kMixing; first += kMixedStreams) {
      float largest = mixing[first];
      for (int i = 1; i < kMixedStreams; ++i)
        largest = mixing[first + i] > largest ? mixing[first + i] : largest;
      for (int i = 0; i < kMixedStreams; ++i) mixing[first + i] = Exp(mixing[first + i] - largest);
    }
    Normalize<kMixedStreams, 1>(mixing, 0);
    for (float& share : mixing) share += epsilon;
    for (int round = 0; round < iterations; ++round) {
      if (round > 0) Normalize<kMixedStreams, 1>(mixing, epsilon);
      Normalize<1, kMixedStreams>(mixing, epsilon);
    }
  }
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_PORTABLE_STREAMS_H_
