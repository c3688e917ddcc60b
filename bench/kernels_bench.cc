// Times the CPU device's operations at the shapes of Qwen3-30B-A3B and DeepSeek-V3. Names are
// operation/type/kernel set/arguments; choose with --benchmark_filter. Weights and KV come from
// memory, not from cache. "bytes" counts what is read of them and "macs" multiply-adds, per second.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/open_device.h"
#include "kernels/random_rows.h"
#include "kernels/workspace.h"

namespace shoal {
namespace {

constexpr size_t kBeyondCaches = size_t{256} << 20;
constexpr int kWidth = 2048;

// A device, and the memory of one benchmark. Argument 0 is the thread count.
class Bench {
 public:
  Bench(benchmark::State& state, const std::string& kernels)
      : state_(state), device_(OpenDevice({.threads = argument(0), .kernels = kernels}).value()) {}

  Device& device() { return *device_; }
  int argument(int index) const { return static_cast<int>(state_.range(index)); }

  template <typename T = std::byte>
  DeviceSpan<T> Zeros(size_t count) {
    const DeviceBytes bytes =
        memory_.emplace_back(device_->Allocate(count * sizeof(T)).value()).bytes();
    std::fill_n(bytes.data, bytes.size, std::byte{});
    return bytes.as<T>();
  }

  View Random(int rows, int heads, int cols) {
    const std::vector<float> values = RandomFloats(static_cast<size_t>(rows) * heads * cols, 1);
    float* data = Zeros<float>(values.size()).data;
    std::copy(values.begin(), values.end(), data);
    return View::Dense(data, rows, heads, cols);
  }

  void Load(const Matrix& matrix) {
    const absl::Status status =
        device_->LoadRows(matrix, 0, RandomRows(matrix.type, matrix.rows, matrix.cols, 2)).status();
    if (!status.ok()) state_.SkipWithError(status.ToString().c_str());
  }

  template <typename Function>
  void Time(double bytes, double macs, Function function) {
    for (size_t i = 0; state_.KeepRunning(); ++i) function(i);
    const auto rate = benchmark::Counter::kIsIterationInvariantRate;
    if (bytes > 0) state_.counters["bytes"] = {bytes, rate};
    if (macs > 0) state_.counters["macs"] = {macs, rate};
  }

 private:
  benchmark::State& state_;
  std::unique_ptr<Device> device_;
  std::vector<Allocation> memory_;
};

void RepeatStart(DeviceBytes memory, size_t bytes) {
  for (size_t at = bytes; at + bytes <= memory.size; at += bytes)
    std::memcpy(memory.data + at, memory.data, bytes);
}

void MatMul(Bench& bench, DType type) {
  constexpr int kRows = 4096;
  const int tokens = bench.argument(1);
  const size_t bytes = PackedMatrixBytes(type, kRows, kWidth);
  const size_t copies = kBeyondCaches / bytes;
  const DeviceBytes weights = bench.Zeros(copies * bytes);
  bench.Load({type, kRows, kWidth, weights.data});
  RepeatStart(weights, bytes);
  const View x = bench.Random(tokens, 1, kWidth);
  const View out = bench.Random(tokens, 1, kRows);
  const DeviceBytes workspace =
      bench.Zeros(MatMulWorkspaceBytes(tokens, 1, kWidth, bench.argument(0)));
  bench.Time(bytes, 1.0 * tokens * kRows * kWidth, [&](size_t i) {
    const Product product = {{type, kRows, kWidth, weights.data + i % copies * bytes}, {}, out};
    bench.device().MatMul(x, {&product, 1}, workspace);
  });
}

void Experts(Bench& bench, DType type) {
  constexpr int kExperts = 128;
  constexpr int kTopK = 8;
  const int tokens = bench.argument(1);
  const FfnShape shape = {type, type, type, kWidth, 768};
  const DeviceBytes weights = bench.Zeros(kExperts * shape.slot_bytes());
  bench.Load({type, shape.hidden, kWidth, weights.data});
  bench.Load({type, shape.hidden, kWidth, weights.data + shape.up_offset()});
  bench.Load({type, kWidth, shape.hidden, weights.data + shape.down_offset()});
  RepeatStart(weights, shape.slot_bytes());
  std::vector<const std::byte*> slots(kExperts);
  for (int i = 0; i < kExperts; ++i) slots[i] = weights.data + i * shape.slot_bytes();

  const DeviceSpan<int32_t> routes = bench.Zeros<int32_t>(tokens * kTopK);
  bench.device().Route(bench.Random(tokens, 1, kExperts), {}, {.top_k = kTopK}, routes,
                       bench.Zeros<float>(routes.size));
  std::vector<bool> used(kExperts);
  for (size_t i = 0; i < routes.size; ++i) used[routes.data[i]] = true;
  const DeviceBytes input = bench.Zeros(tokens * ActivationRowBytes(shape.input_format(), kWidth));
  bench.device().Quantize(bench.Random(tokens, 1, kWidth), shape.input_format(), input);
  const ExpertBatch batch = {shape,
                             {slots.data(), slots.size()},
                             tokens,
                             kTopK,
                             input,
                             routes,
                             bench.Zeros<uint16_t>(routes.size * kWidth)};
  const DeviceBytes workspace =
      bench.Zeros(FfnWorkspaceBytes(shape, tokens, kExperts, kTopK, bench.argument(0)));
  std::mt19937 random(3);
  std::shuffle(slots.begin(), slots.end(), random);
  bench.Time(1.0 * std::count(used.begin(), used.end(), true) * shape.slot_bytes(),
             3.0 * routes.size * kWidth * shape.hidden, [&](size_t /*i*/) {
               std::rotate(slots.begin(), slots.begin() + 1, slots.end());
               bench.device().Experts(batch, workspace);
             });
}

void Attend(Bench& bench, const KvShape& shape, int heads) {
  const int tokens = bench.argument(1);
  const int context = bench.argument(2);
  std::vector<int32_t> pages(CeilDiv(context, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  const size_t bytes = pages.size() * KvPageBytes(shape);
  const size_t copies = kBeyondCaches / bytes;
  const DeviceBytes memory = bench.Zeros(copies * bytes);
  SequenceSpan sequence = {0, context, 0, 0};
  const PagedBatch batch = {{&sequence, 1}, {pages.data(), pages.size()}, context};
  bench.device().StoreKv(bench.Random(context, shape.heads, shape.key_dim),
                         bench.Random(context, shape.heads, shape.value_dim), batch,
                         {shape, memory});
  RepeatStart(memory, bytes);

  sequence = {0, tokens, context - tokens, 0};
  const View queries = bench.Random(tokens, heads, shape.key_dim);
  const View out = bench.Random(tokens, heads, shape.value_dim);
  const DeviceBytes workspace =
      bench.Zeros(AttentionWorkspaceBytes(shape, tokens, heads, context, bench.argument(0)));
  bench.Time(
      bytes, (context - (tokens - 1) / 2.0) * tokens * heads * (shape.key_dim + shape.value_dim),
      [&](size_t i) {
        bench.device().Attend(queries, batch, {shape, memory.subspan(i % copies * bytes, bytes)},
                              0.05F, out, workspace);
      });
}

// Everything in an MoE layer but its products and attention.
void RowOps(Bench& bench) {
  const int tokens = bench.argument(1);
  const View x = bench.Random(tokens, 1, kWidth);
  const View normed = bench.Random(tokens, 1, kWidth);
  const View queries = bench.Random(tokens, 36, 128);
  const View rotated = bench.Random(tokens, 36, 128);
  const View logits = bench.Random(tokens, 1, 128);
  const View scores = bench.Random(tokens, 1, 128);
  const DeviceSpan<const float> numbers = {x.data, static_cast<size_t>(tokens) * kWidth};
  const DeviceBytes quantized =
      bench.Zeros(tokens * ActivationRowBytes(ActivationFormat::kInt8By256, kWidth));
  const auto routes = bench.Zeros<int32_t>(tokens * 8);
  const auto weights = bench.Zeros<float>(routes.size);
  const auto outputs = bench.Zeros<uint16_t>(routes.size * kWidth);
  Device& device = bench.device();
  bench.Time(0, 0, [&](size_t /*i*/) {
    for (int norm = 0; norm < 2; ++norm) device.RmsNorm(x, numbers, 1e-6F, normed);
    device.RmsNorm(queries, numbers, 1e-6F, rotated);
    device.Rope(rotated, numbers, RopePairing::kHalves);
    device.AddScaled(x, 1, normed);
    device.Copy(logits, scores);
    device.Route(scores, {}, {.top_k = 8}, routes, weights);
    device.Quantize(normed, ActivationFormat::kInt8By256, quantized);
    device.Combine(outputs, weights, 8, 1, normed);
  });
}

void LoadRows(Bench& bench, DType type) {
  const std::vector<std::byte> rows = RandomRows(type, 768, kWidth, 4);
  const DeviceBytes memory = bench.Zeros(kBeyondCaches);
  bench.Time(rows.size(), 0, [&](size_t i) {
    std::byte* data = memory.data + i % (memory.size / rows.size()) * rows.size();
    benchmark::DoNotOptimize(bench.device().LoadRows({type, 768, kWidth, data}, 0, rows));
  });
}

void Register(const std::string& kernels) {
  const auto add = [&](const std::string& name, std::vector<std::vector<int64_t>> arguments,
                       auto run, auto... rest) {
    std::vector<std::string> names = {"threads", "tokens", "context"};
    arguments.insert(arguments.begin(), {1, 2});
    names.resize(arguments.size());
    benchmark::RegisterBenchmark(absl::StrCat(name, "/", kernels).c_str(),
                                 [=](benchmark::State& state) {
                                   Bench bench(state, kernels);
                                   run(bench, rest...);
                                 })
        ->ArgNames(names)
        ->ArgsProduct(arguments)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  for (const DTypeInfo& info : kDTypes) {
    add(absl::StrCat("MatMul/", info.name), {{1, 4, 512}}, MatMul, info.type);
  }
  for (DType type : {DType::kQ4_K, DType::kQ8_0, DType::kBF16}) {
    add(absl::StrCat("Experts/", InfoOf(type).name), {{1, 16, 512}}, Experts, type);
    add(absl::StrCat("LoadRows/", InfoOf(type).name), {}, LoadRows, type);
  }
  for (KvType type : {KvType::kF16, KvType::kQ8_0}) {
    const char* name = InfoOf(StorageType(type)).name;
    add(absl::StrCat("Attend/", name), {{1, 512}, {512, 8192}}, Attend, KvShape{type, 4, 128, 128},
        32);
    add(absl::StrCat("AttendLatent/", name), {{1, 32}, {2048}}, Attend,
        KvShape{type, 1, 576, 512, true}, 128);
  }
  add("RowOps", {{1, 512}}, RowOps);
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  for (const std::string& kernels : shoal::CpuKernelSets()) {
    if (kernels != "reference") shoal::Register(kernels);
  }
  benchmark::RunSpecifiedBenchmarks();
}
