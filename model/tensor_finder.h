#ifndef SHOAL_MODEL_TENSOR_FINDER_H_
#define SHOAL_MODEL_TENSOR_FINDER_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/checkpoint.h"
#include "model/model_spec.h"
#include "model/settings.h"
#include "model/tensor_names.h"

namespace shoal {

// Finds a checkpoint's tensors, checks their shapes and remembers which were used. The first error
// sticks, and names a file; after it, the TensorRefs are meaningless.
class TensorFinder {
 public:
  TensorFinder(const Checkpoint& checkpoint, bool quantize)
      : checkpoint_(checkpoint), quantize_(quantize) {}

  // Later names are those of this layer.
  void EnterLayer(int layer);

  bool Has(const TensorName& name, int expert = 0) const { return Find(name, expert) != nullptr; }
  TensorRef Vector(const TensorName& name, int64_t size);
  std::optional<TensorRef> Vector(const TensorName& name, int64_t size, Presence presence);
  TensorRef Matrix(const TensorName& name, int64_t rows, int64_t cols, int expert = 0);
  // Never quantized, since a small error there changes the choice of experts.
  TensorRef Router(int64_t experts, int64_t width);
  // The first of `count` matrices that follow each other.
  TensorRef Stack(const TensorName& name, int64_t count, int64_t rows, int64_t cols);
  // Turns rows of the file into columns. Blocks do not survive that, so quantized ones become Q8_0.
  TensorRef Transposed(TensorRef matrix);

  void Skip(const TensorName& name);
  void SkipLayer();
  void Fail(const std::string& cause);
  // Fails if a tensor was neither used nor skipped: the model needs a step that Shoal lacks.
  void RefuseUnused();

  bool quantized_any() const { return quantized_any_; }
  const absl::Status& status() const { return status_; }

 private:
  using Entry = std::pair<const std::string, TensorInfo>;

  const char* InFormat(const TensorName& name) const;
  std::vector<std::string> Candidates(const TensorName& name, int expert) const;
  const Entry* Find(const TensorName& name, int expert) const;
  TensorRef Take(const TensorName& name, const std::vector<int64_t>& shape, int expert);
  TensorRef Quantized(TensorRef matrix);
  void FailAt(const Entry& tensor, const std::string& cause);

  const Checkpoint& checkpoint_;
  bool quantize_;
  bool quantized_any_ = false;
  std::string prefix_;
  std::set<const Entry*> used_;
  absl::Status status_;
};

// `count` rows from row `first`, which in a stack may lie past the first matrix.
TensorRef RowsOf(TensorRef matrix, int64_t first, int count);

}  // namespace shoal

#endif  // SHOAL_MODEL_TENSOR_FINDER_H_
