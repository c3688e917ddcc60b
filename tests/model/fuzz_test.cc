// Seeded mutations of good files, under sanitizers. SHOAL_FUZZ_ROUNDS asks for a longer run.

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <random>
#include <set>

#include "model/layers/gqa.h"
#include "model/layers/mla.h"
#include "model/memory/tower_footprint.h"
#include "model/pictures/decode.h"
#include "model/tower_choice.h"
#include "tests/model/model_files.h"
#include "tests/model/vision_models.h"
#include "tests/support/family_models.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kEdgeValues[] = {
    0,         1,        2,    3,       8,         9,  31,        32,         64,
    255,       256,      4096, 1 << 24, INT32_MAX, -1, INT32_MIN, UINT32_MAX, int64_t{1} << 32,
    INT64_MAX, INT64_MIN};
constexpr const char* kJsonValues[] = {"null",
                                       "true",
                                       "\"\"",
                                       "\"x\"",
                                       "[]",
                                       "{}",
                                       "[[0]]",
                                       "0.5",
                                       "-1",
                                       "1e300",
                                       "1e-300",
                                       "1e999",
                                       "18446744073709551615"};

int Rounds() {
  const char* rounds = std::getenv("SHOAL_FUZZ_ROUNDS");
  return rounds != nullptr ? std::stoi(rounds) : 200;
}

// Checks what model_spec.h promises of a spec that loads.
class SpecChecker {
 public:
  explicit SpecChecker(const ModelSpec& spec) : spec_(spec) {}

  void Run() const {
    for (const float value : {spec_.norm_epsilon, spec_.embedding_scale, spec_.residual_scale,
                              spec_.logit_scale, spec_.rope.magnitude}) {
      EXPECT_TRUE(std::isfinite(value) && value > 0);
    }
    for (const float frequency : spec_.rope.frequencies)
      EXPECT_TRUE(frequency >= 0 && frequency < 2);
    Check(spec_.embedding, spec_.vocab, spec_.width);
    Check(spec_.output, spec_.vocab, spec_.width);
    for (const NgramTable& table : spec_.ngrams) {
      for (const TensorRef& part : table.parts) Check(part);
    }
    if (spec_.tower) {
      for (const auto& module : spec_.tower->modules) {
        for (const Parameter& parameter : module->layout().parameters) Check(parameter.tensor);
      }
      EXPECT_GT(spec_.tower->sizing.GridFor(640, 480).tokens(), 0);
      EXPECT_LT(TowerSizes::Of(*spec_.tower, 4096, 1).device_bytes(), uint64_t{1} << 50);
    }
    for (const LayerSpec& layer : spec_.layers) {
      for (const Module* module : layer.modules()) {
        for (const Parameter& parameter : module->layout().parameters) Check(parameter.tensor);
      }
      if (const auto* gqa = dynamic_cast<const Gqa*>(layer.mixer.get())) Check(gqa->spec());
      if (const auto* mla = dynamic_cast<const Mla*>(layer.mixer.get())) Check(mla->spec());
      if (layer.moe() != nullptr) Check(*layer.moe());
    }
  }

 private:
  void Check(const TensorRef& tensor) const {
    ASSERT_TRUE(tensor.rows > 0 && tensor.cols > 0);
    ASSERT_EQ(tensor.cols % InfoOf(tensor.type).block_values, 0);
    const TensorRef stored = tensor.transposed ? tensor.Untransposed() : tensor;
    const int64_t rows = int64_t{stored.rows} * stored.row_step;
    ASSERT_LE(stored.offset + rows * stored.stored_row_bytes(),
              fs::file_size(spec_.files.at(stored.file)));
    for (const auto& scales : {stored.scales, stored.factor}) {
      if (!scales) continue;
      ASSERT_LE(scales->offset + CeilDiv<int64_t>(scales->first_row + rows, scales->block_rows) *
                                     stored.RowBytesOf(scales),
                fs::file_size(spec_.files.at(scales->file)));
    }
  }
  void Check(const TensorRef& tensor, int rows, int cols) const {
    ASSERT_TRUE(tensor.rows == rows && tensor.cols == cols);
    Check(tensor);
  }
  void Check(const GqaSpec& gqa) const {
    EXPECT_TRUE(std::isfinite(gqa.scale) && gqa.heads % gqa.kv_heads == 0);
    EXPECT_LE(
        2 * (gqa.rope == 0 ? spec_.rope : spec_.other_ropes.at(gqa.rope - 1)).frequencies.size(),
        gqa.head_dim);
    Check(gqa.query.weight, (gqa.gated ? 2 : 1) * gqa.heads * gqa.head_dim, spec_.width);
    if (gqa.lender < 0 && !gqa.values_from_keys)
      Check(gqa.value.weight, gqa.kv_heads * gqa.head_dim, spec_.width);
  }
  void Check(const MlaSpec& mla) const {
    EXPECT_TRUE(std::isfinite(mla.scale));
    EXPECT_EQ(2 * spec_.rope.frequencies.size(), mla.rope_dim);
    Check(mla.key_up.at(mla.heads - 1), mla.latent_dim, mla.nope_dim);
    Check(mla.value_up.at(mla.heads - 1), mla.value_dim, mla.latent_dim);
  }
  void Check(const FfnTensors& ffn) const {
    Check(ffn.up, ffn.gate.rows, spec_.width);
    Check(ffn.down, spec_.width, ffn.gate.rows);
  }
  void Check(const MoeSpec& moe) const {
    const RoutingRule& rule = moe.routing;
    const int experts = static_cast<int>(moe.experts.size());
    EXPECT_TRUE(rule.top_k > 0 && rule.top_k <= experts / rule.groups * rule.groups_used);
    Check(moe.router, experts, spec_.width);
    Check(moe.experts.back());
  }

  const ModelSpec& spec_;
};

class FuzzTest : public ::testing::Test {
 protected:
  size_t Below(size_t limit) { return random_() % limit; }
  template <typename T, size_t N>
  T Pick(const T (&values)[N]) {
    return values[Below(N)];
  }

  void Judge(const absl::StatusOr<ModelSpec>& spec, const std::string& folder) {
    ++(spec.ok() ? loaded_ : refused_);
    if (spec.ok()) return SpecChecker(*spec).Run();
    EXPECT_THAT(spec, FailsWith(folder));
  }

  // Mutations that all fail, or all pass, would be testing little.
  void TearDown() override {
    EXPECT_GT(loaded_, refused_ / 50);
    EXPECT_GT(refused_, loaded_ / 50);
  }

  std::string MutateBytes(std::string bytes) {
    for (size_t edits = 1 + Below(3); edits > 0; --edits) {
      const size_t width = size_t{1} << Below(4);
      const int64_t value = Below(2) ? Pick(kEdgeValues) : static_cast<int64_t>(random_());
      bytes.replace(Below(bytes.size() - width), width, BytesOf(value), 0, width);
    }
    return bytes;
  }

  // Mostly keeps the text valid, so that what reads the values is reached.
  std::string MutateJson(std::string text) {
    const size_t start = text.find_first_of(":[", Below(text.size()));
    const size_t end = text.find_first_of(",]}", start);
    if (end == text.npos || Below(5) == 0)
      return MutateBytes(text).substr(0, Below(2) ? Below(text.size()) : text.npos);
    return text.replace(start + 1, end - start - 1,
                        Below(2) ? Pick(kJsonValues) : absl::StrCat(Pick(kEdgeValues)));
  }

  Metadata::Value AnyValue() {
    const Metadata::Value values[] = {Pick(kEdgeValues),
                                      Pick(kEdgeValues),
                                      static_cast<int64_t>(Below(20)),
                                      Below(2) == 0,
                                      "yarn",
                                      std::ldexp(1.0, static_cast<int>(Below(300)) - 150),
                                      std::nan(""),
                                      std::vector<int64_t>{Pick(kEdgeValues), Pick(kEdgeValues)}};
    return Pick(values);
  }

  std::string WriteGgufSeed(const std::string& architecture, int parts) {
    const std::string path = dir_.Path(architecture);
    EXPECT_OK(WriteSyntheticModel({.architecture = architecture,
                                   .type = DType::kQ2_K,
                                   .layers = 2,
                                   .parts = parts,
                                   .legacy_mla = architecture == "deepseek2-lite",
                                   .vocab = 260},
                                  path));
    return GgufPartPath(path, 0, parts);
  }

  const TempDir dir_;
  int loaded_ = 0;
  int refused_ = 0;

 private:
  std::mt19937_64 random_{1};
};

TEST_F(FuzzTest, GgufHeaders) {
  int parts = 1;
  for (const char* architecture : kSyntheticArchitectures) {
    parts = 3 - parts;
    const std::string path = WriteGgufSeed(architecture, parts);
    ASSERT_OK_AND_ASSIGN(const Checkpoint good, OpenCheckpoint(path));
    for (int part = 0; part < parts; ++part) {
      const auto first =
          std::find_if(good.tensors.begin(), good.tensors.end(),
                       [&](const auto& tensor) { return tensor.second.file == part; });
      const std::string header = Contents(good.files[part]).substr(0, first->second.offset);
      std::fstream file(good.files[part], std::ios::in | std::ios::out | std::ios::binary);
      for (int round = 0; round < Rounds() / parts && !HasFailure(); ++round) {
        file.seekp(0) << MutateBytes(header) << std::flush;
        Judge(OpenSpec(path), dir_.path());
      }
      file.seekp(0) << header;
    }
  }
}

TEST_F(FuzzTest, Folders) {
  for (const char* name :
       {"llama", "granitemoe", "qwen3moe-fused", "glm4moe", "deepseek-v2", "qwen35-vision",
        "gpt-oss-mxfp4", "qwen4exp", "gemma4", "deepseek-v4", "../encoded/deepseek-v32",
        "../encoded/kimi-k25", "../encoded/minimax-m2"}) {
    const TempDir dir;
    CopyGoldenFolder(name, dir);
    std::set<std::string> files;
    for (const auto& entry : fs::directory_iterator(dir.path()))
      files.insert(entry.path().filename());
    files.erase("logits.bin");
    for (const std::string& file : files) {
      const std::string good = Contents(dir.Path(file));
      uint64_t header_size = 0;
      good.copy(reinterpret_cast<char*>(&header_size), sizeof(header_size));
      for (int round = 0; round < Rounds() / files.size() && !HasFailure(); ++round) {
        if (file.ends_with(".json")) {
          dir.Write(file, MutateJson(good));
        } else {
          const std::string header = MutateJson(good.substr(8, header_size));
          const uint64_t size = Below(10) == 0 ? Pick(kEdgeValues) : header.size();
          dir.Write(file, BytesOf(size) + header + good.substr(8 + header_size));
        }
        Judge(OpenSpec(dir.path(), {.quantize_q8_0 = round % 2 == 0}), dir.path());
      }
      dir.Write(file, good);
    }
  }
}

// Byte mutations seldom hit a setting, let alone two.
TEST_F(FuzzTest, Settings) {
  std::vector<std::string> paths;
  for (const char* name :
       {"deci", "granitemoe", "glm4moe", "deepseek2", "deepseek2-lite", "qwen35moe", "gpt-oss"})
    paths.push_back(WriteGgufSeed(name, 1));
  for (const char* name : {"llama3", "qwen3", "qwen3moe", "glm4moe", "deepseek-v2", "deepseek-v3",
                           "qwen3next", "gpt-oss"})
    paths.push_back(GoldenFolder(name));
  for (const char* name : kConvertedModels)
    paths.insert(paths.end(), {GoldenFolder(name), ConvertedFile(name)});
  for (const std::string& path : paths) {
    ASSERT_OK_AND_ASSIGN(Checkpoint checkpoint, OpenCheckpoint(path));
    const Metadata::Entries good = checkpoint.metadata.entries();
    const std::set<std::string> nulls = checkpoint.metadata.nulls();
    for (int round = 0; round < Rounds() && !HasFailure(); ++round) {
      checkpoint.metadata = {};
      for (const std::string& key : nulls) checkpoint.metadata.AddNull(key);
      for (const auto& [key, value] : good) {
        if (Below(good.size()) > 1) {
          checkpoint.metadata.Add(key, value);
        } else if (Below(4) > 0) {
          checkpoint.metadata.Add(key, AnyValue());
        }
      }
      Judge(LoadSpec(checkpoint), path);
    }
  }
}

TEST_F(FuzzTest, Towers) {
  for (const char* name : kVisionModels) {
    const TempDir dir;
    fs::copy(VisionPath(name), dir.path());
    for (const std::string file :
         {"config.json", "preprocessor_config.json", "processor_config.json", "mmproj.gguf"}) {
      if (!fs::exists(dir.Path(file))) continue;
      const std::string good = Contents(dir.Path(file));
      const bool json = file.ends_with(".json");
      const std::string path = json ? dir.path() : dir.Path("model.gguf");
      constexpr size_t kHeaderBytes = 2000;
      for (int round = 0; round < Rounds() / 4 && !HasFailure(); ++round) {
        dir.Write(file,
                  json ? MutateJson(good)
                       : MutateBytes(good.substr(0, kHeaderBytes)) + good.substr(kHeaderBytes));
        const absl::StatusOr<Checkpoint> checkpoint = OpenCheckpoint(path);
        Judge(checkpoint.ok()
                  ? LoadSpecWithTower(*checkpoint, {}, {}, {VisionFilesBeside(path), true})
                  : checkpoint.status(),
              dir.path());
      }
      dir.Write(file, good);
    }
  }
}

TEST_F(FuzzTest, Pictures) {
  for (const auto& entry : fs::directory_iterator(VisionPath("formats"))) {
    const std::string good = Contents(entry.path());
    for (int round = 0; round < Rounds() && !HasFailure(); ++round) {
      const std::string file =
          MutateBytes(good).substr(0, Below(8) == 0 ? Below(good.size()) : good.npos);
      const absl::StatusOr<PixelSize> size = MeasurePicture(file);
      if (size.ok() && size->pixels() > 1 << 18) continue;  // Slow, and no different.
      const absl::StatusOr<std::string> pixels =
          DecodePicture(file, {9, 7}, ResizeFilter::kBicubic);
      ++(pixels.ok() ? loaded_ : refused_);
      EXPECT_TRUE(!pixels.ok() || (size.ok() && pixels->size() == size_t{9} * 7 * 3))
          << entry.path();
    }
  }
}

TEST_F(FuzzTest, Overrides) {
  for (const std::string& path :
       {WriteGgufSeed("deepseek2", 1), GoldenFolder("qwen3"), GoldenFolder("deepseek-v3")}) {
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(path));
    const Metadata::Entries& entries = checkpoint.metadata.entries();
    for (int round = 0; round < Rounds() && !HasFailure(); ++round) {
      SpecOptions options;
      for (size_t left = 1 + Below(2); left > 0; --left) {
        std::string key = std::next(entries.begin(), Below(entries.size()))->first;
        if (Below(5) == 0) key.resize(std::min(key.rfind('.'), Below(2 * key.size())));
        options.overrides[key] = Below(2) ? Pick(kJsonValues) : absl::StrCat(Pick(kEdgeValues));
        if (Below(8) == 0)
          options.overrides[key] = MutateJson(R"({"factor": 2, "a": [1, 2], "type": "yarn"})");
      }
      Judge(LoadSpec(checkpoint, options), path);
    }
  }
}

}  // namespace
}  // namespace shoal
