#ifndef SHOAL_MODEL_FORMATS_CHECKPOINT_H_
#define SHOAL_MODEL_FORMATS_CHECKPOINT_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/api/dtype.h"
#include "model/formats/metadata.h"

namespace shoal {

// What a tensor holds, if not a DType. Digests depend on these values.
enum class RawType : uint8_t {
  kNone,
  kBytes,  // Only its neighbours tell what they mean.
  kFp8,    // E4M3.
  kInt32,
  kInt64,
  kUnknown,  // Its size is unknown too. It is refused only if a model needs it.
  // Blocks of GGUF that loading converts.
  kNvfp4,
  kQ1,
  kQ2,
  kTq1,
  kTq2,
};

struct RawTypeInfo {
  RawType type;
  int gguf_id;
  const char* name;
  int block_values;
  int block_bytes;
};

inline constexpr RawTypeInfo kRawTypes[] = {
    {RawType::kBytes, -1, "U8", 1, 1},      {RawType::kFp8, 43, "F8_E4M3", 1, 1},
    {RawType::kInt32, 26, "I32", 1, 4},     {RawType::kInt64, 27, "I64", 1, 8},
    {RawType::kNvfp4, 40, "NVFP4", 64, 36}, {RawType::kQ1, 41, "Q1_0", 128, 18},
    {RawType::kQ2, 42, "Q2_0", 64, 18},     {RawType::kTq1, 34, "TQ1_0", 256, 54},
    {RawType::kTq2, 35, "TQ2_0", 256, 66}};

constexpr const RawTypeInfo& InfoOf(RawType type) {
  for (const RawTypeInfo& info : kRawTypes) {
    if (info.type == type) return info;
  }
  return kRawTypes[0];
}

// A tensor that lies wholly inside its file, in rows of whole blocks.
struct TensorInfo {
  int file = 0;         // Indexes Checkpoint::files.
  uint64_t offset = 0;  // From the start of the file.
  DType type = DType::kF32;
  std::vector<int64_t> shape;    // Outermost first, so the last is a row's length.
  RawType raw = RawType::kNone;  // In place of `type`.
  std::string type_name;         // Of a raw type, for messages.
};

// What the headers of a model's files say.
struct Checkpoint {
  enum class Format : uint8_t { kGguf, kHuggingFace };

  Format format = Format::kGguf;
  std::string path;                // As opened: any part of a GGUF model, or the folder.
  std::vector<std::string> files;  // The GGUF parts in order, or the safetensors files.
  Metadata metadata;               // Of the first GGUF part, or config.json.
  std::map<std::string, TensorInfo> tensors;
};

// Reads headers only, and knows a GGUF file by its content. A vocabulary without weights opens,
// and has no tensors. Every error names a file.
absl::StatusOr<Checkpoint> OpenCheckpoint(const std::string& path);

}  // namespace shoal

#endif  // SHOAL_MODEL_FORMATS_CHECKPOINT_H_
