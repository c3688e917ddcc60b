#include "model/formats/file_checks.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace shoal {

absl::Status CheckNotPlaceholder(absl::string_view start) {
  if (start.empty()) return absl::DataLossError("the file is empty; download it again");
  start = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(start, "\xEF\xBB\xBF"));
  if (absl::StartsWith(start, "version https://git-lfs")) {
    return absl::InvalidArgumentError(
        "this is a Git LFS pointer, not the file it points to; run `git lfs pull`");
  }
  for (const char* tag : {"<!doctype", "<html", "<head", "<?xml"}) {
    if (absl::StartsWithIgnoreCase(start, tag)) {
      return absl::InvalidArgumentError(
          "this is an HTML page, not a model file; download the file itself, not its page");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadStart(const ModelFile& file) {
  std::string start(std::min<uint64_t>(file.size, 256), '\0');
  SHOAL_RETURN_IF_ERROR(file.read(0, std::as_writable_bytes(std::span(start))));
  return start;
}

absl::StatusOr<uint64_t> TensorBytes(const std::string& name, const TensorInfo& tensor) {
  constexpr int64_t kMaxValues = int64_t{1} << 48;
  int64_t values = 1;
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || extent > std::numeric_limits<int>::max() ||
        __builtin_mul_overflow(values, extent, &values) || values > kMaxValues) {
      return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(name),
                                                     " has an absurd shape, [",
                                                     absl::StrJoin(tensor.shape, ", "), "]"));
    }
  }
  if (tensor.raw == RawType::kUnknown) return 0;
  const RawTypeInfo& raw = InfoOf(tensor.raw);
  const DTypeInfo info = tensor.raw == RawType::kNone
                             ? InfoOf(tensor.type)
                             : DTypeInfo{{}, raw.name, raw.block_values, raw.block_bytes};
  const int64_t cols = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (cols % info.block_values != 0) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(name), " has rows of ", cols,
                                                   " values, but ", info.name,
                                                   " needs a multiple of ", info.block_values));
  }
  return values / info.block_values * info.block_bytes;
}

absl::Status CheckNotCutOff(const ModelFile& file, uint64_t end) {
  if (end <= file.size) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the file is cut off: it has ", file.size, " of ", end,
                                          " bytes; download it again"));
}

absl::Status CheckTensorRanges(const ModelFile& file, std::vector<ByteRange> ranges) {
  std::sort(ranges.begin(), ranges.end());
  uint64_t end = 0;
  for (const ByteRange& range : ranges) {
    if (range.first < end)
      return absl::InvalidArgumentError("the header is damaged: tensors overlap");
    end = range.second;
  }
  return CheckNotCutOff(file, end);
}

}  // namespace shoal
