#include "kernels/self_test/bus_check.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "kernels/api/device_timeout.h"
#include "kernels/api/host_bus.h"
#include "kernels/api/wrong_result.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/packing.h"
#include "kernels/self_test/checksum.h"
#include "kernels/self_test/random_rows.h"

namespace shoal {
namespace {

// Experts must arrive from pinned memory as the card itself would have packed them. The first two
// are neighbours at both ends, and so one copy. A later upload replaces the first.
absl::Status TestUpload(Device& device, const KernelScope::Ffn& ffn) {
  constexpr int kExperts = 4;
  constexpr int kSlots = 3;
  const FfnShape shape{ffn.gate, ffn.up, ffn.down, kSpanInputs,
                       std::max(2 * kRowGroup, InfoOf(ffn.down).block_values)};
  const size_t bytes = shape.slot_bytes();
  const size_t page = getpagesize();
  const size_t source_bytes = RoundUp(kExperts * bytes, page);
  const std::unique_ptr<std::byte, decltype(&std::free)> source(
      static_cast<std::byte*>(std::aligned_alloc(page, source_bytes)), std::free);
  if (source == nullptr) return absl::ResourceExhaustedError("no memory for the self-test");
  SHOAL_ASSIGN_OR_RETURN(const Allocation pin, device.bus()->Pin({source.get(), source_bytes}));
  const size_t sums_at = (kExperts + kSlots) * bytes;
  SHOAL_ASSIGN_OR_RETURN(const Allocation card,
                         device.Allocate(sums_at + kSlots * sizeof(uint64_t)));
  SHOAL_ASSIGN_OR_RETURN(const Allocation host, device.AllocateStaging(card.size()));
  for (size_t offset = 0; offset < kExperts * bytes;) {
    for (Matrix matrix :
         {Matrix{ffn.gate, shape.hidden, shape.width}, Matrix{ffn.up, shape.hidden, shape.width},
          Matrix{ffn.down, shape.width, shape.hidden}}) {
      const std::vector<std::byte> rows = RandomRows(matrix.type, matrix.rows, matrix.cols, offset);
      matrix.data = card.data() + offset;
      SHOAL_RETURN_IF_ERROR(device.LoadRows(matrix, 0, rows).status());
      for (size_t at = 0; at < rows.size();
           at += kRowGroup * FileRowBytes(matrix.type, matrix.cols)) {
        cpu::PackGroup(matrix.type, kRowGroup, matrix.cols, &rows[at], source.get() + offset + at);
      }
      offset += rows.size();
    }
  }
  const auto upload = [&](int expert, int slot) {
    return HostBus::ExpertUpload{source.get() + expert * bytes,
                                 card.data() + (kExperts + slot) * bytes,
                                 reinterpret_cast<uint64_t*>(card.data() + sums_at) + slot};
  };
  device.bus()->UploadExperts(shape, std::array{upload(0, 0), upload(1, 1), upload(3, 2)});
  device.bus()->QueueAfter(device.bus()->UploadExperts(shape, std::array{upload(2, 0)}));
  device.Download(card.bytes(), host.data());
  SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kDeviceTimeout));
  const auto holds = [&](int expert, int slot) {
    std::byte* known = host.data() + expert * bytes;
    const uint64_t checksum = ChecksumOf({known, bytes}, 0);
    return std::memcmp(known, host.data() + (kExperts + slot) * bytes, bytes) == 0 &&
           std::memcmp(host.data() + sums_at + slot * sizeof(checksum), &checksum,
                       sizeof(checksum)) == 0;
  };
  if (holds(2, 0) && holds(1, 1) && holds(3, 2)) return absl::OkStatus();
  return WrongResultError(absl::StrCat("self-test: its upload of a ", InfoOf(ffn.gate).name,
                                       " expert differs from the known answer"));
}

// Two rows, each with a route to the one expert that the card has, and one to another.
struct Call {
  static constexpr int kWidth = 32;
  static constexpr FfnShape kShape{DType::kF32, DType::kF32, DType::kF32, kWidth, kWidth};

  alignas(kDeviceAlignment) uint16_t outputs[4][kWidth];
  uint32_t input[2 * kWidth];
  uint32_t copied[2 * kWidth];  // By the card, while the call is open.
  int32_t routes[4];
  const std::byte* slots[3];
};

struct alignas(4096) Shared {
  MailboxHeader header;
  Call posted;
  Call own;
};

// Whether the call with this number came out right. `mapped` is `shared` as the card reaches it.
absl::StatusOr<bool> MakeCall(Device& device, Shared& shared, Shared& mapped, DeviceBytes card,
                              uint32_t number) {
  shared.own = {.routes = {1, 0, 2, 1}, .slots = {nullptr, card.data}};
  shared.posted = {};
  shared.header.layer = shared.header.rows = 0;
  std::iota(std::begin(shared.own.input), std::end(shared.own.input), number);
  device.Upload(std::as_bytes(std::span(&shared.own, 1)), card.data);
  Call* on_card = reinterpret_cast<Call*>(card.data);
  const ExpertBatch batch{Call::kShape,
                          {on_card->slots, 3},
                          2,
                          2,
                          {reinterpret_cast<std::byte*>(on_card->input), sizeof(Call::input)},
                          {on_card->routes, 4},
                          {on_card->outputs[0], 4 * Call::kWidth}};
  const Mailbox mailbox{&mapped.header,
                        mapped.posted.routes,
                        reinterpret_cast<std::byte*>(mapped.posted.input),
                        mapped.posted.outputs[0],
                        1,
                        static_cast<uint64_t>(absl::ToInt64Nanoseconds(kDeviceTimeout))};
  device.BeginRecurring();
  device.bus()->Post(mailbox, 7, batch);
  device.CopyRows(batch.input.data, {}, reinterpret_cast<std::byte*>(on_card->copied), {}, 1,
                  sizeof(Call::copied));
  device.bus()->Collect(mailbox, batch);
  device.EndRecurring();
  const Fence done = device.Record();
  const absl::Time deadline = absl::Now() + kDeviceTimeout;
  bool waited = true;
  do {
    waited = !device.Reached(done);
  } while (waited && std::atomic_ref(shared.header.posted).load() != number &&
           absl::Now() < deadline);
  const bool posted = shared.header.layer == 7 && shared.header.rows == 2 &&
                      std::ranges::equal(shared.posted.input, shared.own.input) &&
                      std::ranges::equal(shared.posted.routes, std::array{-2, 0, 2, -2});
  for (int route = 0; route < 4; ++route)
    std::ranges::fill(shared.posted.outputs[route], number + route);
  std::atomic_ref(shared.header.answered[0].call).store(number);
  device.Download(card, reinterpret_cast<std::byte*>(&shared.own));
  SHOAL_RETURN_IF_ERROR(device.Wait(device.Record(), kDeviceTimeout));
  const auto holds = [&](int route, uint32_t value) {
    return std::ranges::count(shared.own.outputs[route], value) == Call::kWidth;
  };
  return waited && posted && std::ranges::equal(shared.own.copied, shared.own.input) &&
         holds(0, 0) && holds(1, number + 1) && holds(2, number + 2) && holds(3, 0);
}

// The same calls are launched one by one, then as a new graph, and then as that graph again.
absl::Status TestMailbox(Device& device) {
  const auto shared = std::make_unique<Shared>();
  SHOAL_ASSIGN_OR_RETURN(const Allocation pin,
                         device.bus()->Pin(std::as_writable_bytes(std::span(shared.get(), 1))));
  SHOAL_ASSIGN_OR_RETURN(const Allocation card, device.Allocate(sizeof(Call)));
  for (uint32_t number = 1; number <= 3; ++number) {
    SHOAL_ASSIGN_OR_RETURN(
        const bool right,
        MakeCall(device, *shared, *reinterpret_cast<Shared*>(pin.data()), card.bytes(), number));
    if (!right) {
      return WrongResultError(absl::StrCat("self-test: its call through mapped memory",
                                           number > 1 ? " from a graph" : "",
                                           " differs from the known answer"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TestBus(Device& device, const KernelScope& scope) {
  if (device.bus() == nullptr) return absl::OkStatus();
  bool routed = false;
  for (const KernelScope::Ffn& ffn : scope.ffns) {
    routed = routed || ffn.routed;
    if (ffn.routed && FfnShape{ffn.gate, ffn.up, ffn.down}.quantized())
      SHOAL_RETURN_IF_ERROR(TestUpload(device, ffn));
  }
  return routed ? TestMailbox(device) : absl::OkStatus();
}

}  // namespace shoal
