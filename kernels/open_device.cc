#include "kernels/open_device.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/reference_device.h"

namespace shoal {
namespace {

constexpr int kMaxThreads = 1024;

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const DeviceOptions& options) {
  if (options.device == "cuda" || absl::StartsWith(options.device, "cuda:")) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot open ", options.device, ": Shoal was built without CUDA; use the device cpu"));
  }
  if (options.device != "cpu") {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown device '", options.device, "': use cpu or cuda:N"));
  }
  if (options.threads < 1 || options.threads > kMaxThreads) {
    return absl::InvalidArgumentError(absl::StrCat("the thread count must be from 1 to ",
                                                   kMaxThreads, ", not ", options.threads));
  }
  for (const cpu::KernelSet& set : cpu::SupportedKernelSets()) {
    if (options.kernels.empty() || options.kernels == set.name)
      return cpu::MakeCpuDevice(set, options.threads);
  }
  if (options.kernels.empty() || options.kernels == "reference") return MakeReferenceDevice();
  return absl::InvalidArgumentError(absl::StrCat("this CPU has no kernel set '", options.kernels,
                                                 "': it runs ",
                                                 absl::StrJoin(CpuKernelSets(), ", ")));
}

std::vector<std::string> CpuKernelSets() {
  std::vector<std::string> names;
  for (const cpu::KernelSet& set : cpu::SupportedKernelSets()) names.emplace_back(set.name);
  names.emplace_back("reference");
  return names;
}

}  // namespace shoal
