// The part of a TensorFinder that pairs FP8 and four-bit weights with their scales.

#include <bit>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "model/families/tensor_finder.h"

namespace shoal {
namespace {

using Encoding = TensorRef::Encoding;
using Scales = TensorRef::Scales;

std::optional<Scales::Type> ScaleTypeOf(const TensorInfo& tensor) {
  if (tensor.raw == RawType::kBytes) return Scales::Type::kE8M0;
  if (tensor.raw == RawType::kFp8) return Scales::Type::kE4M3;
  if (tensor.raw != RawType::kNone || IsQuantized(tensor.type)) return std::nullopt;
  if (tensor.type == DType::kF32) return Scales::Type::kF32;
  return tensor.type == DType::kF16 ? Scales::Type::kF16 : Scales::Type::kBF16;
}

// Blocks are a power of two, unless one covers all. The last may be short. Zero if none fits.
int BlockSize(int64_t size, int64_t blocks) {
  if (blocks < 1) return 0;
  const int64_t block = blocks == 1 ? size : std::bit_ceil<uint64_t>(CeilDiv(size, blocks));
  return block > 0 && CeilDiv(size, block) == blocks ? static_cast<int>(block) : 0;
}

// What the codes are, given their scales; or kPlain if they are none that Shoal knows.
Encoding EncodingOf(RawType raw, const std::optional<Scales>& scales) {
  if (raw == RawType::kFp8) return Encoding::kFp8;
  if (raw >= RawType::kNvfp4) return Encoding::kBlocks;
  if (!scales || scales->block_rows != 1) return Encoding::kPlain;
  if (raw == RawType::kInt32 && scales->block_cols % 32 == 0) return Encoding::kInt4;
  if (raw != RawType::kBytes) return Encoding::kPlain;
  if (scales->type == Scales::Type::kE8M0 && scales->block_cols == 32) return Encoding::kMxfp4;
  return scales->type == Scales::Type::kE4M3 && scales->block_cols == 16 ? Encoding::kNvfp4
                                                                         : Encoding::kPlain;
}

}  // namespace

// `shape` is of a matrix, or of a stack of them.
Scales TensorFinder::ScalesFor(const Entry& entry, const std::vector<int64_t>& shape) {
  const TensorInfo& tensor = entry.second;
  const int64_t matrices = shape.size() > 2 ? shape[0] : 1;
  const int64_t rows = shape[shape.size() - 2];
  const int64_t count =
      std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
  const int64_t across = tensor.shape.size() == shape.size() ? tensor.shape.back() : 1;
  const int block_cols = BlockSize(shape.back(), across);
  const int block_rows = block_cols > 0 && count % (across * matrices) == 0
                             ? BlockSize(rows, count / across / matrices)
                             : 0;
  const std::optional<Scales::Type> type = ScaleTypeOf(tensor);
  if (!type) RefuseType(entry);
  if (block_rows == 0 || (matrices > 1 && rows % block_rows != 0)) {
    FailAt(entry, "does not have one scale for each block of its weights");
  }
  return {tensor.file, tensor.offset, type.value_or(Scales::Type::kF32), std::max(block_rows, 1),
          std::max(block_cols, 1)};
}

// The errors are those that tests/model/encoded_weights_test.cc measures.
void TensorFinder::ChooseHeldType(TensorRef& matrix) {
  const auto fits = [&](DType type) { return matrix.cols % InfoOf(type).block_values == 0; };
  const char* name = matrix.encoding == Encoding::kFp8 ? "FP8" : "NVFP4";
  if (matrix.encoding == Encoding::kMxfp4) {
    matrix.type = DType::kMXFP4;
  } else if (matrix.raw > RawType::kNvfp4) {
    matrix.type = DType::kQ2_B;
    conversions_.insert(
        absl::StrCat(InfoOf(matrix.raw).name,
                     " weights keep their values exactly, and are held in 2.5 bits each."));
  } else if (matrix.encoding == Encoding::kInt4) {
    matrix.type = DType::kQ4_0;
    conversions_.insert(
        "INT4 weights are held as Q4_0, with the same codes and with scales rounded to f16 (an "
        "error under 0.05%).");
  } else if (matrix.encoding != Encoding::kFp8 && fits(DType::kFP4_K)) {
    matrix.type = DType::kFP4_K;
    conversions_.insert(
        "NVFP4 weights keep their codes, with their scales regrouped: 3% larger, and an error "
        "under 0.1%.");
  } else if (fits(DType::kQ8_0)) {
    matrix.type = DType::kQ8_0;
    conversions_.insert(matrix.encoding == Encoding::kFp8
                            ? "FP8 weights are held as Q8_0: 6% larger, and an error under 0.7%."
                            : "NVFP4 rows that are no multiple of 256 are held as Q8_0: 89% "
                              "larger, and an error under 0.7%.");
  } else {
    matrix.type = DType::kF32;
    conversions_.insert(absl::StrCat(name, " rows that are no multiple of 32 are held as F32."));
  }
  matrix.file_type = matrix.type;
}

TensorRef TensorFinder::TakeEncoded(const Entry& entry, const std::vector<int64_t>& shape) {
  const RawType raw = entry.second.raw;
  if (raw == RawType::kNone) return Place(entry, shape);
  const std::string name(absl::StripSuffix(entry.first, "_packed"));
  const std::string stem(absl::StripSuffix(name, ".weight"));
  // Activations are quantized as for any other weights, so these are not needed.
  for (const char* unused :
       {".input_scale", ".input_global_scale", ".activation_scale", ".weight_shape"})
    UseIfPresent({stem + unused});
  std::optional<Scales> scales;
  std::optional<Scales> factor;
  if (const Entry* found = UseIfPresent({name + "_scale_inv", name + "_scale", stem + ".scale"})) {
    (raw >= RawType::kNvfp4 ? factor : scales) = ScalesFor(*found, shape);
  }
  const Entry* whole = UseIfPresent({name + "_scale_2", name + "_global_scale"});
  if (whole != nullptr) factor = ScalesFor(*whole, shape);

  const Encoding encoding = EncodingOf(raw, scales);
  const int packed = raw == RawType::kInt32 ? 8 : raw == RawType::kBytes ? 2 : 1;
  const int block = packed > 1 && scales ? scales->block_cols : 1;
  if (encoding == Encoding::kPlain || shape.back() % block != 0 ||
      (factor && (encoding == Encoding::kMxfp4 || raw > RawType::kNvfp4 ||
                  factor->block_cols < shape.back()))) {
    RefuseType(entry);
  }
  std::vector<int64_t> stored = shape;
  stored.back() /= packed;
  TensorRef matrix = Place(entry, stored);
  if (!status_.ok()) return {};
  matrix.cols *= packed;
  matrix.encoding = encoding;
  matrix.raw = raw;
  matrix.scales = scales;
  matrix.factor = factor;
  matrix.factor_divides = whole != nullptr && whole->first.ends_with("_global_scale");
  ChooseHeldType(matrix);
  return matrix;
}

TensorRef TensorFinder::Table(const TensorName& name, int part, int64_t cols,
                              const TensorName& scale) {
  const std::set<std::string> conversions = conversions_;
  const int rows = OuterSize(name, part);
  const Entry* entry = Use(name, part);
  if (entry == nullptr) return {};
  TensorRef table = TakeEncoded(*entry, {rows, cols});
  conversions_ = conversions;
  if (table.encoding == Encoding::kFp8 && Has(scale))
    table.scales = ScalesFor(*Use(scale), {rows, cols});
  for (const auto& scales : {table.scales, table.factor}) {
    if (scales && (scales->block_rows < rows || scales->block_cols < cols ||
                   (table.scales && table.factor))) {
      Fail("a table that is read by rows can have only one scale");
    }
  }
  return table;
}

}  // namespace shoal
