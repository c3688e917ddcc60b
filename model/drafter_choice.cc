#include "model/drafter_choice.h"

#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "model/memory/footprint.h"

namespace shoal {
namespace {

// Models of one family pad the same vocabulary to different sizes.
constexpr int kMostPadding = 1024;

absl::Status CheckFits(const ModelSpec& spec, const ModelSpec& drafter) {
  const auto refuse = [&](absl::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat(drafter.path, " cannot draft for ", spec.name, ": ", why));
  };
  if (std::abs(drafter.vocab - spec.vocab) > (drafter.prediction_input ? 0 : kMostPadding)) {
    return refuse(absl::StrFormat("it has %d tokens, and not %d", drafter.vocab, spec.vocab));
  }
  if (drafter.prediction_input &&
      (drafter.architecture != spec.architecture || drafter.width != spec.width ||
       (drafter.streams > 1 && drafter.streams != spec.streams))) {
    return refuse("it is the prediction layer of another model");
  }
  // It keeps its state under the numbers of the model's own pages and slots.
  const StatePools own = StatePoolsOf(drafter, {});
  const StatePools shared = StatePoolsOf(spec, {});
  if (own.slots > 0 && shared.slots == 0)
    return refuse(
        "it has recurrent layers, and the model has none; choose one of the model's family");
  if (own.window > 0 && own.window != shared.window) {
    return refuse(
        absl::StrFormat("it has a sliding window of %d tokens, and the model has no such window; "
                        "choose one of the model's family",
                        own.window));
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelSpec> LoadGiven(const Checkpoint& given, const SpecOptions& options,
                                    WeightSource* weights, Speculate speculate) {
  if (speculate == Speculate::kMtp) return LoadPredictionLayer(given, options);
  // --quantize is no error here if there is nothing to quantize.
  absl::StatusOr<ModelSpec> whole =
      LoadSpec(given, {.quantize_q8_0 = options.quantize_q8_0, .weights = weights});
  if (!whole.ok()) whole = LoadSpec(given, {.weights = weights});
  if (whole.ok()) return whole;
  absl::StatusOr<ModelSpec> layer = LoadPredictionLayer(given, options);
  return layer.ok() ? layer : whole;
}

absl::StatusOr<ModelSpec> LoadOwn(const Checkpoint& checkpoint, const SpecOptions& options,
                                  const ModelSpec& spec) {
  absl::StatusOr<ModelSpec> own = LoadPredictionLayer(checkpoint, options);
  if (!absl::IsNotFound(own.status()) || checkpoint.format != Checkpoint::Format::kGguf) return own;
  std::set<std::filesystem::path> beside;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(
           std::filesystem::path(checkpoint.path).parent_path(), error);
       entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (absl::StartsWith(path.filename().string(), "mtp-") && path.extension() == ".gguf")
      beside.insert(path);
  }
  for (const std::filesystem::path& path : beside) {
    const absl::StatusOr<Checkpoint> file = OpenCheckpoint(path);
    absl::StatusOr<ModelSpec> layer =
        file.ok() ? LoadPredictionLayer(*file, options) : file.status();
    if (layer.ok() && layer->name == spec.name && CheckFits(spec, *layer).ok()) return layer;
  }
  return own;
}

}  // namespace

absl::Status ChooseDrafter(const Checkpoint& checkpoint, const SpecOptions& options,
                           Speculate speculate, const Checkpoint* given,
                           WeightSource* given_weights, ModelSpec& spec) {
  if (speculate == Speculate::kOff || speculate == Speculate::kNgram) {
    return given == nullptr ? absl::OkStatus()
                            : absl::InvalidArgumentError("--draft needs --speculate auto or mtp");
  }
  absl::StatusOr<ModelSpec> drafter = given != nullptr
                                          ? LoadGiven(*given, options, given_weights, speculate)
                                          : LoadOwn(checkpoint, options, spec);
  if (!drafter.ok() && given == nullptr && speculate == Speculate::kAuto) {
    if (!absl::IsNotFound(drafter.status()))
      spec.unused_drafter = std::string(drafter.status().message());
    return absl::OkStatus();
  }
  SHOAL_RETURN_IF_ERROR(
      WithContext(drafter.status(), given != nullptr ? "--draft" : "--speculate mtp"));
  SHOAL_RETURN_IF_ERROR(CheckFits(spec, *drafter));
  spec.drafter = std::make_shared<const ModelSpec>(*std::move(drafter));
  return absl::OkStatus();
}

}  // namespace shoal
