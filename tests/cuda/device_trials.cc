#include "tests/cuda/device_trials.h"

#include <algorithm>
#include <random>

namespace shoal {

testing::AssertionResult CopiesKeepTheirOrder(Device& device, size_t bytes) {
  constexpr int kRounds = 5;
  const Allocation in = device.AllocateStaging(kRounds * bytes).value();
  const Allocation out = device.AllocateStaging(kRounds * bytes).value();
  const Allocation memory = device.Allocate(bytes).value();
  std::generate_n(in.bytes().as<uint32_t>().data, in.size() / 4, std::minstd_rand(bytes));
  std::fill_n(in.data() + in.size() / 4 * 4, in.size() % 4, std::byte{7});
  for (int round = 0; round < kRounds; ++round) {
    device.Upload({in.data() + round * bytes, bytes}, memory.data());
    device.Download(memory.bytes(), out.data() + round * bytes);
    device.Record();
  }
  if (const absl::Status status = Finish(device); !status.ok())
    return testing::AssertionFailure() << status;
  return testing::AssertionResult(std::equal(in.data(), in.data() + in.size(), out.data()));
}

void Recur(Device& device, DeviceBytes words, uint64_t first_word, int launches, uint64_t* sum) {
  device.BeginRecurring();
  for (int i = 0; i < launches; ++i) device.Checksum(words, first_word, sum);
  device.EndRecurring();
}

}  // namespace shoal
