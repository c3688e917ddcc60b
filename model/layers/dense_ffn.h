#ifndef SHOAL_MODEL_LAYERS_DENSE_FFN_H_
#define SHOAL_MODEL_LAYERS_DENSE_FFN_H_

#include <optional>

#include "model/layers/module.h"

namespace shoal {

struct DenseSpec {
  std::optional<TensorRef> norm;
  FfnTensors ffn;
};

class DenseFfn final : public Module {
 public:
  explicit DenseFfn(const DenseSpec& spec) : Module(spec.norm), spec_(spec) {}

  const DenseSpec& spec() const { return spec_; }

  void AddTo(KernelScope& /*scope*/, KvType /*kv_type*/) const override {}
  void Run(const LayerContext& context) const override;

 private:
  const DenseSpec spec_;
  const FfnId ffn_ = DeclareFfn(spec_.ffn);
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_DENSE_FFN_H_
