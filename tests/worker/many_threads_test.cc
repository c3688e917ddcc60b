// How a decode step of real shapes is shared among many threads, by counts.

#include <numeric>

#include "kernels/cpu/cpu_device.h"
#include "tests/support/model_shapes.h"
#include "tests/support/status_matchers.h"
#include "tests/support/whole_model.h"
#include "worker/forward/forward_pass.h"

namespace shoal {
namespace {

constexpr int kThreads = 64;

class Zeros final : public WeightSource {
  absl::Status Read(const TensorRef& /*tensor*/, uint64_t /*offset*/,
                    std::span<std::byte> out) override {
    std::ranges::fill(out, std::byte{0});
    return absl::OkStatus();
  }
};

class ManyThreads : public testing::Test {
 protected:
  void SetUp() override {
    const std::vector<cpu::KernelSet> sets = cpu::SupportedKernelSets();
    if (sets.empty()) GTEST_SKIP() << "the reference has one thread";
    ASSERT_OK_AND_ASSIGN(auto pool, cpu::ThreadPool::Start(kThreads));
    pool_ = pool.get();
    device_ = cpu::MakeCpuDevice(sets[0], std::move(pool));
    spec_.layers = {spec_.layers[0], spec_.layers[3]};
    spec_.vocab = spec_.embedding.rows = spec_.output.rows = 2048;
    spec_.norm_epsilon = 1;
    for (LayerSpec& layer : spec_.layers) {
      MoeSpec moe = *layer.moe();
      moe.experts.resize(moe.router.rows = 16);
      layer.ffn = std::make_shared<Moe>(moe);
    }
    ASSERT_OK(runner_.emplace(spec_, zeros_, *device_)
                  .Apply(WholeLayers(spec_, 0, 2), {64, 2, KvType::kF16, 8}, nullptr));
  }

  cpu::ThreadPool::Counts CountsOf(absl::FunctionRef<void()> run) {
    const cpu::ThreadPool::Counts before = pool_->counts();
    run();
    const cpu::ThreadPool::Counts& after = pool_->counts();
    return {after.barriers - before.barriers, after.work - before.work,
            after.serial_work - before.serial_work, after.longest_work - before.longest_work};
  }

  ModelSpec spec_ = Qwen35B();
  Zeros zeros_;
  cpu::ThreadPool* pool_ = nullptr;
  std::unique_ptr<Device> device_;
  std::optional<ModelRunner> runner_;
};

TEST_F(ManyThreads, ALayerHasFewBarriersAndLittleSerialWork) {
  NoShards shards;
  ForwardPass pass(*runner_, runner_->scratch().batches[0], shards);
  AddChunk(pass.step(), std::vector{1}, 0, 1).mutable_sampling();
  ASSERT_OK(pass.Begin({}, NoneCancelled));
  const cpu::ThreadPool::Counts counts = CountsOf([&] { EXPECT_OK(pass.Advance()); });
  ASSERT_TRUE(pass.finished());
  EXPECT_LE(counts.barriers, 2 * 8);
  EXPECT_LT(counts.serial_work / counts.work, 0.002);
  EXPECT_GT(counts.work / kThreads / counts.longest_work, 0.75);
}

TEST_F(ManyThreads, EightSmallExpertsGiveEachTheSameWork) {
  const BatchBuffers& buffers = runner_->scratch().batches[0];
  std::iota(buffers.routes.data, buffers.routes.data + 8, 0);
  const cpu::ThreadPool::Counts counts =
      CountsOf([&] { EXPECT_OK(runner_->RunExperts(0, ExpertBatchOf(*runner_, 0, 1, buffers))); });
  EXPECT_EQ(counts.barriers, 2);
  EXPECT_EQ((counts.longest_work - counts.serial_work) * kThreads,
            counts.work - counts.serial_work);
}

}  // namespace
}  // namespace shoal
