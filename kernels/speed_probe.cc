#include "kernels/speed_probe.h"

#include <algorithm>
#include <chrono>

#include "absl/functional/function_ref.h"
#include "common/host.h"
#include "common/status_macros.h"
#include "kernels/open_device.h"

namespace shoal {
namespace {

constexpr absl::Duration kTimeout = absl::Minutes(1);
constexpr int kCols = 2048;
constexpr int kManyRows = 32;
constexpr size_t kLeastBytes = 1 << 20;
constexpr size_t kMostBytes = 256 << 20;
// Stays in a core's cache, and is still long beside the cost of sharing it out.
constexpr size_t kCachedBytesPerThread = 512 << 10;

// Every format reads these bytes as small, ordinary numbers.
absl::StatusOr<Allocation> Filled(Device& device, size_t bytes) {
  SHOAL_ASSIGN_OR_RETURN(Allocation memory, device.Allocate(bytes));
  std::vector<std::byte> pattern(std::min(bytes, kLeastBytes));
  for (uint32_t i = 0; i < pattern.size(); ++i) {
    pattern[i] = static_cast<std::byte>(0x30 | (i * 0x9E3779B1U >> 24 & 0x0b));
  }
  for (size_t at = 0; at < bytes; at += pattern.size()) {
    device.Upload(std::span(pattern).first(std::min(pattern.size(), bytes - at)),
                  memory.data() + at);
  }
  SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kTimeout));
  return memory;
}

// Calls a second: the median of a few bursts, so that one interruption does not count.
absl::StatusOr<double> RateOf(Device& device, absl::FunctionRef<void()> call, size_t bursts = 7) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kBurst(700);
  constexpr std::chrono::milliseconds kEnough(200);
  std::vector<double> rates;
  for (const auto begin = Clock::now(); rates.size() < bursts && Clock::now() - begin < kEnough;) {
    const auto start = Clock::now();
    int calls = 0;
    for (; calls == 0 || Clock::now() - start < kBurst; ++calls) {
      call();
      SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kTimeout));
    }
    rates.push_back(calls / std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(rates.begin(), rates.end());
  return rates[rates.size() / 2];
}

// Multiply-adds a second, on as large a matrix as `weights` holds.
absl::StatusOr<double> ProductRate(Device& device, DType type, DeviceBytes weights, int rows,
                                   size_t bursts = 7) {
  const int outputs = weights.size / PackedMatrixBytes(type, kRowGroup, kCols) * kRowGroup;
  SHOAL_ASSIGN_OR_RETURN(const Allocation x, Filled(device, sizeof(float) * rows * kCols));
  SHOAL_ASSIGN_OR_RETURN(const Allocation out, Filled(device, sizeof(float) * rows * outputs));
  SHOAL_ASSIGN_OR_RETURN(const Allocation workspace, device.Allocate(MatMulWorkspaceBytes(
                                                         rows, 1, kCols, device.info().threads)));
  const View input = View::Dense(x.bytes().as<float>().data, rows, 1, kCols);
  const Product product{{type, outputs, kCols, weights.data},
                        {},
                        View::Dense(out.bytes().as<float>().data, rows, 1, outputs)};
  SHOAL_ASSIGN_OR_RETURN(const double calls,
                         RateOf(
                             device,
                             [&] {
                               device.MatMul(input, {&product, 1}, workspace.bytes());
                             },
                             bursts));
  return calls * rows * outputs * kCols;
}

// Every prediction leans on this, and threads take a while to settle on their own cores.
absl::StatusOr<double> Bandwidth(Device& device, DeviceBytes weights) {
  constexpr DType kLeastArithmetic = DType::kBF16;
  SHOAL_ASSIGN_OR_RETURN(const double rate,
                         ProductRate(device, kLeastArithmetic, weights, 1, /*bursts=*/31));
  return rate * InfoOf(kLeastArithmetic).block_bytes;
}

absl::StatusOr<double> AttentionRate(Device& device) {
  constexpr KvShape kShape{KvType::kF16, 4, 128, 128};
  constexpr int kHeads = 32;
  constexpr int kPositions = 512;
  const int rows = std::min(4 * device.info().threads, kPositions / 4);
  // Every position lies in page 0.
  struct {
    SequenceSpan sequence;
    int32_t pages[kPositions / kPageTokens];
  } paging = {{0, rows, kPositions - rows, 0}, {}};
  const size_t floats = size_t{1} * rows * kHeads * kShape.key_dim;
  SHOAL_ASSIGN_OR_RETURN(const Allocation table, device.Allocate(sizeof(paging)));
  device.Upload(std::as_bytes(std::span(&paging, 1)), table.data());
  SHOAL_ASSIGN_OR_RETURN(const Allocation page, Filled(device, KvPageBytes(kShape)));
  SHOAL_ASSIGN_OR_RETURN(const Allocation heads, Filled(device, 2 * floats * sizeof(float)));
  SHOAL_ASSIGN_OR_RETURN(const Allocation workspace,
                         device.Allocate(AttentionWorkspaceBytes(kShape, rows, kHeads, kPositions,
                                                                 device.info().threads)));
  const View both = View::Dense(heads.bytes().as<float>().data, 2 * rows, kHeads, kShape.key_dim);
  const PagedBatch batch{
      table.bytes().as<const SequenceSpan>().first(1),
      table.bytes().subspan(sizeof(SequenceSpan), sizeof(paging.pages)).as<const int32_t>(),
      kPositions};
  SHOAL_ASSIGN_OR_RETURN(const double calls, RateOf(device, [&] {
                           device.Attend(both.Rows(0, rows), batch, {kShape, page.bytes()}, 1,
                                         both.Rows(rows, rows), workspace.bytes());
                         }));
  return calls * 2 * floats * (kPositions - rows / 2.0);
}

}  // namespace

absl::StatusOr<DeviceSpeed> MeasureSpeed(Device& device, const SpeedProbe& probe) {
  SHOAL_ASSIGN_OR_RETURN(
      const Allocation weights,
      Filled(device, std::clamp<uint64_t>(probe.working_set_bytes, kLeastBytes, kMostBytes)));
  DeviceSpeed speed;
  SHOAL_ASSIGN_OR_RETURN(speed.bytes_per_second, Bandwidth(device, weights.bytes()));
  if (const DeviceInfo& info = device.info(); info.kind == "cpu") {
    speed.host_bytes_per_second = speed.bytes_per_second;
    if (const int cpus = UsableCpus(); cpus > info.threads) {
      SHOAL_ASSIGN_OR_RETURN(const auto host,
                             OpenDevice({.threads = cpus, .kernels = info.kernels}));
      SHOAL_ASSIGN_OR_RETURN(const double together, Bandwidth(*host, weights.bytes()));
      speed.host_bytes_per_second = std::max(together, speed.bytes_per_second);
    }
  }

  const DeviceBytes cached = weights.bytes().first(
      std::min(weights.size(), kCachedBytesPerThread * device.info().threads));
  for (const DType type : probe.types) {
    DeviceSpeed::Arithmetic& arithmetic = speed.products[type];
    SHOAL_ASSIGN_OR_RETURN(arithmetic.one_row, ProductRate(device, type, cached, 1));
    SHOAL_ASSIGN_OR_RETURN(arithmetic.many_rows, ProductRate(device, type, cached, kManyRows));
  }
  SHOAL_ASSIGN_OR_RETURN(speed.attention, AttentionRate(device));
  return speed;
}

}  // namespace shoal
