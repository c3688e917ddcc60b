#ifndef SHOAL_MODEL_LAYERS_NGRAMS_H_
#define SHOAL_MODEL_LAYERS_NGRAMS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "model/layers/module.h"

// Hashed embeddings of the last few tokens.
namespace shoal {

// It stays in its file. The first stage reads each token's rows, which the stream then carries.
struct NgramTable {
  static constexpr int kLongest = 8;

  struct Head {
    int tokens;  // How many it hashes.
    int64_t first_row;
    int64_t rows;
  };

  // `latest` is a token and then those before it, as many as there are multipliers, or as the
  // sequence has.
  int64_t RowOf(const Head& head, std::span<const int32_t> latest) const;
  int width() const { return static_cast<int>(heads.size()) * parts[0].cols; }

  int column = 0;        // In the stream.
  int32_t boundary = 0;  // The token that no n-gram reaches past, and that stands for any beyond.
  std::vector<uint64_t> multipliers;
  std::vector<Head> heads;
  std::vector<TensorRef> parts;  // Their rows follow each other.
};

struct NgramMixerSpec {
  int streams = 0;
  int column = 0;  // Of its table's rows.
  int taps = 0;
  int dilation = 0;
  TensorRef key;
  TensorRef value;
  TensorRef key_norm;  // These three are of each stream in turn.
  TensorRef query_norm;
  TensorRef conv_norm;
  TensorRef convolution;
};

// Adds the embeddings to each stream, by how well they match it.
class NgramMixer final : public PortableModule {
 public:
  explicit NgramMixer(const NgramMixerSpec& spec) : spec_(spec) {}

  const NgramMixerSpec& spec() const { return spec_; }
  void Run(const LayerContext& context) const override;

 private:
  const NgramMixerSpec spec_;
  const LinearId key_ = DeclareLinear(spec_.key);
  const LinearId value_ = DeclareLinear(spec_.value);
  const VectorId key_norm_ = DeclareVector(spec_.key_norm);
  const VectorId query_norm_ = DeclareVector(spec_.query_norm);
  const VectorId conv_norm_ = DeclareVector(spec_.conv_norm);
  const VectorId taps_ = DeclareVector(spec_.convolution);
  const TemporaryId gated_ = DeclareTemporary(spec_.streams, spec_.value.rows);
  const TemporaryId normed_ = DeclareTemporary(spec_.streams, spec_.value.rows);
  const StateId last_rows_ =
      DeclareSlots(ConvStateFloats(spec_.key.rows, (spec_.taps - 1) * spec_.dilation + 1));
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_NGRAMS_H_
