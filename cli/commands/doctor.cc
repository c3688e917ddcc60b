#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "cli/command.h"
#include "cli/process/devices.h"
#include "common/host.h"
#include "common/json_text.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "kernels/api/gpus.h"
#include "kernels/api/open_device.h"
#include "kernels/cpu/topology.h"
#include "kernels/self_test/self_test.h"
#include "kernels/self_test/speed_probe.h"
#include "worker/link/nccl/library.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

struct Checkup {
  std::string device;  // Empty for a card that CUDA does not show.
  std::string name;
  std::string pci_address;
  absl::Status problem;
  std::string note;  // Why it is left alone, if that is no problem.
  std::optional<DeviceInfo> info;
  const char* self_test = "not run";
  double bytes_per_second = 0;
};

absl::Status Examine(Checkup& checkup) {
  // Entering one node must not hide the next.
  cpu_set_t cpus;
  const bool known = sched_getaffinity(0, sizeof(cpus), &cpus) == 0;
  const absl::Cleanup leave = [&] {
    if (known) sched_setaffinity(0, sizeof(cpus), &cpus);
  };
  SHOAL_ASSIGN_OR_RETURN(const std::string name, EnterDevice(checkup.device));
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                         OpenDevice({.device = name, .threads = cpu::DefaultThreads()}));
  checkup.info = device->info();
  const absl::Status test = SelfTest::Pass(*device).status();
  checkup.self_test = test.ok() ? "passed" : "failed";
  SHOAL_RETURN_IF_ERROR(test);
  SHOAL_ASSIGN_OR_RETURN(const DeviceSpeed speed,
                         MeasureSpeed(*device, {.working_set_bytes = PlannableMemory() / 2}));
  checkup.bytes_per_second = speed.bytes_per_second;
  return absl::OkStatus();
}

// Every card that CUDA or the PCI bus shows.
std::vector<Checkup> FindCards() {
  std::vector<Checkup> cards;
  const absl::StatusOr<std::vector<Gpu>> gpus = ListGpus();
  for (const Gpu& gpu : gpus.value_or(std::vector<Gpu>())) {
    cards.push_back({absl::StrCat("cuda:", cards.size()), gpu.name, gpu.pci_address, gpu.usable});
  }
  for (const std::string& address : NvidiaCards()) {
    if (std::ranges::count(cards, address, &Checkup::pci_address) > 0) continue;
    Checkup& card = cards.emplace_back(Checkup{"", "NVIDIA card", address, gpus.status()});
    if (!gpus.ok()) continue;
    card.note = std::getenv("CUDA_VISIBLE_DEVICES") != nullptr
                    ? "hidden by CUDA_VISIBLE_DEVICES"
                    : "the driver does not show it to this process";
  }
  return cards;
}

std::string AsText(const Checkup& checkup) {
  std::string text =
      absl::StrFormat("%-7s %s", checkup.device.empty() ? "-" : checkup.device, checkup.name);
  if (!checkup.pci_address.empty()) absl::StrAppend(&text, " at ", checkup.pci_address);
  if (const std::optional<DeviceInfo>& info = checkup.info) {
    absl::StrAppend(
        &text, ", ",
        info->card ? info->kind : absl::StrCat(info->kernels, ", ", info->threads, " threads"),
        ", ", FormatSize(info->memory_bytes.value_or(PlannableMemory())), " free");
  }
  absl::StrAppend(&text, "\n        ");
  if (!checkup.problem.ok())
    return absl::StrCat(text, "PROBLEM: ", checkup.problem.message(), "\n");
  if (!checkup.note.empty()) return absl::StrCat(text, checkup.note, "\n");
  return text + absl::StrFormat("self-test passed; reads weights at %.1f GB/s\n",
                                checkup.bytes_per_second / 1e9);
}

Json AsJson(const Checkup& checkup) {
  Json json = {
      {"device", checkup.device}, {"name", checkup.name}, {"self_test", checkup.self_test}};
  if (!checkup.pci_address.empty())
    json[checkup.pci_address.starts_with('/') ? "file" : "pci_address"] = checkup.pci_address;
  if (const std::optional<DeviceInfo>& info = checkup.info) {
    json["kind"] = info->kind;
    json["kernels"] = info->kernels;
    json["threads"] = info->threads;
    json["memory_bytes"] = info->memory_bytes.value_or(PlannableMemory());
    if (!info->uuid.empty()) json["uuid"] = info->uuid;
  }
  if (checkup.bytes_per_second > 0) json["bytes_per_second"] = checkup.bytes_per_second;
  if (!checkup.note.empty()) json["note"] = checkup.note;
  if (!checkup.problem.ok()) json["error"] = std::string(checkup.problem.message());
  return json;
}

class DoctorCommand final : public Command {
 public:
  void Declare(Flags& flags) override { flags.Switch("--json", json_, "Print one JSON object"); }

  absl::Status Run() override {
    std::vector<Checkup> checkups = FindCards();
    const size_t cards = checkups.size();
    const absl::StatusOr<int> nccl = NcclVersion();
    for (const std::string& device : CpuDevices()) checkups.push_back({device, "CPU"});

    int problems = 0;
    int working_cards = 0;
    Json devices = Json::array();
    for (Checkup& checkup : checkups) {
      if (checkup.problem.ok() && !checkup.device.empty()) checkup.problem = Examine(checkup);
      problems += !checkup.problem.ok();
      working_cards += checkup.problem.ok() && checkup.info && checkup.info->card;
      devices.push_back(AsJson(checkup));
      if (!json_) std::cout << AsText(checkup) << std::flush;
    }
    const bool nccl_needed = working_cards > 1;
    problems += nccl_needed && !nccl.ok();

    if (json_) {
      Json json = {
          {"ok", problems == 0}, {"devices", devices}, {"nccl", {{"needed", nccl_needed}}}};
      json["nccl"][nccl.ok() ? "version" : "error"] =
          nccl.ok() ? NcclVersionText(*nccl) : std::string(nccl.status().message());
      std::cout << json_text::Dump(json) << "\n";
    } else if (cards == 0) {
      std::cout << "This host has no NVIDIA card.\n";
    } else if (nccl.ok()) {
      std::cout << "NCCL    " << NcclVersionText(*nccl) << "\n";
    } else {
      std::cout << "NCCL    " << (nccl_needed ? "PROBLEM: " : "needed only between GPUs: ")
                << nccl.status().message() << "\n";
    }
    std::cout << std::flush;
    if (problems == 0) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("found ", problems, problems == 1 ? " problem" : " problems"));
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeDoctorCommand() { return std::make_unique<DoctorCommand>(); }

}  // namespace shoal
