#include "tests/support/gguf_writer.h"

#include <algorithm>
#include <fstream>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/rounding.h"
#include "model/formats/gguf.h"

namespace shoal {
namespace {

template <typename T>
void Put(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void PutValue(std::string& out, bool value) { Put(out, value); }
void PutValue(std::string& out, int64_t value) { Put(out, static_cast<uint32_t>(value)); }
void PutValue(std::string& out, double value) { Put(out, static_cast<float>(value)); }
void PutValue(std::string& out, const std::string& text) {
  Put<uint64_t>(out, text.size());
  out += text;
}

// The widths are those that llama.cpp insists on.
template <typename T>
GgufValueType TypeOf(bool in_array) {
  if (std::is_same_v<T, bool>) return GgufValueType::kBool;
  if (std::is_same_v<T, double>) return GgufValueType::kFloat32;
  if (std::is_same_v<T, std::string>) return GgufValueType::kString;
  return in_array ? GgufValueType::kInt32 : GgufValueType::kUint32;
}

template <typename T>
void PutTyped(std::string& out, const T& value) {
  Put(out, TypeOf<T>(false));
  PutValue(out, value);
}

template <typename T>
void PutTyped(std::string& out, const std::vector<T>& values) {
  Put(out, GgufValueType::kArray);
  if constexpr (std::is_same_v<T, int64_t>) {
    if (!std::ranges::all_of(values, std::in_range<int32_t, int64_t>)) {
      Put(out, GgufValueType::kInt64);
      Put<uint64_t>(out, values.size());
      for (const int64_t value : values) Put(out, value);
      return;
    }
  }
  Put(out, TypeOf<T>(true));
  Put<uint64_t>(out, values.size());
  for (const T& value : values) PutValue(out, value);
}

template <typename T>
void PutKey(std::string& out, const std::string& key, GgufValueType type, T value) {
  PutValue(out, key);
  Put(out, type);
  Put(out, value);
}

void Pad(std::string& out) { out.resize(RoundUp<size_t>(out.size(), kGgufDefaultAlignment)); }

// Holes come before the other tensors' bytes.
struct Part {
  std::string header;
  uint64_t hole_bytes;
  std::string data;
};

Part BuildPart(const GgufContents& contents, int part, int parts) {
  uint64_t all_holes = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    all_holes += RoundUp<uint64_t>(tensor.hole_bytes, kGgufDefaultAlignment);
  }
  uint64_t holes = 0;
  std::string table;
  std::string data;
  uint64_t tensors = 0;
  size_t index = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    if (index++ * parts / contents.tensors.size() != part) continue;
    ++tensors;
    PutValue(table, name);
    Put<uint32_t>(table, tensor.shape.size());
    for (auto extent = tensor.shape.rbegin(); extent != tensor.shape.rend(); ++extent)
      Put(table, *extent);
    Put(table, static_cast<uint32_t>(tensor.type));
    Put<uint64_t>(table, tensor.hole_bytes > 0 ? holes : all_holes + data.size());
    holes += RoundUp<uint64_t>(tensor.hole_bytes, kGgufDefaultAlignment);
    data.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
    Pad(data);
  }
  std::string out = "GGUF";
  Put<uint32_t>(out, 3);
  Put(out, tensors);
  Put<uint64_t>(out, (part == 0 ? contents.keys.size() : 0) + (parts > 1 ? 3 : 0));
  if (part == 0) {
    for (const auto& [key, value] : contents.keys) {
      PutValue(out, key);
      std::visit([&](const auto& held) { PutTyped(out, held); }, value);
    }
  }
  if (parts > 1) {
    PutKey<uint16_t>(out, "split.no", GgufValueType::kUint16, part);
    PutKey<uint16_t>(out, "split.count", GgufValueType::kUint16, parts);
    PutKey<int32_t>(out, "split.tensors.count", GgufValueType::kInt32, contents.tensors.size());
  }
  out += table;
  Pad(out);
  return {std::move(out), all_holes, std::move(data)};
}

}  // namespace

std::string GgufPartPath(const std::string& path, int part, int parts) {
  if (parts == 1) return path;
  return absl::StrFormat("%s-%05d-of-%05d.gguf", absl::StripSuffix(path, ".gguf"), part + 1, parts);
}

absl::Status WriteGguf(const GgufContents& contents, const std::string& path, int parts) {
  for (int part = 0; part < parts; ++part) {
    const std::string part_path = GgufPartPath(path, part, parts);
    std::ofstream file(part_path, std::ios::binary);
    const Part built = BuildPart(contents, part, parts);
    (file << built.header).seekp(built.hole_bytes, std::ios::cur);
    if (!(file << built.data << std::flush)) return ErrnoError(part_path);
  }
  return absl::OkStatus();
}

}  // namespace shoal
