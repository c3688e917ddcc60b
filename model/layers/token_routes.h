#ifndef SHOAL_MODEL_LAYERS_TOKEN_ROUTES_H_
#define SHOAL_MODEL_LAYERS_TOKEN_ROUTES_H_

#include <vector>

#include "model/layers/module.h"

namespace shoal {

// Puts in the stream the experts that some layers give each token by its id alone.
class TokenRoutes final : public PortableModule {
 public:
  // Each table is a vector of int32, `top_k` for each token. Their routes follow each other.
  TokenRoutes(const std::vector<TensorRef>& tables, int top_k, int column);

  void Run(const LayerContext& context) const override;

 private:
  const int column_;
  const TemporaryId routes_;
  std::vector<VectorId> tables_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_TOKEN_ROUTES_H_
