#include "model/tensor_finder.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace shoal {
namespace {

std::string Numbered(absl::string_view pattern, int number) {
  return absl::StrReplaceAll(pattern, {{"#", absl::StrCat(number)}});
}

bool FitsQ8(const TensorRef& matrix) {
  return matrix.cols % InfoOf(DType::kQ8_0).block_values == 0;
}

}  // namespace

const char* TensorFinder::InFormat(const TensorName& name) const {
  return checkpoint_.format == Checkpoint::Format::kGguf ? name.gguf : name.hugging_face;
}

void TensorFinder::EnterLayer(int layer) {
  prefix_ = Numbered(InFormat(tensor_names::kLayer), layer);
}

std::vector<std::string> TensorFinder::Candidates(const TensorName& name, int expert) const {
  std::vector<std::string> candidates;
  for (const absl::string_view pattern : absl::StrSplit(InFormat(name), '|', absl::SkipEmpty())) {
    candidates.push_back(prefix_ + Numbered(pattern, expert));
  }
  return candidates;
}

const TensorFinder::Entry* TensorFinder::Find(const TensorName& name, int expert) const {
  for (const std::string& candidate : Candidates(name, expert)) {
    const auto entry = checkpoint_.tensors.find(candidate);
    if (entry != checkpoint_.tensors.end()) return &*entry;
  }
  return nullptr;
}

TensorRef TensorFinder::Take(const TensorName& name, const std::vector<int64_t>& shape,
                             int expert) {
  if (!status_.ok()) return {};
  const Entry* entry = Find(name, expert);
  if (entry == nullptr) {
    Fail(absl::StrCat("tensor '", absl::StrJoin(Candidates(name, expert), "' or '"),
                      "' is missing"));
    return {};
  }
  used_.insert(entry);
  const TensorInfo& tensor = entry->second;
  // GGUF writers may drop outer dimensions of one.
  std::vector<int64_t> found = tensor.shape;
  while (found.size() < shape.size()) found.insert(found.begin(), 1);
  if (found != shape) {
    FailAt(*entry,
           absl::StrCat("has the shape [", absl::StrJoin(tensor.shape, ", "),
                        "], but the model's settings call for [", absl::StrJoin(shape, ", "), "]"));
    return {};
  }
  return {.file = tensor.file,
          .offset = tensor.offset,
          .file_type = tensor.type,
          .type = tensor.type,
          .rows = shape.size() == 1 ? 1 : static_cast<int>(shape[shape.size() - 2]),
          .cols = static_cast<int>(shape.back())};
}

TensorRef TensorFinder::Quantized(TensorRef matrix) {
  if (quantize_ && !IsQuantized(matrix.file_type) && FitsQ8(matrix)) {
    matrix.type = DType::kQ8_0;
    quantized_any_ = true;
  }
  return matrix;
}

TensorRef TensorFinder::Vector(const TensorName& name, int64_t size) {
  TensorRef vector = Take(name, {size}, 0);
  vector.type = DType::kF32;
  return vector;
}

std::optional<TensorRef> TensorFinder::Vector(const TensorName& name, int64_t size,
                                              Presence presence) {
  if (presence == Presence::kAbsent || (presence == Presence::kOptional && !Has(name)))
    return std::nullopt;
  return Vector(name, size);
}

TensorRef TensorFinder::Matrix(const TensorName& name, int64_t rows, int64_t cols, int expert) {
  return Quantized(Take(name, {rows, cols}, expert));
}

TensorRef TensorFinder::Router(int64_t experts, int64_t width) {
  return Take(tensor_names::kRouter, {experts, width}, 0);
}

TensorRef TensorFinder::Stack(const TensorName& name, int64_t count, int64_t rows, int64_t cols) {
  return Quantized(Take(name, {count, rows, cols}, 0));
}

TensorRef TensorFinder::Transposed(TensorRef matrix) {
  std::swap(matrix.rows, matrix.cols);
  matrix.transposed = true;
  matrix.type = matrix.file_type;
  if (IsQuantized(matrix.file_type)) matrix.type = FitsQ8(matrix) ? DType::kQ8_0 : DType::kF32;
  return Quantized(matrix);
}

void TensorFinder::Skip(const TensorName& name) { used_.insert(Find(name, 0)); }

void TensorFinder::SkipLayer() {
  for (auto entry = checkpoint_.tensors.lower_bound(prefix_);
       entry != checkpoint_.tensors.end() && absl::StartsWith(entry->first, prefix_); ++entry) {
    used_.insert(&*entry);
  }
}

void TensorFinder::Fail(const std::string& cause) {
  status_.Update(absl::InvalidArgumentError(absl::StrCat(checkpoint_.path, ": ", cause)));
}

void TensorFinder::FailAt(const Entry& tensor, const std::string& cause) {
  status_.Update(absl::InvalidArgumentError(absl::StrCat(
      checkpoint_.files[tensor.second.file], ": tensor ", Quoted(tensor.first), " ", cause)));
}

void TensorFinder::RefuseUnused() {
  for (const Entry& entry : checkpoint_.tensors) {
    if (!used_.contains(&entry)) {
      return FailAt(entry, "is unexpected: this variant of the architecture is not supported");
    }
  }
}

TensorRef RowsOf(TensorRef matrix, int64_t first, int count) {
  matrix.offset += first * FileRowBytes(matrix.file_type, matrix.cols);
  matrix.rows = count;
  return matrix;
}

}  // namespace shoal
