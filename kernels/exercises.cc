#include "kernels/exercises.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "kernels/arithmetic.h"
#include "kernels/device_timeout.h"
#include "kernels/random_rows.h"

namespace shoal {
namespace {

// Devices take different paths for one token and for many. A GPU takes tiles from 33 on.
constexpr int kManyRows = 35;
constexpr int kWidth = 2 * kSpanInputs;
constexpr int kOutputs = 4 * kRowGroup;
constexpr int kExperts = 8;
constexpr int kTopK = 2;
constexpr int kPositions = kTilePositions + 5;
constexpr int kQueries = 2;
constexpr int kMostGroup = 4;
constexpr size_t kStagingBytes = 256 << 10;

class DeviceExercises final : public Exercises {
 public:
  explicit DeviceExercises(Device& device) : device_(device) {}

  absl::Status Prepare(const KernelScope& scope) {
    SHOAL_ASSIGN_OR_RETURN(staging_, device_.AllocateStaging(kStagingBytes));
    input_ = Random(kManyRows, 1, kWidth);
    AddRowKernels();
    AddRouting();
    AddSampling();
    for (const DType type : scope.types) AddProducts(type);
    const auto quantized = std::find_if(scope.types.begin(), scope.types.end(), IsQuantized);
    AddExperts(quantized == scope.types.end() ? DType::kQ8_0 : *quantized);
    for (const KernelScope::Attention& attention : scope.attention) AddAttention(attention);
    workspace_ = Reserve<std::byte>(workspace_bytes_);
    return fault_;
  }

  absl::StatusOr<std::vector<Result>> Run() override {
    // A kernel that does nothing must not pass on what it left last time.
    std::memset(staging_.data(), 0, staging_.size());
    for (const Exercise& exercise : exercises_) {
      device_.Upload({staging_.data(), exercise.out.size}, exercise.out.data);
    }
    for (const Exercise& exercise : exercises_) exercise.run();
    std::vector<Result> results;
    for (const Exercise& exercise : exercises_) {
      device_.Download(exercise.out, staging_.data());
      SHOAL_RETURN_IF_ERROR(device_.Wait(device_.Record(), kDeviceTimeout));
      results.push_back({exercise.name,
                         exercise.may_round,
                         {staging_.data(), staging_.data() + exercise.out.size}});
    }
    return results;
  }

 private:
  struct Exercise {
    std::string name;
    DeviceBytes out;
    std::function<void()> run;
    bool may_round = false;
  };

  static DeviceBytes Bytes(View dense) {
    return DeviceSpan<float>{dense.data, static_cast<size_t>(dense.rows * dense.row_stride)}
        .as<std::byte>();
  }

  // After a fault these queue nothing, and what they return is never used.
  template <typename T>
  DeviceSpan<T> Reserve(size_t count) {
    absl::StatusOr<Allocation> memory = device_.Allocate(count * sizeof(T));
    fault_.Update(memory.status());
    if (!fault_.ok()) return {};
    return memory_.emplace_back(*std::move(memory)).bytes().as<T>();
  }

  template <typename T>
  DeviceSpan<const T> Send(const std::vector<T>& values) {
    const DeviceBytes to = Reserve<std::byte>(values.size() * sizeof(T));
    for (size_t done = 0; done < to.size && fault_.ok(); done += staging_.size()) {
      const size_t bytes = std::min(staging_.size(), to.size - done);
      std::memcpy(staging_.data(), &std::as_bytes(std::span(values))[done], bytes);
      device_.Upload({staging_.data(), bytes}, to.data + done);
      fault_.Update(device_.Wait(device_.Record(), kDeviceTimeout));
    }
    return to.as<const T>();
  }

  DeviceSpan<const float> RandomVector(size_t count) { return Send(RandomFloats(count, ++seed_)); }
  View Random(int rows, int heads, int cols) {
    return View::Dense(const_cast<float*>(RandomVector(rows * heads * cols).data), rows, heads,
                       cols);
  }
  View Blank(int rows, int heads, int cols) {
    return View::Dense(Reserve<float>(rows * heads * cols).data, rows, heads, cols);
  }

  void Fill(const Matrix& matrix) {
    if (!fault_.ok()) return;
    const std::vector<std::byte> rows = RandomRows(matrix.type, matrix.rows, matrix.cols, ++seed_);
    fault_.Update(device_.LoadRows(matrix, 0, rows).status());
  }

  void NeedWorkspace(size_t bytes) { workspace_bytes_ = std::max(workspace_bytes_, bytes); }

  void AddRowKernels() {
    constexpr int kRows = 3;
    constexpr int kHeads = 4;
    const View x = input_.Rows(0, kRows);
    const DeviceSpan<const float> weight = RandomVector(kWidth);
    const View sum = Blank(kRows, 1, kWidth);
    const View normed = Blank(kRows, 1, kWidth);
    exercises_.push_back({"norm", Bytes(sum), [=, this] {
                            device_.RmsNorm(x, weight, 1e-6F, sum);
                            device_.AddScaled(x, 0.3F, sum);
                            device_.AddAndNorm(x, 0.7F, sum, weight, 1e-6F, normed);
                            device_.AddScaled(normed, 1, sum);
                          }});

    const DeviceSpan<const float> angles = RandomVector(kRows * kWidth / kHeads);
    const DeviceSpan<const int32_t> order = Send<int32_t>({2, 0, 1});
    const View turned = Blank(kRows, kHeads, kWidth / kHeads);
    const View front = turned.JoinHeads().Cols(0, kWidth / 2).SplitHeads(kHeads / 2);
    const View back = turned.JoinHeads().Cols(kWidth / 2, kWidth / 2).SplitHeads(kHeads / 2);
    const RotatedHeads queries{front, weight.first(front.cols), front};
    const RotatedHeads keys{back, {}, back};
    exercises_.push_back({"rotation", Bytes(turned), [=, this] {
                            device_.CopyRows(Bytes(x).data, order, Bytes(turned).data, {}, kRows,
                                             kWidth * sizeof(float));
                            device_.Rope(turned, angles, RopePairing::kAdjacent);
                            device_.NormAndRope(queries, keys, 1e-6F, angles, RopePairing::kHalves);
                          }});

    const DeviceSpan<uint64_t> checksum = Reserve<uint64_t>(1);
    exercises_.push_back({"checksum", checksum.as<std::byte>(),
                          [=, this] { device_.Checksum(Bytes(x), 1, checksum.data); }});

    std::vector<float> values(kRows * kStripes);
    values[kStripes + 1] = kNan;
    const View tainted = View::Dense(const_cast<float*>(Send(values).data), kRows, 1, kStripes);
    const DeviceSpan<int32_t> flags = Reserve<int32_t>(kRows);
    exercises_.push_back(
        {"NaN guard", flags.as<std::byte>(), [=, this] { device_.FlagNotFinite(tainted, flags); }});
  }

  void AddRouting() {
    constexpr int kRoutes = kManyRows * kTopK;
    const View logits = Blank(kManyRows, 1, kExperts);
    for (const RoutingRule::Score score :
         {RoutingRule::Score::kSoftmax, RoutingRule::Score::kSigmoid}) {
      const bool grouped = score == RoutingRule::Score::kSigmoid;
      const RoutingRule rule{kTopK, score, grouped ? 4 : 1, grouped ? 2 : 1};
      const DeviceSpan<int32_t> both = Reserve<int32_t>(2 * kRoutes);
      exercises_.push_back({"routing", both.as<std::byte>(), [=, this] {
                              device_.Copy(input_.Cols(0, kExperts), logits);
                              device_.Route(logits, {}, rule, both.first(kRoutes),
                                            both.subspan(kRoutes, kRoutes).as<float>());
                            }});
    }
  }

  void AddSampling() {
    constexpr int kRows = 2;
    const SamplingRule greedy{.scored = 1, .alternatives = 3};
    const SamplingRule drawn{.random = 0x9e3779b97f4a7c15,
                             .scored = 1,
                             .seen = 1,
                             .presence_penalty = 1,
                             .temperature = 0.8F,
                             .top_k = 40,
                             .top_p = 0.9F};
    const SamplingBatch batch{Blank(kRows, 1, kWidth), 2, Send<SamplingRule>({greedy, drawn}),
                              Send<TokenValue>({{7, 1}}), Reserve<SampledRow>(kRows)};
    NeedWorkspace(SamplingWorkspaceBytes(kWidth));
    exercises_.push_back({"sampling", batch.out.as<std::byte>(), [=, this] {
                            device_.Copy(input_.Rows(0, kRows), batch.logits);
                            device_.Sample(batch, workspace_);
                          }});
  }

  void AddProducts(DType type) {
    const char* name = InfoOf(type).name;
    const Matrix matrix{type, kOutputs, kWidth,
                        Reserve<std::byte>(PackedMatrixBytes(type, kOutputs, kWidth)).data};
    Fill(matrix);
    NeedWorkspace(MatMulWorkspaceBytes(kManyRows, 1, kWidth, device_.info().threads));
    for (const int rows : {1, kManyRows}) {
      const Product product{matrix, {}, Blank(rows, 1, kOutputs)};
      exercises_.push_back({absl::StrCat(name, rows == 1 ? " product for one token" : " product"),
                            Bytes(product.out),
                            [=, this] {
                              device_.MatMul(input_.Rows(0, rows), {&product, 1}, workspace_);
                            },
                            type == DType::kF16 || type == DType::kBF16});
    }
    const DeviceSpan<const int32_t> token = Send<int32_t>({kRowGroup + 3});
    const View row = Blank(1, 1, kWidth);
    exercises_.push_back({absl::StrCat(name, " embedding"), Bytes(row),
                          [=, this] { device_.Embed(matrix, token, 2, row); }});
  }

  // Both experts have the same weights, which keeps this small.
  void AddExperts(DType type) {
    constexpr int kRows = 2;
    const FfnShape shape{type, type, type, kSpanInputs, kSpanInputs};
    std::byte* slot = Reserve<std::byte>(shape.slot_bytes()).data;
    for (const size_t offset : {size_t{0}, shape.up_offset(), shape.down_offset()}) {
      if (fault_.ok()) Fill({type, shape.hidden, shape.width, slot + offset});
    }
    NeedWorkspace(FfnWorkspaceBytes(shape, kRows, kTopK, kTopK, device_.info().threads));
    const View x = input_.Rows(0, kRows).Cols(0, shape.width);
    const DeviceBytes quantized =
        Reserve<std::byte>(kRows * ActivationRowBytes(shape.input_format(), shape.width));
    const ExpertBatch batch{shape,
                            Send<const std::byte*>({slot, slot}),
                            kRows,
                            kTopK,
                            quantized,
                            Send<int32_t>({0, 1, 1, 0}),
                            Reserve<uint16_t>(kRows * kTopK * shape.width)};
    const DeviceSpan<const float> weights = RandomVector(kRows * kTopK);
    const View sum = Blank(kRows, 1, shape.width);
    exercises_.push_back({absl::StrCat(InfoOf(type).name, " experts"), Bytes(sum), [=, this] {
                            device_.Ffn(x, shape, slot, sum, workspace_);
                            device_.Quantize(x, shape.input_format(), quantized);
                            device_.Experts(batch, workspace_);
                            device_.Combine(batch.out, weights, kTopK, 1, sum);
                          }});
  }

  void AddAttention(const KernelScope::Attention& attention) {
    KvShape shape = attention.cache;
    shape.heads = 1;
    std::vector<int32_t> pages(kPositions / kPageTokens + 1);
    std::iota(pages.rbegin(), pages.rend(), 0);
    const KvCache cache{shape, Reserve<std::byte>(pages.size() * KvPageBytes(shape))};
    const DeviceSpan<const int32_t> table = Send(pages);
    // The rows overlap, so that a few numbers stand for all of them.
    constexpr int kStride = 16;
    const auto overlapping = [&](int cols) {
      return View{Random(1, 1, kPositions * kStride + cols).data, kPositions, 1, cols, kStride};
    };
    const View keys = overlapping(shape.key_dim);
    const View values = overlapping(shape.value_dim);
    const auto add = [&](absl::string_view what, int rows, int group, int positions) {
      const PagedBatch batch{Send<SequenceSpan>({{0, rows, positions - rows, 0}}), table,
                             positions};
      const View queries = Random(rows, group, shape.key_dim);
      const View out = Blank(rows, group, shape.value_dim);
      NeedWorkspace(AttentionWorkspaceBytes(shape, rows, group, positions, device_.info().threads));
      const PagedBatch stored{Send<SequenceSpan>({{0, positions, 0, 0}}), table, positions};
      exercises_.push_back({absl::StrCat(shape.values_in_keys ? "latent " : "", what, " on ",
                                         InfoOf(StorageType(shape.type)).name),
                            Bytes(out),
                            [=, this] {
                              device_.StoreKv(keys.Rows(0, positions), values.Rows(0, positions),
                                              stored, cache);
                              device_.Attend(queries, batch, cache, 0.1F, out, workspace_);
                            },
                            /*may_round=*/true});
    };
    add("attention", kQueries, std::min(attention.group, kMostGroup), kPositions);
    add("attention for a prompt", kManyRows, 1, kManyRows);
  }

  Device& device_;
  absl::Status fault_;
  uint64_t seed_ = 0;
  Allocation staging_;
  std::vector<Allocation> memory_;
  View input_;
  size_t workspace_bytes_ = 0;
  DeviceBytes workspace_;
  std::vector<Exercise> exercises_;
};

}  // namespace

KernelScope KernelScope::Everything() {
  KernelScope scope;
  for (const DTypeInfo& info : kDTypes) scope.types.push_back(info.type);
  for (const KvType type : {KvType::kF16, KvType::kQ8_0}) {
    scope.attention.push_back({{type, 1, 128, 128}, kMostGroup});
    scope.attention.push_back({{type, 1, 576, 512, /*values_in_keys=*/true}, kMostGroup});
  }
  return scope;
}

absl::StatusOr<std::unique_ptr<Exercises>> Exercises::Create(Device& device,
                                                             const KernelScope& scope) {
  auto exercises = std::make_unique<DeviceExercises>(device);
  SHOAL_RETURN_IF_ERROR(exercises->Prepare(scope));
  return exercises;
}

}  // namespace shoal
