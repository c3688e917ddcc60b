// What operations ask of a card, at sizes that are too large to run in a test.

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <string>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/recurrence.h"
#include "kernels/cuda/rows.h"

namespace shoal::cuda {
namespace {

// Checks each launch against the card's limits, and runs none.
class DryQueue final : public Queue {
 public:
  using Queue::Queue;

  void Fail(std::string_view message) override { ADD_FAILURE() << message; }

  int launches = 0;
  std::string last_argument;

 private:
  void Submit(const void* /*kernel*/, const LaunchShape& shape,
              std::initializer_list<Argument> arguments) override {
    ++launches;
    EXPECT_LE(shape.grid.x, INT32_MAX);
    EXPECT_LE(shape.grid.y, 65535);
    EXPECT_LE(shape.grid.z, 65535);
    EXPECT_LE(shape.block.x, 1024);
    EXPECT_LE(shape.shared_bytes, card().max_shared_bytes);
    for (const Argument& argument : arguments)
      last_argument.assign(static_cast<const char*>(argument.data), argument.size);
  }
};

View Shaped(int rows, int heads, int cols) { return View::Dense(nullptr, rows, heads, cols); }

void Multiply(Queue& queue, DType type, int tokens, int heads, int rows, int cols) {
  const Product product = {{type, rows, cols, nullptr, heads}, {}, Shaped(tokens, heads, rows)};
  MatMul(queue, Shaped(tokens, heads, cols), {&product, 1}, {});
}

// DeepSeek-V3's sizes.
void LaunchLargestModel(Queue& queue, DType type, int rows) {
  const View residual = Shaped(rows, 1, 7168);
  Embed(queue, {type, 129280, 7168}, {}, 1, residual);
  RmsNorm(queue, residual, {}, 1, residual);
  Multiply(queue, type, rows, 1, 129280, 7168);
  Multiply(queue, type, rows, 1, 7168, 16384);
  Multiply(queue, type, rows, 128, 128, 512);
  Ffn(queue, residual, {type, type, type, 7168, 18432}, nullptr, residual, {});
  Experts(queue, {{type, type, type, 7168, 2048}, {nullptr, 256}, rows, 8}, {});
  Combine(queue, {}, {}, 8, 1, residual);
  Copy(queue, Shaped(rows, 128, 64), Shaped(rows, 128, 64));
  alignas(kDeviceAlignment) static std::byte never_read;
  for (const KvType kv_type : {KvType::kF16, KvType::kQ8_0}) {
    const KvCache cache = {{kv_type, 1, 576, 512, true}};
    const PagedBatch batch = {{nullptr, 1}, {}, 163840};
    StoreKv(queue, Shaped(rows, 1, 576), {}, batch, cache);
    PagedAttention(queue, Shaped(rows, 128, 576), batch, cache, {}, Shaped(rows, 128, 512),
                   {&never_read, size_t{1} << 30});
  }
}

// Qwen3.5's sizes, and gpt-oss's.
void LaunchOtherLayers(Queue& queue, int rows) {
  const RecurrentBatch recurrent = {{nullptr, static_cast<size_t>(rows)}};
  CausalConv(queue, Shaped(rows, 1, 12288), {nullptr, 4 * 12288}, 1, recurrent, {});
  for (const int key_dim : {128, kMostDeltaKeyDim})
    DeltaRule(queue, {{16, 64, key_dim, 128}}, recurrent);
  Gate(queue, Shaped(rows, 64, 128), GateActivation::kSilu, Shaped(rows, 64, 128));
  const PagedBatch paged = {{nullptr, 1}, {}, 131072};
  PagedAttention(queue, Shaped(rows, 32, 256), paged, {{KvType::kF16, 2, 256, 256}}, {}, {}, {});
  PagedAttention(queue, Shaped(rows, 64, 64), paged, {{KvType::kF16, 8, 64, 64}}, {.window = 128},
                 {}, {});
  constexpr DType kType = DType::kMXFP4;
  const FfnShape shape = {kType, kType, kType, 2880, 2880, FfnActivation::kClampedSilu, 1, 7, true};
  Experts(queue, {shape, {nullptr, 128}, rows, 4}, {});
}

TEST(CudaLaunches, StayWithinEveryCardsLimits) {
  for (const CardFacts& card :
       {CardFacts{75, 40, 64 << 10}, CardFacts{86, 82, 99 << 10}, CardFacts{90, 132, 227 << 10}}) {
    DryQueue queue(card);
    for (const DTypeInfo& info : kDTypes) {
      for (const int rows : {1, 8, 32, 33, 16384}) {
        SCOPED_TRACE(testing::Message()
                     << card.compute_capability << " " << info.name << " " << rows);
        LaunchLargestModel(queue, info.type, rows);
      }
      // The speed probe multiplies by as many rows as 512 MiB hold.
      SCOPED_TRACE(info.name);
      Multiply(queue, info.type, 1, 1, (512 << 20) / FileRowBytes(info.type, 2048), 2048);
    }
    for (const int rows : {1, 8, 33, 16384}) LaunchOtherLayers(queue, rows);
    EXPECT_GT(queue.launches, 0);
  }
}

struct Padded {
  int64_t wide;
  int8_t narrow;
};
struct LongArray {
  int8_t before;
  Padded array[40];
  Padded after[2];
};

void TakeLongArray(LongArray /*argument*/) {}

TEST(CudaLaunches, ClearPaddingAndNothingElse) {
  LongArray argument;
  std::memset(&argument, 1, sizeof(argument));
  DryQueue queue(CardFacts{});
  queue.Launch(TakeLongArray, {1, 1}, argument);
  const std::string narrow("\1\0\0\0\0\0\0\0", 8);
  std::string expected = narrow;
  for (int i = 0; i < 42; ++i) expected += std::string(8, 1) + narrow;
  EXPECT_EQ(queue.last_argument, expected);
}

}  // namespace
}  // namespace shoal::cuda
