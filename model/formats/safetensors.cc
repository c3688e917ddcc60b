#include "model/formats/safetensors.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "model/formats/file_checks.h"
#include "model/formats/gguf_kind.h"
#include "model/formats/json_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

std::string Join(const std::string& folder, const std::string& name) {
  return fs::path(folder) / name;
}

bool IsIntegerList(const Json& json) {
  return json.is_array() && std::all_of(json.begin(), json.end(),
                                        [](const Json& item) { return item.is_number_integer(); });
}

void ParseType(const std::string& name, TensorInfo& tensor) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (name != InfoOf(type).name) continue;
    tensor.type = type;
    return;
  }
  constexpr std::pair<const char*, RawType> kNames[] = {
      {"U8", RawType::kBytes},    {"I8", RawType::kBytes},  {"F8_E8M0", RawType::kBytes},
      {"F8_E4M3", RawType::kFp8}, {"I32", RawType::kInt32}, {"I64", RawType::kInt64}};
  tensor.raw = RawType::kUnknown;
  tensor.type_name = Quoted(name);
  for (const auto& [known, type] : kNames) {
    if (name == known) tensor.raw = type;
  }
}

absl::StatusOr<Json> ReadHeader(const ModelFile& file, uint64_t& data_start) {
  SHOAL_ASSIGN_OR_RETURN(const std::string start, ReadStart(file));
  SHOAL_RETURN_IF_ERROR(CheckNotPlaceholder(start));
  uint64_t size = 0;
  SHOAL_RETURN_IF_ERROR(CheckNotCutOff(file, sizeof(size)));
  start.copy(reinterpret_cast<char*>(&size), sizeof(size));
  if (size > kMaxHeaderBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("not a safetensors file: its header has an absurd size of ", size, " bytes"));
  }
  data_start = sizeof(size) + size;
  SHOAL_RETURN_IF_ERROR(CheckNotCutOff(file, data_start));
  std::string text(size, '\0');
  SHOAL_RETURN_IF_ERROR(file.read(sizeof(size), std::as_writable_bytes(std::span(text))));
  SHOAL_ASSIGN_OR_RETURN(Json header, ParseJson(text));
  if (!header.is_object()) return absl::InvalidArgumentError("the header should be a JSON object");
  return header;
}

absl::Status AddTensors(const ModelFile& file, const std::set<std::string>& listed,
                        Checkpoint& checkpoint) {
  uint64_t data_start = 0;
  SHOAL_ASSIGN_OR_RETURN(const Json header, ReadHeader(file, data_start));
  std::vector<ByteRange> ranges;
  for (const auto& item : header.items()) {
    const std::string& name = item.key();
    if (name == "__metadata__") continue;
    const Json& type = JsonMember(item.value(), "dtype");
    const Json& shape = JsonMember(item.value(), "shape");
    const Json& range = JsonMember(item.value(), "data_offsets");
    if (!type.is_string() || !IsIntegerList(shape) || shape.size() > 8 || !IsIntegerList(range) ||
        range.size() != 2) {
      return absl::InvalidArgumentError(
          absl::StrCat("the header is damaged at tensor ", Quoted(name)));
    }
    TensorInfo tensor{.file = static_cast<int>(checkpoint.files.size()),
                      .shape = shape.get<std::vector<int64_t>>()};
    ParseType(type.get<std::string>(), tensor);
    SHOAL_ASSIGN_OR_RETURN(const uint64_t bytes, TensorBytes(name, tensor));
    const auto begin = range[0].get<uint64_t>();
    if (begin > kMaxTensorOffset ||
        (tensor.raw != RawType::kUnknown && range[1].get<uint64_t>() != begin + bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quoted(name), " has offsets that do not match its shape"));
    }
    tensor.offset = data_start + begin;
    ranges.emplace_back(tensor.offset, tensor.offset + bytes);
    if (const auto [entry, added] = checkpoint.tensors.try_emplace(name, std::move(tensor));
        !added) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", Quoted(name), " is also in ", checkpoint.files[entry->second.file],
          ", so one of them is a part from another set"));
    }
  }
  // An index may be a little out of date, but not in both directions.
  const size_t found = std::count_if(
      listed.begin(), listed.end(), [&](const std::string& name) { return header.contains(name); });
  if (found < listed.size() && found < ranges.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("this is a part from another set: its tensors are not those that ",
                     kWeightsIndexFile, " lists"));
  }
  return CheckTensorRanges(file, std::move(ranges));
}

// Names a GGUF model in the folder, if there is one, since that is what was probably meant.
absl::Status CheckNoGgufModel(const std::string& folder) {
  SHOAL_ASSIGN_OR_RETURN(const std::string gguf, FindGgufModel(folder));
  if (gguf.empty()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(
      folder, ": the folder has no weights in safetensors; name a GGUF file, such as ", gguf));
}

absl::Status ReadPooling(const std::string& folder, const FileSystem& files, Metadata& config) {
  SHOAL_ASSIGN_OR_RETURN(const Json pooling, ReadJsonFile(Join(folder, kPoolingFile), files));
  std::string modes;
  for (const auto& item : pooling.items()) {
    absl::string_view mode = item.key();
    if (item.key() == kPoolingKey && item.value().is_string()) modes += item.value();
    if (absl::ConsumePrefix(&mode, "pooling_mode_") && item.value() == true)
      absl::StrAppend(&modes, mode);
  }
  if (files.Exists(Join(folder, kProjectionFile))) modes += ", then a dense layer";
  config.Add(kPoolingKey, modes);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Metadata> ReadHuggingFaceConfig(const std::string& folder, const FileSystem& files) {
  const std::string path = Join(folder, kConfigFile);
  SHOAL_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path, files));
  Metadata config;
  config.AddJson("", json);
  return config;
}

absl::StatusOr<ShardIndex> ReadShardIndex(const std::string& folder, const FileSystem& files) {
  const std::string path = Join(folder, kWeightsIndexFile);
  SHOAL_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path, files));
  ShardIndex index;
  for (const auto& item : JsonMember(json, "weight_map").items()) {
    const std::string name = item.value().is_string() ? item.value().get<std::string>() : "";
    if (name.empty() || absl::StrContains(name, '/') || absl::StrContains(name, '\0')) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ": ", Quoted(name), " is not the name of a file in the folder"));
    }
    index[name].insert(item.key());
  }
  if (index.empty()) return absl::InvalidArgumentError(absl::StrCat(path, ": lists no weights"));
  return index;
}

absl::StatusOr<Checkpoint> OpenHuggingFaceFolder(const std::string& folder,
                                                 const FileSystem& files) {
  Checkpoint checkpoint{.format = Checkpoint::Format::kHuggingFace, .path = folder};
  const auto has = [&](const char* name) { return files.Exists(Join(folder, name)); };
  if (!has(kWeightsFile) && !has(kWeightsIndexFile) && !has("tokenizer.json")) {
    SHOAL_RETURN_IF_ERROR(CheckNoGgufModel(folder));
  }
  if (has(kConfigFile)) {
    SHOAL_ASSIGN_OR_RETURN(checkpoint.metadata, ReadHuggingFaceConfig(folder, files));
    if (has(kPoolingFile)) SHOAL_RETURN_IF_ERROR(ReadPooling(folder, files, checkpoint.metadata));
  } else if (!has("tokenizer.json")) {
    return absl::NotFoundError(absl::StrCat(
        folder, ": not a model folder, since it has no ", kConfigFile,
        has(kWeightsFile) || has(kWeightsIndexFile) ? ""
                                                    : " and no GGUF file of a language model"));
  }
  ShardIndex index;
  if (has(kWeightsFile)) {
    index[kWeightsFile];
  } else if (has(kWeightsIndexFile)) {
    SHOAL_ASSIGN_OR_RETURN(index, ReadShardIndex(folder, files));
  }
  for (const auto& [name, listed] : index) {
    const std::string path = Join(folder, name);
    const absl::StatusOr<ModelFile> file = files.Open(path);
    if (absl::IsNotFound(file.status())) {
      return absl::NotFoundError(absl::StrCat(path, ": this part of the weights is missing"));
    }
    SHOAL_RETURN_IF_ERROR(file.status());
    SHOAL_RETURN_IF_ERROR(WithContext(AddTensors(*file, listed, checkpoint), path));
    checkpoint.files.push_back(path);
  }
  return checkpoint;
}

}  // namespace shoal
