#include "tests/support/family_models.h"

#include <xxhash.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "kernels/self_test/random_rows.h"
#include "model/formats/checkpoint.h"

namespace shoal {
namespace {

constexpr auto kGgufInt32 = static_cast<DType>(26);

bool HasRowForEachToken(const std::string& name, const std::vector<int64_t>& shape, int64_t vocab) {
  return shape[0] == vocab &&
         (name == "output.weight" || absl::StrContains(name, "token_embd") ||
          absl::StrContains(name, "embed_tokens") || absl::StrContains(name, "shared_head_head") ||
          absl::StrContains(name, "tid2eid"));
}

int64_t RowsIn(const std::vector<int64_t>& shape) {
  return std::reduce(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
}

// Its matrices are random, but vectors repeat the file's values, since many have a range to keep.
GgufTensor TensorLike(const std::string& name, const TensorInfo& info, const std::string& file,
                      const std::vector<int64_t>& shape, const SyntheticModel& options) {
  GgufTensor tensor{shape, info.raw == RawType::kNone ? info.type : kGgufInt32};
  const int cols = static_cast<int>(shape.back());
  const bool router = absl::EndsWith(name, "ffn_gate_inp.weight");
  if (info.type == DType::kF32 && !router) {
    const auto kept =
        std::as_bytes(std::span(file))
            .subspan(info.offset, sizeof(float) * RowsIn(info.shape) * info.shape.back());
    while (tensor.bytes.size() < sizeof(float) * RowsIn(shape) * cols)
      tensor.bytes.push_back(kept[tensor.bytes.size() % kept.size()]);
    return tensor;
  }
  const DType wanted =
      absl::StrContains(name, "_exps") ? options.expert_type.value_or(options.type) : options.type;
  for (const DType type : {DType::kF16, DType::kQ8_0, wanted}) {
    if (!router && cols % InfoOf(type).block_values == 0) tensor.type = type;
  }
  tensor.bytes =
      RandomRows(tensor.type, RowsIn(shape), cols, XXH64(name.data(), name.size(), options.seed),
                 1 / std::sqrt(static_cast<float>(cols)));
  return tensor;
}

// The names that a converted tensor has in the resized model.
std::vector<std::string> NamesOf(const std::string& name, const std::vector<int>& layers) {
  if (layers.empty() || !name.starts_with("blk.")) return {name};
  std::vector<std::string> names;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const std::string prefix = absl::StrCat("blk.", layers[layer], ".");
    if (name.starts_with(prefix))
      names.push_back(absl::StrCat("blk.", layer, ".", name.substr(prefix.size())));
  }
  return names;
}

std::vector<int64_t> ShapeOf(const std::string& name, const TensorInfo& info,
                             const Resizing& resizing) {
  absl::string_view rest = absl::StripSuffix(name, ".weight");
  absl::ConsumePrefix(&rest, "blk.");
  for (const absl::string_view key : {rest, rest.substr(rest.find('.') + 1)}) {
    if (const auto found = resizing.shapes.find(std::string(key)); found != resizing.shapes.end())
      return found->second;
  }
  const auto width = resizing.keys.find("embedding_length");
  return width == resizing.keys.end() ? info.shape : std::vector{std::get<int64_t>(width->second)};
}

}  // namespace

absl::StatusOr<GgufContents> BuildResizedModel(const SyntheticModel& options,
                                               const Resizing& resizing) {
  const std::string path = ConvertedFile(options.architecture);
  SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(path));
  SHOAL_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  SHOAL_ASSIGN_OR_RETURN(const std::string family,
                         checkpoint.metadata.GetString("general.architecture"));
  const auto unwanted = [&](const auto& entry) {
    return std::ranges::any_of(resizing.without, [&](const std::string& part) {
      return absl::StrContains(entry.first, part);
    });
  };
  GgufContents model{checkpoint.metadata.entries()};
  std::erase_if(model.keys, unwanted);
  for (const auto& [key, value] : resizing.keys) model.keys[absl::StrCat(family, ".", key)] = value;
  if (!resizing.layers.empty()) model.keys[family + ".block_count"] = std::ssize(resizing.layers);
  model.keys[family + ".context_length"] = options.context;
  model.keys.erase(family + ".vocab_size");
  model.keys.erase("tokenizer.ggml.model");
  AddSyntheticTokenizer(options, model.keys);

  const int64_t vocab = checkpoint.tensors.at("token_embd.weight").shape[0];
  for (const auto& entry : checkpoint.tensors) {
    if (unwanted(entry)) continue;
    const auto& [name, info] = entry;
    std::vector<int64_t> shape = ShapeOf(name, info, resizing);
    if (HasRowForEachToken(name, info.shape, vocab)) shape = {options.vocab, shape.back()};
    for (const std::string& own : NamesOf(name, resizing.layers))
      model.tensors[own] = TensorLike(own, info, file, shape, options);
  }
  return model;
}

std::vector<std::string> FamilyModels() {
  std::vector<std::string> names(std::begin(kSyntheticArchitectures),
                                 std::end(kSyntheticArchitectures));
  names.insert(names.end(), std::begin(kConvertedModels), std::end(kConvertedModels));
  return names;
}

absl::StatusOr<GgufContents> BuildFamilyModel(const SyntheticModel& options) {
  const bool converted =
      std::ranges::find(kConvertedModels, options.architecture) != std::end(kConvertedModels);
  return converted ? BuildResizedModel(options, {}) : BuildSyntheticModel(options);
}

}  // namespace shoal
