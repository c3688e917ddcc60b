#include "model/layers/module.h"

#include <utility>

#include "common/rounding.h"
#include "kernels/self_test/kernel_scope.h"

namespace shoal {

VectorId Declarer::DeclareVector(const std::optional<TensorRef>& tensor) {
  if (!tensor) return {};
  layout_.parameters.push_back({*tensor, layout_.bytes, /*is_vector=*/true});
  return {std::exchange(layout_.bytes, layout_.bytes + VectorBytes(*tensor)),
          static_cast<size_t>(tensor->cols)};
}

LinearId Declarer::DeclareLinear(const std::optional<TensorRef>& weight,
                                 const std::optional<TensorRef>& bias) {
  if (!weight) return {};
  LinearId linear = DeclareHeads({&*weight, 1});
  linear.bias = DeclareVector(bias);
  return linear;
}

LinearId Declarer::DeclarePart(const LinearSpec& linear, const TensorPart& part) {
  const Partition rows = DeclareGather(part.DivideRows(linear));
  LinearId id = DeclareLinear(rows.OwnRows(linear));
  id.rows = rows;
  return id;
}

Partition Declarer::DeclareGather(const Partition& cols) {
  if (cols.divided()) layout_.gathers.push_back(cols.total());
  return cols;
}

LinearId Declarer::DeclareHeads(std::span<const TensorRef> heads) {
  const LinearId linear{
      {heads[0].type, heads[0].rows, heads[0].cols, nullptr, static_cast<int>(heads.size())},
      layout_.bytes};
  layout_.products.push_back(linear.matrix);
  for (const TensorRef& head : heads) {
    layout_.parameters.push_back({head, layout_.bytes});
    layout_.bytes += MatrixBytes(head);
  }
  return linear;
}

LinearId Declarer::DeclareTable(const TensorRef& table) {
  const LinearId id = DeclareLinear(table);
  layout_.products.pop_back();
  layout_.tables.push_back(id.matrix);
  return id;
}

FfnId Declarer::DeclareFfn(const std::optional<FfnTensors>& ffn) {
  if (!ffn) return {};
  const FfnId id{ffn->shape(), layout_.bytes};
  layout_.ffns.push_back(id.shape);
  for (const Parameter& part : ffn->parameters()) {
    layout_.parameters.push_back({part.tensor, id.offset + part.offset, part.is_vector});
  }
  layout_.bytes += id.shape.slot_bytes();
  return id;
}

TemporaryId Declarer::DeclareTemporary(int heads, int cols) {
  const TemporaryId id{layout_.temporary_floats, heads, cols};
  layout_.temporary_floats +=
      RoundUp(static_cast<size_t>(heads) * cols, kDeviceAlignment / sizeof(float));
  return id;
}

StateId Declarer::DeclareState(const std::optional<StateSpec>& state) {
  if (!state) return {};
  layout_.states.push_back(*state);
  return {static_cast<int>(layout_.states.size()) - 1};
}

StateId Declarer::DeclareSlots(size_t floats) {
  return DeclareState(StateSpec{.kind = StateKind::kRecurrent, .slot_floats = floats});
}

void Declarer::DeclareKvProducts(std::initializer_list<LinearId> products) {
  for (const LinearId& product : products) {
    if (product.matrix.rows > 0) layout_.kv_products.push_back(product.matrix);
  }
}

void PortableModule::AddTo(KernelScope& scope, KvType /*kv_type*/) const {
  scope.portable_ops = true;
}

}  // namespace shoal
