#ifndef SHOAL_MODEL_LAYERS_MODULE_H_
#define SHOAL_MODEL_LAYERS_MODULE_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/api/device_memory.h"
#include "model/layers/tensor_part.h"
#include "model/tensor_ref.h"

// A layer is made of modules.
namespace shoal {

class LayerContext;
class Moe;
struct KernelScope;

// A module names what it uses by these, and only a Declare call makes one. So nothing that it runs
// on can be missing from its layout. Those made from an absent tensor are empty.
struct VectorId {
  size_t offset = 0;
  size_t size = 0;
};
struct LinearId {
  Matrix matrix;  // Without its data.
  size_t offset = 0;
  VectorId bias;
  Partition rows;  // If they are divided, the matrix has only this member's.
};
struct FfnId {
  FfnShape shape{};
  size_t offset = 0;
};
struct TemporaryId {
  size_t floats_before = 0;  // For each row.
  int heads = 0;
  int cols = 0;
};

struct StateId {
  int index = -1;
};

enum class StateKind : uint8_t {
  kPaged,      // Grows with the context, and is shared page by page.
  kWindowed,   // Grows up to the window. Older pages are freed.
  kRecurrent,  // Never grows, and is shared from a checkpoint.
};

// Something that a module keeps for each request.
struct StateSpec {
  KvShape KvIn(KvType type) const {
    KvShape shape = kv;
    shape.type = is_index ? KvType::kF16 : type;
    return shape;
  }

  StateKind kind = StateKind::kPaged;
  // Of pages. Their type is the plan's choice.
  KvShape kv{};
  int query_heads = 0;
  int window = 0;
  int budget = 0;  // If not zero, a row attends to about so many tokens, however long the context.
  bool is_index = false;  // Keys that an indexer scans.
  int lender = -1;        // An earlier layer, whose first state this is.
  // Of a recurrent state.
  size_t slot_floats = 0;
};

// All that a module has declared. Loading, sizes, costs and the self-test derive from it.
struct ModuleLayout {
  std::vector<Parameter> parameters;  // At rising offsets.
  size_t bytes = 0;
  std::vector<Matrix> products;  // Each row is multiplied by each, once.
  std::vector<FfnShape> ffns;    // And goes through each of these.
  std::vector<Matrix> tables;
  std::vector<Matrix> kv_products;  // Those of `products` that StoreKv runs. None if it has none.
  std::vector<int> gathers;         // The floats of each row that a group puts together, each time.
  size_t temporary_floats = 0;      // For each row.
  std::vector<StateSpec> states;
};

// Builds a layout. A module passes itself as this to its parts.
class Declarer {
 public:
  const ModuleLayout& layout() const { return layout_; }

  VectorId DeclareVector(const std::optional<TensorRef>& tensor);
  LinearId DeclareLinear(const std::optional<TensorRef>& weight,
                         const std::optional<TensorRef>& bias = std::nullopt);
  LinearId DeclareLinear(const LinearSpec& linear) {
    return DeclareLinear(linear.weight, linear.bias);
  }
  // Only a member's rows, which must then be gathered.
  LinearId DeclarePart(const LinearSpec& linear, const TensorPart& part);
  Partition DeclareGather(const Partition& cols);
  // A matrix for each head, all of one shape.
  LinearId DeclareHeads(std::span<const TensorRef> heads);
  // A matrix whose rows are looked up.
  LinearId DeclareTable(const TensorRef& table);
  FfnId DeclareFfn(const std::optional<FfnTensors>& ffn);
  TemporaryId DeclareTemporary(int heads, int cols);
  StateId DeclareState(const std::optional<StateSpec>& state);
  StateId DeclareSlots(size_t floats);
  // Says that the module has StoreKv, and what that multiplies by.
  void DeclareKvProducts(std::initializer_list<LinearId> products);

 private:
  ModuleLayout layout_;
};

// Declares its tensors, temporaries and state as it is made, and never changes. It holds no
// weights, so one serves every device and the planner.
class Module : protected Declarer {
 public:
  virtual ~Module() = default;

  using Declarer::layout;
  // Unless it is empty, the caller applies it to make the input.
  VectorId input_norm() const { return input_norm_; }
  virtual const Moe* AsMoe() const { return nullptr; }

  // What one member of a group runs in its place. Null if each runs all of it.
  virtual std::shared_ptr<const Module> PartFor(const TensorPart& /*part*/) const {
    return nullptr;
  }
  // Adds to a self-test what it runs besides products, FFNs and the operations of a plain layer.
  virtual void AddTo(KernelScope& scope, KvType kv_type) const = 0;
  // Queues its work on the context's rows.
  virtual void Run(const LayerContext& context) const = 0;
  // Writes the state that Run would, and does no more. Run may then follow for any of the rows.
  // Returns rows that are finite where all of a group's state is. Only if there are kv_products.
  virtual View StoreKv(const LayerContext& /*context*/) const { return {}; }

 protected:
  explicit Module(const std::optional<TensorRef>& input_norm = std::nullopt)
      : input_norm_(DeclareVector(input_norm)) {}

 private:
  VectorId input_norm_;
};

// A module that needs nothing else of a self-test than the portable operations.
class PortableModule : public Module {
 public:
  void AddTo(KernelScope& scope, KvType kv_type) const final;

 protected:
  using Module::Module;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_MODULE_H_
