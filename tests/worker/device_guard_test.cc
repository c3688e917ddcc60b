#include "worker/integrity/device_guard.h"

#include "kernels/api/open_device.h"
#include "tests/support/forwarding_device.h"
#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_spec.h"

namespace shoal {
namespace {

// Wrong in one bit, for Q6_K experts with one size of batch.
class WrongExperts final : public ForwardingDevice {
 public:
  WrongExperts(Device& inner, int least_rows, int most_rows)
      : ForwardingDevice(inner), least_rows_(least_rows), most_rows_(most_rows) {}

  void Experts(const ExpertBatch& batch, DeviceBytes workspace) override {
    ForwardingDevice::Experts(batch, workspace);
    if (batch.shape.down_type == DType::kQ6_K && batch.rows >= least_rows_ &&
        batch.rows <= most_rows_) {
      batch.out.data[batch.out.size - 1] ^= 1;
    }
  }

 private:
  int least_rows_;
  int most_rows_;
};

TEST(DeviceGuard, TestsTheModelsOwnExpertsInEverySizeOfBatch) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(
      const ModelSpec spec,
      MakeSpec(dir, {.type = DType::kQ4_K, .expert_type = DType::kQ6_K, .layers = 1}));
  ASSERT_OK_AND_ASSIGN(const auto cpu, OpenDevice({}));
  EXPECT_OK(DeviceGuard(*cpu).Admit(spec, KvType::kF16));
  for (const auto& [least, most] : {std::pair(1, 1), {2, 4}, {9, 512}}) {
    WrongExperts device(*cpu, least, most);
    EXPECT_THAT(DeviceGuard(device).Admit(spec, KvType::kF16), FailsWith("Q6_K expert")) << least;
    EXPECT_THAT(DeviceGuard(device).AdmitDrafter(spec, KvType::kF16), FailsWith("Q6_K expert"));
  }
}

}  // namespace
}  // namespace shoal
