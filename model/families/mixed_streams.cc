#include "model/families/mixed_streams.h"

#include "kernels/portable/streams.h"

namespace shoal {
namespace {

MixedStreamsSettings Read(SettingReader& in, const char* count, const char* iterations,
                          const char* epsilon, Settings& s) {
  in.RefuseUnless(in.Count(count, kSmallCount, kMixedStreams) == kMixedStreams, count);
  s.streams = kMixedStreams;
  return {in.Count(iterations, {1, 256}, 20), static_cast<float>(in.Positive(epsilon, 1e-6))};
}

}  // namespace

MixedStreamsSettings MixedStreamsSettings::FromGguf(SettingReader& in, Settings& s) {
  in.Ignore("embedding_length_out");
  return Read(in, "hyper_connection.count", "hyper_connection.sinkhorn_iterations",
              "hyper_connection.epsilon", s);
}

MixedStreamsSettings MixedStreamsSettings::FromConfig(SettingReader& in, Settings& s) {
  return Read(in, "hc_mult", "hc_sinkhorn_iters", "hc_eps", s);
}

void MixedStreamsSettings::Connect(TensorFinder& find, const Settings& s, LayerSpec& layer) const {
  layer.mixer_connection = Find(find, s, {"hc_attn_", "hc_attn_"}, /*writes=*/true);
  layer.ffn_connection = Find(find, s, {"hc_ffn_", "hc_ffn_"}, /*writes=*/true);
}

std::shared_ptr<const Connection> MixedStreamsSettings::Find(TensorFinder& find, const Settings& s,
                                                             const TensorName& part,
                                                             bool writes) const {
  const int logits = writes ? SinkhornOp::kCols : kMixedStreams;
  return std::make_shared<MixedStreams>(
      MixedStreamsSpec{find.Unquantized(PrefixedName(part, {"fn.weight", "fn"}), logits,
                                        int64_t{s.streams} * s.width),
                       find.Vector(PrefixedName(part, {"base.weight", "base"}), logits),
                       find.Vector(PrefixedName(part, {"scale.weight", "scale"}), writes ? 3 : 1),
                       iterations, epsilon});
}

}  // namespace shoal
