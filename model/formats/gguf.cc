#include "model/formats/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/rounding.h"
#include "common/status_macros.h"
#include "model/formats/file_checks.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little);

// Far above any real model's, and low enough that a damaged header cannot exhaust memory.
constexpr uint64_t kMaxHeaderBytes = 1 << 28;
constexpr uint64_t kMaxEntries = 1 << 20;
constexpr uint64_t kMaxListValues = 1 << 24;  // Of all lists together.
constexpr uint32_t kMaxDimensions = 4;

// Reads a header in order. The first error sticks, and later reads give zeros.
class HeaderReader {
 public:
  explicit HeaderReader(const ModelFile& file) : file_(file) {}

  template <typename T>
  T Read() {
    T value{};
    if (const char* bytes = Take(sizeof(T))) std::memcpy(&value, bytes, sizeof(T));
    return value;
  }

  uint64_t ReadCount(uint64_t limit, const char* what) {
    const auto count = Read<uint64_t>();
    if (count <= limit) return count;
    Fail(absl::StrCat("the header is damaged: it has an absurd count of ", count, " ", what));
    return 0;
  }

  uint64_t ReadListSize() {
    const uint64_t size = ReadCount(kMaxListValues - list_values_, "values in a list");
    list_values_ += size;
    return size;
  }

  std::string ReadString() {
    const uint64_t size = ReadCount(kMaxHeaderBytes, "bytes in a string");
    const char* bytes = Take(size);
    return bytes ? std::string(bytes, size) : std::string();
  }

  void Fail(const std::string& cause) { status_.Update(absl::InvalidArgumentError(cause)); }
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  uint64_t position() const { return position_; }

 private:
  const char* Take(uint64_t size) {
    constexpr uint64_t kReadAhead = 1 << 16;
    const uint64_t end = position_ + size;
    if (end > file_.size) {
      status_.Update(absl::DataLossError("the file is cut off in its header; download it again"));
    }
    if (end > kMaxHeaderBytes) Fail("the header is damaged: it is absurdly large");
    if (ok() && end > buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_.resize(std::min(size + kReadAhead, file_.size - position_));
      status_ = file_.read(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    if (!ok()) return nullptr;
    return buffer_.data() + (std::exchange(position_, end) - buffer_start_);
  }

  const ModelFile& file_;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
  uint64_t position_ = 0;
  uint64_t list_values_ = 0;
  absl::Status status_;
};

int64_t ReadInteger(HeaderReader& reader, GgufValueType type) {
  switch (type) {
    case GgufValueType::kBool:
    case GgufValueType::kUint8:
      return reader.Read<uint8_t>();
    case GgufValueType::kInt8:
      return reader.Read<int8_t>();
    case GgufValueType::kUint16:
      return reader.Read<uint16_t>();
    case GgufValueType::kInt16:
      return reader.Read<int16_t>();
    case GgufValueType::kUint32:
      return reader.Read<uint32_t>();
    case GgufValueType::kInt32:
      return reader.Read<int32_t>();
    case GgufValueType::kUint64:
    case GgufValueType::kInt64:
      return reader.Read<int64_t>();
    default:
      reader.Fail(
          absl::StrCat("the header is damaged: unknown value type ", static_cast<uint32_t>(type)));
      return 0;
  }
}

template <typename ReadOne>
Metadata::Value ReadOneOrMany(HeaderReader& reader, bool is_array, ReadOne read_one) {
  if (!is_array) return read_one();
  const uint64_t count = reader.ReadListSize();
  std::vector<decltype(read_one())> values;
  while (values.size() < count && reader.ok()) values.push_back(read_one());
  return values;
}

Metadata::Value ReadValue(HeaderReader& reader) {
  auto type = reader.Read<GgufValueType>();
  if (type == GgufValueType::kBool) return reader.Read<uint8_t>() != 0;
  const bool is_array = type == GgufValueType::kArray;
  if (is_array) type = reader.Read<GgufValueType>();
  switch (type) {
    case GgufValueType::kString:
      return ReadOneOrMany(reader, is_array, [&] { return reader.ReadString(); });
    case GgufValueType::kFloat32:
      return ReadOneOrMany(reader, is_array, [&] { return double{reader.Read<float>()}; });
    case GgufValueType::kFloat64:
      return ReadOneOrMany(reader, is_array, [&] { return reader.Read<double>(); });
    default:
      return ReadOneOrMany(reader, is_array, [&] { return ReadInteger(reader, type); });
  }
}

std::string UnsupportedTypeName(uint32_t id) {
  constexpr std::pair<uint32_t, const char*> kNames[] = {
      {9, "Q8_1"}, {15, "Q8_K"},     {24, "I8"},       {25, "I16"},
      {28, "F64"}, {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}};
  for (const auto& [known, name] : kNames) {
    if (known == id) return name;
  }
  return absl::StrCat(id);
}

struct Part {
  Metadata metadata;
  std::vector<std::pair<std::string, TensorInfo>> tensors;
};

std::pair<std::string, TensorInfo> ReadTensorInfo(HeaderReader& reader) {
  std::string name = reader.ReadString();
  TensorInfo tensor;
  const auto dimensions = reader.Read<uint32_t>();
  if (dimensions > kMaxDimensions) {
    reader.Fail(absl::StrCat("tensor ", Quoted(name), " has an absurd count of ", dimensions,
                             " dimensions"));
  }
  while (reader.ok() && tensor.shape.size() < dimensions) {
    tensor.shape.insert(tensor.shape.begin(), reader.Read<int64_t>());
  }
  const auto id = reader.Read<uint32_t>();
  const std::optional<DType> type = DTypeFromId(id);
  if (!type) {
    const auto* raw = std::ranges::find(kRawTypes, int64_t{id}, &RawTypeInfo::gguf_id);
    const bool known = raw != std::end(kRawTypes);
    tensor.raw = known ? raw->type : RawType::kUnknown;
    tensor.type_name = known ? raw->name : UnsupportedTypeName(id);
  }
  tensor.type = type.value_or(DType::kF32);
  tensor.offset = reader.Read<uint64_t>();
  return {std::move(name), std::move(tensor)};
}

// Makes offsets absolute, and checks that the tensors lie apart and inside the file.
absl::Status PlaceTensors(const ModelFile& file, uint64_t header_bytes, Part& part) {
  SHOAL_ASSIGN_OR_RETURN(const int64_t alignment,
                         part.metadata.GetInt("general.alignment", kGgufDefaultAlignment));
  if (alignment > kMaxHeaderBytes || !std::has_single_bit<uint64_t>(alignment)) {
    return absl::InvalidArgumentError(absl::StrCat("the alignment of ", alignment, " is invalid"));
  }
  const auto data_start = RoundUp<uint64_t>(header_bytes, alignment);
  std::vector<ByteRange> ranges;
  for (auto& [name, tensor] : part.tensors) {
    SHOAL_ASSIGN_OR_RETURN(const uint64_t bytes, TensorBytes(name, tensor));
    if (tensor.offset % alignment != 0 || tensor.offset > kMaxTensorOffset) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quoted(name), " has an invalid offset"));
    }
    tensor.offset += data_start;
    ranges.emplace_back(tensor.offset, tensor.offset + bytes);
  }
  return CheckTensorRanges(file, std::move(ranges));
}

absl::Status CheckMagic(const ModelFile& file) {
  SHOAL_ASSIGN_OR_RETURN(const std::string start, ReadStart(file));
  SHOAL_RETURN_IF_ERROR(CheckNotPlaceholder(start));
  if (absl::StartsWith(start, "GGUF")) return absl::OkStatus();
  if (absl::EndsWith(file.path, ".safetensors") || absl::EndsWith(file.path, ".json")) {
    return absl::InvalidArgumentError("not a GGUF file; for a Hugging Face model, name its folder");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("not a GGUF file: it starts with ", Quoted(start.substr(0, 8))));
}

void ReadVersion(HeaderReader& reader) {
  reader.Read<uint32_t>();  // The magic number.
  if (const auto version = reader.Read<uint32_t>(); version != 2 && version != 3) {
    reader.Fail(version % 0x10000 == 0 && version != 0
                    ? "big-endian GGUF files are not supported"
                    : absl::StrCat("GGUF version ", version, " is not supported"));
  }
}

Metadata ReadKeys(HeaderReader& reader, bool stop_at_vocabulary) {
  const uint64_t count = reader.ReadCount(kMaxEntries, "metadata keys");
  Metadata metadata;
  for (uint64_t i = 0; i < count && reader.ok(); ++i) {
    const std::string key = reader.ReadString();
    if (stop_at_vocabulary && key.starts_with("tokenizer.")) break;
    if (!metadata.Add(key, ReadValue(reader))) {
      reader.Fail(absl::StrCat("the header has the key ", Quoted(key), " twice"));
    }
  }
  return metadata;
}

absl::StatusOr<Part> ParsePart(const ModelFile& file) {
  SHOAL_RETURN_IF_ERROR(CheckMagic(file));
  HeaderReader reader(file);
  ReadVersion(reader);
  const uint64_t tensor_count = reader.ReadCount(kMaxEntries, "tensors");
  Part part{.metadata = ReadKeys(reader, /*stop_at_vocabulary=*/false)};
  while (part.tensors.size() < tensor_count && reader.ok()) {
    part.tensors.push_back(ReadTensorInfo(reader));
  }
  SHOAL_RETURN_IF_ERROR(reader.status());
  SHOAL_RETURN_IF_ERROR(PlaceTensors(file, reader.position(), part));
  return part;
}

absl::StatusOr<Part> ReadPart(const std::string& path, const FileSystem& files) {
  SHOAL_ASSIGN_OR_RETURN(const ModelFile file, files.Open(path));
  absl::StatusOr<Part> part = ParsePart(file);
  if (!part.ok()) return WithContext(part.status(), path);
  return part;
}

// What a part says of its place in a set.
struct SplitKeys {
  int64_t index = 0;
  int64_t count = 1;
  int64_t tensors = 0;

  bool operator==(const SplitKeys&) const = default;

  std::string Describe() const {
    return absl::StrCat("part ", static_cast<uint64_t>(index) + 1, " of ", count,
                        " of a model with ", tensors, " tensors");
  }
};

SplitKeys SplitKeysOf(const Part& part) {
  const auto own_tensors = static_cast<int64_t>(part.tensors.size());
  // Merging a split model leaves its keys behind with a count of zero.
  const int64_t count = part.metadata.GetInt("split.count").value_or(1);
  if (count <= 1) return {.tensors = own_tensors};
  return {part.metadata.GetInt("split.no").value_or(0), count,
          part.metadata.GetInt("split.tensors.count").value_or(own_tensors)};
}

absl::Status AddPart(const std::string& path, Part part, Checkpoint& checkpoint) {
  for (auto& [name, tensor] : part.tensors) {
    tensor.file = static_cast<int>(checkpoint.files.size());
    const auto [entry, added] = checkpoint.tensors.try_emplace(name, tensor);
    if (added) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": tensor ", Quoted(name),
                     entry->second.file == tensor.file
                         ? " appears twice"
                         : absl::StrCat(" is also in ", checkpoint.files[entry->second.file],
                                        ", so one of them is a part from another set")));
  }
  if (checkpoint.files.empty()) checkpoint.metadata = std::move(part.metadata);
  checkpoint.files.push_back(path);
  return absl::OkStatus();
}

absl::Status AddAllParts(SplitKeys expected, const FileSystem& files, Checkpoint& checkpoint) {
  const std::optional<GgufPartName> name = GgufPartName::Parse(checkpoint.path);
  if (!name || name->count != expected.count || name->part != expected.index) {
    return absl::InvalidArgumentError(absl::StrCat(
        checkpoint.path, ": this is ", expected.Describe(),
        ", but is not named so: it was renamed, "
        "or is a part from another set. Parts are named like model-00001-of-00003.gguf"));
  }
  for (int index = 0; index < name->count; ++index) {
    const std::string path = name->Path(index);
    absl::StatusOr<Part> part = ReadPart(path, files);
    if (absl::IsNotFound(part.status())) {
      return absl::NotFoundError(absl::StrCat(path, ": part ", index + 1, " of ", name->count,
                                              " is missing; keep all parts in one folder"));
    }
    SHOAL_RETURN_IF_ERROR(part.status());
    expected.index = index;
    if (const SplitKeys found = SplitKeysOf(*part); found != expected) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ": this is a part from another set than ", checkpoint.path, ": ",
                       found.Describe(), ", not ", expected.Describe()));
    }
    SHOAL_RETURN_IF_ERROR(AddPart(path, *std::move(part), checkpoint));
  }
  if (checkpoint.tensors.size() == expected.tensors) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(checkpoint.path, ": the parts hold ", checkpoint.tensors.size(), " of ",
                   expected.tensors, " tensors, so one is a part from another set"));
}

}  // namespace

std::optional<GgufPartName> GgufPartName::Parse(absl::string_view path) {
  constexpr size_t kSuffixSize = sizeof("-00001-of-00002.gguf") - 1;
  if (path.size() < kSuffixSize) return std::nullopt;
  const absl::string_view suffix = path.substr(path.size() - kSuffixSize);
  GgufPartName name{.stem = std::string(path.substr(0, path.size() - kSuffixSize))};
  if (!absl::SimpleAtoi(suffix.substr(1, 5), &name.part) ||
      !absl::SimpleAtoi(suffix.substr(10, 5), &name.count)) {
    return std::nullopt;
  }
  --name.part;
  if (name.part < 0 || name.part >= name.count || name.Path(name.part) != path) return std::nullopt;
  return name;
}

std::string GgufPartName::Path(int index) const {
  return absl::StrFormat("%s-%05d-of-%05d.gguf", stem, index + 1, count);
}

absl::StatusOr<GgufSummary> SummarizeGguf(const ModelFile& file) {
  SHOAL_RETURN_IF_ERROR(CheckMagic(file));
  HeaderReader reader(file);
  ReadVersion(reader);
  GgufSummary summary{.tensors = reader.ReadCount(kMaxEntries, "tensors"),
                      .keys = ReadKeys(reader, /*stop_at_vocabulary=*/true)};
  SHOAL_RETURN_IF_ERROR(reader.status());
  return summary;
}

absl::StatusOr<Checkpoint> OpenGguf(const std::string& path, const FileSystem& files) {
  SHOAL_ASSIGN_OR_RETURN(Part part, ReadPart(path, files));
  Checkpoint checkpoint{.format = Checkpoint::Format::kGguf, .path = path};
  const SplitKeys split = SplitKeysOf(part);
  SHOAL_RETURN_IF_ERROR(split.count > 1 ? AddAllParts(split, files, checkpoint)
                                        : AddPart(path, std::move(part), checkpoint));
  return checkpoint;
}

}  // namespace shoal
