#include "coordinator/planner/described_rig.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/host.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "coordinator/planner/tuning.h"

namespace shoal {
namespace {

constexpr int kMostOfAKind = 1024;
// A smaller number with no unit was not meant as bytes.
constexpr double kLeastBareBytes = 1 << 20;

// Takes COUNTx off the front of `text`, if that is there.
absl::StatusOr<int> ConsumeCount(absl::string_view& text) {
  const size_t mark = text.find_first_not_of("0123456789 ");
  if (mark == 0 || mark == absl::string_view::npos || absl::ascii_tolower(text[mark]) != 'x')
    return 1;
  int count = 0;
  if (!absl::SimpleAtoi(text.substr(0, mark), &count) || count < 1 || count > kMostOfAKind) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the count in '%s' must be from 1 to %d", text, kMostOfAKind));
  }
  text = absl::StripAsciiWhitespace(text.substr(mark + 1));
  return count;
}

absl::StatusOr<uint64_t> ParseMemory(absl::string_view text, bool gpu) {
  double bare = 0;
  const bool no_unit = absl::SimpleAtod(text, &bare) && bare >= 0 && bare < kLeastBareBytes;
  // nvidia-smi and `free -m` print MiB. A card's number may lie between the two.
  const bool gibibytes = bare < (gpu ? 512 : 4096);
  if (no_unit && (!gpu || gibibytes || bare >= 8000)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' has no unit; write %s%s%s", text, text, gibibytes ? "G" : "M",
                        gpu ? " for so much memory, or name a known card, such as rtx3090" : ""));
  }
  absl::StatusOr<uint64_t> bytes = ParseSize(std::string(text));
  if (!no_unit && (bytes.ok() || !gpu)) return bytes;
  return absl::InvalidArgumentError(absl::StrFormat(
      "'%s' is not a known card or a size; give its free memory and bandwidth, like 24G@900, or "
      "one of %s",
      text, absl::StrJoin(KnownCardNames(), ", ")));
}

// Gathers the devices of which a sentence is true, so that each is said once.
class Notes {
 public:
  void Add(const char* kind, int index, std::string sentence) {
    auto note = std::ranges::find(notes_, sentence, &Note::sentence);
    if (note == notes_.end()) note = notes_.insert(note, {std::move(sentence), {}});
    note->devices.push_back(absl::StrCat(kind, index));
  }

  std::vector<std::string> Sentences() const {
    std::vector<std::string> sentences;
    sentences.reserve(notes_.size());
    for (const auto& [sentence, devices] : notes_) {
      sentences.push_back(absl::StrCat(
          devices.size() > 4 ? absl::StrCat(devices[0], " and ", devices.size() - 1, " more")
                             : absl::StrJoin(devices, ", "),
          ": ", sentence, "."));
    }
    return sentences;
  }

 private:
  struct Note {
    std::string sentence;
    std::vector<std::string> devices;
  };
  std::vector<Note> notes_;
};

}  // namespace

uint64_t PlannableOfRam(uint64_t installed_bytes) {
  return PlannableMemory(installed_bytes - std::min(installed_bytes / 8, tuning::kSystemBytes));
}

std::optional<double> PositiveNumber(absl::string_view text) {
  double number = 0;
  if (!absl::SimpleAtod(text, &number) || !(number >= 1e-3 && number <= 1e6)) return std::nullopt;
  return number;
}

absl::Status DescribedRig::AddGpus(absl::string_view text) { return Add(text, true, gpus_); }
absl::Status DescribedRig::AddHosts(absl::string_view text) { return Add(text, false, hosts_); }

absl::Status DescribedRig::Add(absl::string_view text, bool gpu, std::vector<Described>& devices) {
  SHOAL_ASSIGN_OR_RETURN(const int count, ConsumeCount(text));
  const std::vector<absl::string_view> parts = absl::StrSplit(text, absl::MaxSplits('@', 1));
  Described device{gpu ? FindCard(parts[0]) : nullptr};
  if (device.card != nullptr) {
    device.bytes = device.card->free_bytes();
  } else {
    SHOAL_ASSIGN_OR_RETURN(device.bytes, ParseMemory(parts[0], gpu));
  }
  if (parts.size() > 1) {
    const std::optional<double> rate =
        PositiveNumber(absl::StripSuffix(absl::AsciiStrToLower(parts[1]), "gb/s"));
    if (!rate) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "'%s' is not a bandwidth in GB/s; write a device like 24G@900", parts[1]));
    }
    device.bytes_per_second = *rate * 1e9;
  }
  devices.insert(devices.end(), count, device);
  return absl::OkStatus();
}

std::vector<RigDevice> DescribedRig::Devices(std::optional<int> gpus_per_host,
                                             std::optional<int> threads) const {
  std::vector<RigDevice> devices;
  const int per_host = gpus_per_host.value_or(gpus_.size());
  for (int i = 0; i < gpus_.size(); ++i) {
    RigDevice gpu{.name = absl::StrCat("gpu", i),
                  .device = absl::StrCat("cuda:", i % per_host),
                  .host = i / per_host,
                  .memory_bytes = gpus_[i].bytes,
                  .speed = {gpus_[i].bytes_per_second}};
    if (gpus_[i].card != nullptr) {
      TakeSpeedsOf(*gpus_[i].card, gpu);
    } else {
      AssumeNearestCard(gpu);
    }
    devices.push_back(std::move(gpu));
  }
  for (int i = 0; i < hosts_.size(); ++i) {
    devices.push_back({.name = absl::StrCat("cpu", i),
                       .device = "cpu",
                       .host = i,
                       .memory_bytes = PlannableOfRam(hosts_[i].bytes),
                       .threads = threads.value_or(tuning::kHostThreads),
                       .speed = {hosts_[i].bytes_per_second},
                       .memory_is_the_hosts = true,
                       .installed_bytes = hosts_[i].bytes});
  }
  return devices;
}

std::vector<std::string> DescribedRig::MemoryNotes() const {
  Notes notes;
  for (int i = 0; i < gpus_.size(); ++i) {
    const KnownCard* card = gpus_[i].card;
    if (card == nullptr) continue;
    notes.Add("gpu", i,
              absl::StrFormat(
                  "%s with %d GiB, %.0f GB/s and PCIe %d x%d; %s of that is left to "
                  "its driver%s",
                  card->name, card->gibibytes, card->gigabytes_per_second, card->pcie_generation,
                  card->pcie_lanes,
                  FormatSize((static_cast<uint64_t>(card->gibibytes) << 30) - card->free_bytes()),
                  card->ecc_takes_memory ? " and ECC" : ""));
  }
  for (int i = 0; i < hosts_.size(); ++i) {
    const uint64_t ram = hosts_[i].bytes;
    notes.Add("cpu", i,
              absl::StrFormat("%s of RAM; %s of that is left to its system and Shoal's processes",
                              FormatSize(ram), FormatSize(ram - PlannableOfRam(ram))));
  }
  return notes.Sentences();
}

std::vector<std::string> DescribedRig::SpeedNotes(std::optional<int> threads) const {
  Notes notes;
  const auto bandwidth = [](const tuning::DeviceKind& kind) {
    return absl::StrFormat("a bandwidth of %.0f GB/s is assumed; @GB/s sets it",
                           kind.bytes_per_second / 1e9);
  };
  for (int i = 0; i < gpus_.size(); ++i) {
    if (gpus_[i].card != nullptr) continue;
    if (gpus_[i].bytes_per_second == 0) notes.Add("gpu", i, bandwidth(tuning::kGpu));
    RigDevice gpu{.memory_bytes = gpus_[i].bytes, .speed = {gpus_[i].bytes_per_second}};
    notes.Add("gpu", i,
              absl::StrCat("the arithmetic and bus are assumed from the nearest known card, ",
                           AssumeNearestCard(gpu).name));
  }
  for (int i = 0; i < hosts_.size(); ++i) {
    if (hosts_[i].bytes_per_second == 0) notes.Add("cpu", i, bandwidth(tuning::kCpu));
    notes.Add("cpu", i,
              absl::StrCat("the arithmetic is assumed from the bandwidth",
                           threads ? ""
                                   : absl::StrCat(", and ", tuning::kHostThreads,
                                                  " threads without --threads")));
  }
  return notes.Sentences();
}

}  // namespace shoal
