#include "model/layers/token_routes.h"

#include "model/layers/layer_context.h"

namespace shoal {

TokenRoutes::TokenRoutes(const std::vector<TensorRef>& tables, int top_k, int column)
    : column_(column), routes_(DeclareTemporary(1, top_k)) {
  for (const TensorRef& table : tables) tables_.push_back(DeclareVector(table));
}

void TokenRoutes::Run(const LayerContext& context) const {
  const View routes = context.Temporary(routes_);
  for (int i = 0; i < tables_.size(); ++i) {
    context.device.CopyRows(context.Vector(tables_[i]).as<const std::byte>().data, context.tokens,
                            reinterpret_cast<std::byte*>(routes.data), {}, routes.rows,
                            routes.cols * sizeof(int32_t));
    context.device.Copy(routes, context.stream.Cols(column_ + i * routes.cols, routes.cols));
  }
}

}  // namespace shoal
