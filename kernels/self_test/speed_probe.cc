#include "kernels/self_test/speed_probe.h"

#include <algorithm>
#include <chrono>

#include "absl/functional/function_ref.h"
#include "common/host.h"
#include "common/status_macros.h"
#include "kernels/api/host_bus.h"
#include "kernels/api/open_device.h"
#include "kernels/cpu/cache_flush.h"
#include "kernels/cpu/topology.h"

namespace shoal {
namespace {

constexpr absl::Duration kTimeout = absl::Minutes(1);
constexpr int kCols = 2048;
constexpr int kManyRows = 32;
constexpr size_t kLeastBytes = 1 << 20;
constexpr size_t kMostBytes = 32 << 20;
constexpr int kWorkingSetDivisor = 8;
// A larger working set does not stay in a CPU's caches.
constexpr size_t kMostCachedBytes = 32 << 20;
// Stays in a core's cache, and is still long beside the cost of sharing it out.
constexpr size_t kCachedBytesPerThread = 512 << 10;
constexpr size_t kMostCardBytes = 512 << 20;

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kEnough(200);

// How much work keeps a device busy for far longer than it takes to start.
struct Sizes {
  size_t weights;
  size_t one_row_weights;
  size_t many_rows_weights;
  int many_rows;
  int attention_rows;
};

Sizes SizesFor(const DeviceInfo& info, const SpeedProbe& probe) {
  const uint64_t allowed = probe.working_set_bytes / kWorkingSetDivisor;
  if (!info.card) {
    const size_t weights = std::clamp<uint64_t>(allowed, kLeastBytes, kMostBytes);
    const size_t cached = std::min(weights, kCachedBytesPerThread * info.threads);
    return {weights, cached, cached, kManyRows, 4 * info.threads};
  }
  // A card's cache grows with its width. A product that fits there is over too soon to time.
  const size_t least = PackedMatrixBytes(DType::kF32, kRowGroup, kCols);
  const size_t weights = std::max(least, std::min({allowed, 16 * info.cache_bytes, kMostCardBytes,
                                                   info.memory_bytes.value_or(0) / 4}));
  const int width = static_cast<int>(info.cache_bytes >> 14);
  return {weights, weights, std::max(least, weights / 8), std::clamp(width, kManyRows, 256), width};
}

// Every format reads these bytes as small, ordinary numbers.
absl::StatusOr<Allocation> Filled(Device& device, size_t bytes) {
  SHOAL_ASSIGN_OR_RETURN(Allocation memory, device.Allocate(bytes));
  SHOAL_ASSIGN_OR_RETURN(const Allocation staging,
                         device.AllocateStaging(std::min(bytes, kLeastBytes)));
  const std::span pattern(staging.data(), staging.size());
  for (uint32_t i = 0; i < pattern.size(); ++i) {
    pattern[i] = static_cast<std::byte>(0x30 | (i * 0x9E3779B1U >> 24 & 0x0b));
  }
  for (size_t at = 0; at < bytes; at += pattern.size()) {
    device.Upload(pattern.first(std::min(pattern.size(), bytes - at)), memory.data() + at);
  }
  SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kTimeout));
  return memory;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Calls a second: the median of a few bursts, so that one interruption does not count.
absl::StatusOr<double> RateOf(Device& device, absl::FunctionRef<void()> call, size_t bursts = 7) {
  constexpr std::chrono::microseconds kBurst(700);
  std::vector<double> rates;
  int calls = 1;
  for (const auto begin = Clock::now();
       rates.empty() || (rates.size() < bursts && Clock::now() - begin < kEnough);) {
    const auto start = Clock::now();
    // One wait for them all: a card idles while it is waited for.
    for (int i = 0; i < calls; ++i) call();
    SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kTimeout));
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    if (elapsed < kBurst) {
      calls *= 2;
    } else {
      rates.push_back(calls / elapsed.count());
    }
  }
  return Median(std::move(rates));
}

// A product with as large a matrix as `weights` holds.
class TrialProduct {
 public:
  static absl::StatusOr<TrialProduct> Create(Device& device, DType type, DeviceBytes weights,
                                             int rows) {
    TrialProduct trial(device, rows);
    const int outputs = weights.size / PackedMatrixBytes(type, kRowGroup, kCols) * kRowGroup;
    trial.matrix_ = {type, outputs, kCols, weights.data};
    SHOAL_ASSIGN_OR_RETURN(trial.x_, Filled(device, sizeof(float) * rows * kCols));
    SHOAL_ASSIGN_OR_RETURN(trial.out_, Filled(device, sizeof(float) * rows * outputs));
    SHOAL_ASSIGN_OR_RETURN(trial.workspace_, device.Allocate(MatMulWorkspaceBytes(
                                                 rows, 1, kCols, device.info().threads)));
    return trial;
  }

  double multiply_adds() const { return 1.0 * rows_ * matrix_.rows * kCols; }

  void operator()() const {
    const Product product{
        matrix_, {}, View::Dense(out_.bytes().as<float>().data, rows_, 1, matrix_.rows)};
    device_->MatMul(View::Dense(x_.bytes().as<float>().data, rows_, 1, kCols), {&product, 1},
                    workspace_.bytes());
  }

 private:
  TrialProduct(Device& device, int rows) : device_(&device), rows_(rows) {}

  Device* device_;
  int rows_;
  Matrix matrix_;
  Allocation x_;
  Allocation out_;
  Allocation workspace_;
};

// Multiply-adds a second.
absl::StatusOr<double> ProductRate(Device& device, DType type, DeviceBytes weights, int rows) {
  SHOAL_ASSIGN_OR_RETURN(const auto product, TrialProduct::Create(device, type, weights, rows));
  SHOAL_ASSIGN_OR_RETURN(const double calls, RateOf(device, product));
  return calls * product.multiply_adds();
}

// Calls a second on a CPU, each with `weights` in no cache. So a few MiB stand for any number.
absl::StatusOr<double> ColdRateOf(Device& device, const TrialProduct& product, DeviceBytes weights,
                                  size_t calls) {
  // Threads fall asleep during a flush, and other weights wake them.
  constexpr std::chrono::microseconds kWakeUp(300);
  SHOAL_ASSIGN_OR_RETURN(const Allocation others, Filled(device, kCachedBytesPerThread));
  SHOAL_ASSIGN_OR_RETURN(const auto wake,
                         TrialProduct::Create(device, DType::kBF16, others.bytes(), 1));
  std::vector<double> rates;
  for (const auto begin = Clock::now();
       rates.empty() || (rates.size() < calls && Clock::now() - begin < kEnough);) {
    cpu::FlushFromCaches({weights.data, weights.size});
    for (const auto awake = Clock::now() + kWakeUp; Clock::now() < awake;) wake();
    const auto start = Clock::now();
    product();
    SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kTimeout));
    rates.push_back(1 / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return Median(std::move(rates));
}

// Every prediction leans on this, and threads take a while to settle on their own cores.
absl::StatusOr<double> Bandwidth(Device& device, DeviceBytes weights, const SpeedProbe& probe) {
  constexpr DType kLeastArithmetic = DType::kBF16;
  constexpr size_t kBursts = 31;
  const bool cold = !device.info().card && probe.working_set_bytes > kMostCachedBytes;
  SHOAL_ASSIGN_OR_RETURN(const auto product,
                         TrialProduct::Create(device, kLeastArithmetic, weights, 1));
  SHOAL_ASSIGN_OR_RETURN(const double calls, cold ? ColdRateOf(device, product, weights, kBursts)
                                                  : RateOf(device, product, kBursts));
  return calls * product.multiply_adds() * InfoOf(kLeastArithmetic).block_bytes;
}

// As an expert crosses, with its repacking.
absl::StatusOr<double> BusRate(Device& device, size_t bytes) {
  constexpr DType kType = DType::kQ8_0;
  const int hidden =
      std::max<int>(1, bytes / FfnShape{kType, kType, kType, kCols, 32}.slot_bytes()) * 32;
  const FfnShape shape{kType, kType, kType, kCols, hidden};
  SHOAL_ASSIGN_OR_RETURN(const Allocation from, device.AllocateStaging(shape.slot_bytes()));
  SHOAL_ASSIGN_OR_RETURN(const Allocation slot, device.Allocate(shape.slot_bytes()));
  const HostBus::ExpertUpload upload{from.data(), slot.data()};
  HostBus& bus = *device.bus();
  SHOAL_ASSIGN_OR_RETURN(const double calls, RateOf(device, [&] {
                           bus.QueueAfter(bus.UploadExperts(shape, {&upload, 1}));
                         }));
  return calls * shape.slot_bytes();
}

absl::StatusOr<double> AttentionRate(Device& device, int wanted_rows) {
  constexpr KvShape kShape{KvType::kF16, 4, 128, 128};
  constexpr int kHeads = 32;
  constexpr int kPositions = 512;
  const int rows = std::clamp(wanted_rows, 1, kPositions / 4);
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
                           device.PagedAttention(both.Rows(0, rows), batch, {kShape, page.bytes()},
                                                 {}, both.Rows(rows, rows), workspace.bytes());
                         }));
  return calls * 2 * floats * (kPositions - rows / 2.0);
}

}  // namespace

absl::StatusOr<DeviceSpeed> MeasureSpeed(Device& device, const SpeedProbe& probe) {
  const Sizes sizes = SizesFor(device.info(), probe);
  SHOAL_ASSIGN_OR_RETURN(Allocation weights, Filled(device, sizes.weights));
  DeviceSpeed speed;
  SHOAL_ASSIGN_OR_RETURN(speed.bytes_per_second, Bandwidth(device, weights.bytes(), probe));
  if (const DeviceInfo& info = device.info(); info.kind == "cpu") {
    speed.host_bytes_per_second = speed.bytes_per_second;
    if (const int cpus = cpu::DefaultThreads(); cpus > info.threads) {
      SHOAL_ASSIGN_OR_RETURN(const auto host,
                             OpenDevice({.threads = cpus, .kernels = info.kernels}));
      SHOAL_ASSIGN_OR_RETURN(const double together, Bandwidth(*host, weights.bytes(), probe));
      speed.host_bytes_per_second = std::max(together, speed.bytes_per_second);
    }
  }

  if (device.bus() != nullptr) {
    SHOAL_ASSIGN_OR_RETURN(speed.bus_bytes_per_second,
                           BusRate(device, std::min(sizes.weights, kMostBytes)));
  }

  for (const DType type : probe.types) {
    DeviceSpeed::Arithmetic& arithmetic = speed.products[type];
    SHOAL_ASSIGN_OR_RETURN(
        arithmetic.one_row,
        ProductRate(device, type, weights.bytes().first(sizes.one_row_weights), 1));
    SHOAL_ASSIGN_OR_RETURN(
        arithmetic.many_rows,
        ProductRate(device, type, weights.bytes().first(sizes.many_rows_weights), sizes.many_rows));
  }
  weights = {};
  SHOAL_ASSIGN_OR_RETURN(speed.attention, AttentionRate(device, sizes.attention_rows));
  return speed;
}

}  // namespace shoal
