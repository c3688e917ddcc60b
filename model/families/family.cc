#include "model/families/family.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace shoal {

Family DeepSeekFamily();
Family DeepSeekV32Family();
Family DeepSeekV4Family();
Family GemmaFamily();
Family GlmFamily();
Family Glm5NextFamily();
Family GptOssFamily();
Family GraniteFamily();
Family LlamaFamily();
Family MiniMaxFamily();
Family MistralFamily();
Family QwenFamily();
Family Qwen35Family();
Family Qwen4Family();

namespace {

constexpr Family (*kFamilies[])() = {
    DeepSeekFamily, DeepSeekV32Family, DeepSeekV4Family, GemmaFamily, GlmFamily,
    Glm5NextFamily, GptOssFamily,      GraniteFamily,    LlamaFamily, MiniMaxFamily,
    MistralFamily,  QwenFamily,        Qwen35Family,     Qwen4Family};

template <typename Entry>
absl::StatusOr<Entry> FindByName(const std::vector<Entry>& entries, const std::string& name) {
  std::set<std::string> known;
  for (const Entry& entry : entries) {
    if (entry.name == name) return entry;
    known.insert(entry.name);
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown architecture ", Quoted(name),
                                                 "; Shoal runs ", absl::StrJoin(known, ", ")));
}

}  // namespace

Family AllFamilies() {
  Family all;
  for (const auto describe : kFamilies) {
    const auto [architectures, types] = describe();
    all.architectures.insert(all.architectures.end(), architectures.begin(), architectures.end());
    all.model_types.insert(all.model_types.end(), types.begin(), types.end());
  }
  return all;
}

absl::StatusOr<GgufArchitecture> FindArchitecture(const std::string& name) {
  return FindByName(AllFamilies().architectures, name);
}

absl::StatusOr<ModelType> FindModelType(const std::string& name) {
  return FindByName(AllFamilies().model_types, name);
}

}  // namespace shoal
