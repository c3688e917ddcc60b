#include "model/formats/checkpoint.h"

#include <tuple>

#include "absl/strings/str_replace.h"
#include "tests/model/model_files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_model.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;

constexpr char kLfsPointer[] =
    "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
constexpr char kWebPage[] = "\xEF\xBB\xBF\r\n<!DOCTYPE html>\r\n<html><body>Sign in</body></html>";

auto Refused(const std::string& file, const std::string& cause) {
  return AllOf(FailsWith(file + ": "), FailsWith(cause));
}

// What failed downloads leave of a file, and the cause that the error should give.
std::vector<std::pair<std::string, std::string>> FailedDownloads(const std::string& whole) {
  return {{"", "empty"},
          {whole.substr(0, 6), "cut off"},
          {whole.substr(0, 100), "cut off"},
          {whole.substr(0, whole.size() - 1), "cut off"},
          {kLfsPointer, "Git LFS pointer"},
          {kWebPage, "HTML page"}};
}

std::string Overwritten(std::string bytes, size_t offset, const std::string& with) {
  return bytes.replace(offset, with.size(), with);
}

size_t After(const std::string& bytes, const std::string& text) {
  return bytes.find(text) + text.size();
}

std::string Safetensors(const std::string& header, size_t data_bytes) {
  return BytesOf<uint64_t>(header.size()) + header + std::string(data_bytes, '\0');
}

TEST(Gguf, ReadsMetadataAndTensorsWhateverTheFileIsCalled) {
  const TempDir dir;
  const GgufContents contents{
      .keys = {{"flag", true},
               {"count", 7},
               {"ratio", 0.5},
               {"text", "caf\xC3\xA9"},
               {"ints", std::vector<int64_t>{-1, 2}},
               {"floats", std::vector<double>{0.25}},
               {"texts", std::vector<std::string>{"a", "", std::string(1 << 20, 'b')}}},
      .tensors = {{"t", {{2, 32}, DType::kQ8_0, std::vector(68, std::byte{'x'})}}}};
  const std::string path = dir.Path("sha256-0123");
  ASSERT_OK(WriteGguf(contents, path));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(path));
  const Metadata& metadata = checkpoint.metadata;
  EXPECT_TRUE(metadata.entries() == contents.keys);
  EXPECT_EQ(metadata.GetFloat("count").value_or(0), 7);
  EXPECT_EQ(metadata.GetInt("absent", 3).value_or(0), 3);
  EXPECT_TRUE(absl::IsNotFound(metadata.GetStrings("absent").status()));
  EXPECT_THAT(metadata.GetInt("text", 3), FailsWith("'text' should be an integer"));
  const TensorInfo& tensor = checkpoint.tensors.at("t");
  EXPECT_THAT(tensor.shape, ElementsAre(2, 32));
  EXPECT_EQ(Contents(path).substr(tensor.offset - 1, 70), '\0' + std::string(68, 'x') + '\0');
}

TEST(Gguf, VocabularyOpensButDoesNotLoad) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(GgufContents contents, BuildSyntheticModel({.layers = 1}));
  contents.tensors.clear();
  ASSERT_OK(WriteGguf(contents, dir.Path("v.gguf")));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(dir.Path("v.gguf")));
  EXPECT_THAT(LoadSpec(checkpoint), Refused("v.gguf", "no weights"));
}

TEST(Gguf, RefusesADamagedHeader) {
  const TempDir dir;
  const std::string path = dir.Path("m.gguf");
  ASSERT_OK(WriteSyntheticModel({.architecture = "llama", .layers = 1}, path));
  const std::string good = Contents(path);
  const std::string huge = BytesOf(uint64_t{1} << 60);
  const size_t tensor = After(good, "token_embd.weight");  // Rank, two extents, type, offset.
  const std::tuple<size_t, std::string, std::string> cases[] = {
      {0, "PK\3\4", "not a GGUF file"},
      {4, BytesOf(1), "GGUF version 1"},
      {4, BytesOf(3 << 24), "big-endian"},
      {8, huge, "absurd count of 1152921504606846976 tensors"},
      {16, huge, "absurd count of 1152921504606846976 metadata keys"},
      {24, huge, "bytes in a string"},
      {After(good, "general.name"), BytesOf(77), "unknown value type 77"},
      {After(good, "tokenizer.ggml.tokens") + 8, huge, "values in a list"},
      {tensor, BytesOf(1000), "1000 dimensions"},
      {tensor + 4, huge, "absurd shape"},
      {tensor + 4, BytesOf(250), "Q8_0 needs a multiple of 32"},
      {tensor + 24, BytesOf(-32LL), "invalid offset"},
      {tensor + 24, BytesOf(0LL), "overlap"},
      {good.find("attn_k.weight"), "attn_q", "appears twice"},
  };
  for (const auto& [offset, bytes, cause] : cases) {
    dir.Write("m.gguf", Overwritten(good, offset, bytes));
    EXPECT_THAT(OpenCheckpoint(path), Refused(path, cause));
  }
  // An unknown type is named only once the architecture is known.
  const std::string odd = Overwritten(good, tensor + 20, BytesOf(256));
  dir.Write("m.gguf", odd);
  EXPECT_THAT(OpenSpec(path), Refused(path, "unsupported tensor type 256"));
  dir.Write("m.gguf", Overwritten(odd, After(good, "general.architecture") + 12, "x"));
  EXPECT_THAT(OpenSpec(path), Refused(path, "unknown architecture 'x"));
}

TEST(Gguf, OpensFromAnyPartAndNamesABadOne) {
  const TempDir dir;
  const auto part = [&](int index, const std::string& name = "m") {
    return GgufPartPath(dir.Path(name), index, 3);
  };
  ASSERT_OK(WriteSyntheticModel({.architecture = "llama", .layers = 2, .parts = 3}, dir.Path("m")));
  ASSERT_OK_AND_ASSIGN(const ModelSpec first, OpenSpec(part(0)));
  for (int index : {1, 2}) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(part(index)));
    EXPECT_THAT(spec.files, ElementsAre(part(0), part(1), part(2)));
    EXPECT_EQ(spec.header_digest, first.header_digest);
  }

  auto cases = FailedDownloads(Contents(part(2)));
  cases.emplace_back(Contents(part(1)), "another set");
  ASSERT_OK(
      WriteSyntheticModel({.architecture = "llama", .layers = 3, .parts = 3}, dir.Path("deep")));
  cases.emplace_back(Contents(part(2, "deep")), "another set");
  ASSERT_OK(WriteSyntheticModel({.architecture = "llama", .layers = 2, .parts = 3, .vocab = 300},
                                dir.Path("small")));
  cases.emplace_back(Contents(part(2, "small")), "has the shape [300, 256]");
  for (const auto& [bytes, cause] : cases) {
    dir.Write(fs::path(part(2)).filename(), bytes);
    EXPECT_THAT(OpenSpec(part(0)), Refused(part(2), cause));
  }
  fs::rename(part(2), dir.Path("renamed.gguf"));
  EXPECT_THAT(OpenSpec(part(1)), Refused(part(2), "part 3 of 3 is missing"));
  EXPECT_THAT(OpenSpec(dir.Path("renamed.gguf")), Refused("renamed.gguf", "was renamed"));
}

TEST(Folder, NamesABadPart) {
  const TempDir dir;
  CopyGoldenFolder("llama", dir);
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(dir.path()));
  ASSERT_GT(spec.files.size(), 2);
  const std::string part = spec.files[1];
  const std::string good = Contents(part);
  const auto one_tensor = [](const std::string& name, const std::string& type,
                             const std::string& rest = R"([2],"data_offsets":[0,8])") {
    return Safetensors(
        absl::StrCat("{\"", name, R"(":{"dtype":")", type, R"(","shape":)", rest, "}}"), 8);
  };
  auto cases = FailedDownloads(good);
  cases.insert(cases.end(),
               {{Contents(spec.files[0]), "another set"},
                {one_tensor("other", "F32"), "another set"},
                {Overwritten(good, 0, BytesOf(uint64_t{1} << 60)), "absurd size"},
                {Overwritten(good, 8, "?"), "not valid JSON"},
                {Safetensors(std::string(100000, '['), 0), "nested too deeply"},
                {one_tensor("w", "F32", R"([3],"data_offsets":[0,8])"), "do not match its shape"},
                {one_tensor("w", "F32", R"([-2],"data_offsets":[0,8])"), "absurd shape"},
                {one_tensor("w", "F32", "[2]"), "damaged at tensor 'w'"}});
  for (const auto& [bytes, cause] : cases) {
    dir.Write(fs::path(part).filename(), bytes);
    EXPECT_THAT(OpenSpec(dir.path()), Refused(part, cause));
  }
  fs::remove(part);
  EXPECT_THAT(OpenSpec(dir.path()), Refused(part, "missing"));
  dir.Write("model.safetensors.index.json", R"({"weight_map": {"w": "../model.safetensors"}})");
  EXPECT_THAT(OpenSpec(dir.path()), Refused("index.json", "not the name of a file in the folder"));
}

TEST(Folder, NamesABadConfig) {
  const TempDir dir;
  CopyGoldenFolder("qwen3", dir);
  const std::string good = Contents(dir.Path("config.json"));
  const auto quantized = [&](const std::string& method) {
    return absl::StrCat(R"({"quantization_config": {"quant_method": ")", method, "\"},",
                        good.substr(1));
  };
  const std::pair<std::string, std::string> cases[] = {{"", "empty"},
                                                       {kLfsPointer, "Git LFS pointer"},
                                                       {kWebPage, "HTML page"},
                                                       {good.substr(0, 200), "not valid JSON"},
                                                       {"[]", "JSON object"},
                                                       {quantized("bitsandbytes"), "BITSANDBYTES"},
                                                       {quantized("awq"), "AWQ"},
                                                       {quantized("gptq"), "GPTQ"}};
  for (const auto& [text, cause] : cases) {
    const std::string path = dir.Write("config.json", text);
    EXPECT_THAT(OpenSpec(dir.path()), Refused(path, cause));
  }
}

TEST(Folder, CopySavedOnWindowsIsTheSameModel) {
  const TempDir dir;
  CopyGoldenFolder("llama", dir);
  for (const char* name : {"config.json", "model.safetensors.index.json"}) {
    dir.Write(name,
              "\xEF\xBB\xBF" + absl::StrReplaceAll(Contents(dir.Path(name)), {{"\n", "\r\n"}}));
  }
  ASSERT_OK_AND_ASSIGN(const ModelSpec copy, OpenSpec(dir.path() + "/"));
  ASSERT_OK_AND_ASSIGN(const ModelSpec original, OpenSpec(GoldenFolder("llama")));
  EXPECT_EQ(copy.header_digest, original.header_digest);
  EXPECT_EQ(copy.name, fs::path(dir.path()).filename());
}

TEST(Folder, SaysWhatToNameInstead) {
  const TempDir dir;
  EXPECT_THAT(OpenSpec(dir.Path("absent")), Refused("absent", "No such file"));
  EXPECT_THAT(OpenSpec(GoldenFolder("qwen3/model.safetensors")),
              Refused("model.safetensors", "name its folder"));
  const std::string gguf = dir.Write("m.gguf", "GGUF");
  EXPECT_THAT(OpenSpec(dir.path()), Refused(dir.path(), "such as " + gguf));
  dir.Write("config.json", Contents(GoldenFolder("qwen3/config.json")));
  EXPECT_THAT(OpenSpec(dir.path()), Refused(dir.path(), "such as " + gguf));
  fs::remove(gguf);
  EXPECT_THAT(OpenSpec(dir.path()), Refused(dir.path(), "no weights"));
}

TEST(Folder, SuggestsOnlyALanguageModel) {
  const TempDir dir;
  const std::tuple<std::string, std::string, std::string> others[] = {
      {"mmproj-F16.gguf", "clip", "mmproj"},
      {"a-vision.gguf", "clip", "model"},
      {"b-calibration.gguf", "", "imatrix"},
      {"c-tuned.gguf", "llama", "adapter"},
      {"d-happy.gguf", "controlvector", "model"}};
  for (const auto& [name, architecture, type] : others) {
    ASSERT_OK(WriteGguf({.keys = {{"general.architecture", architecture}, {"general.type", type}},
                         .tensors = {{"t", {{1}, DType::kF32, std::vector<std::byte>(4)}}}},
                        dir.Path(name)));
  }
  ASSERT_OK(WriteGguf({.keys = {{"general.architecture", std::string("llama")}}},
                      dir.Path("e-vocabulary.gguf")));
  EXPECT_THAT(OpenSpec(dir.path()), Refused(dir.path(), "no GGUF file of a language model"));

  dir.Write("f-damaged.gguf", "GGUF");
  fs::create_directory(dir.Path("Q8_0"));
  ASSERT_OK(WriteSyntheticModel({.layers = 1, .parts = 2}, dir.Path("Q8_0/qwen.gguf")));
  EXPECT_THAT(OpenSpec(dir.path()),
              Refused(dir.path(), "such as " + dir.Path("Q8_0/qwen-00001-of-00002.gguf")));
  ASSERT_OK(WriteSyntheticModel({.layers = 1}, dir.Path("qwen.gguf")));
  EXPECT_THAT(OpenSpec(dir.path()), Refused(dir.path(), "such as " + dir.Path("qwen.gguf")));
}

}  // namespace
}  // namespace shoal
