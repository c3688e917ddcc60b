#include "coordinator/speculation/draft_policy.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "model/memory/footprint.h"

namespace shoal {
namespace {

// Drafts must promise this much, since a step that has them cannot be run ahead of.
constexpr double kLeastGain = 1.1;
constexpr double kMostSlowdown = 1.5;  // Of one request, by another's drafts.
constexpr double kLearningRate = 0.05;
constexpr double kSlopeRate = 8;  // What it learns holds for every width, so it learns faster.
constexpr double kLargestLogSlope = 5;
constexpr double kLargestLogError = 0.5;  // A step that was held up teaches no more than this.
constexpr int kLongestProbeInterval = 256;
// A width that was found slow is tried again in the end.
constexpr double kCorrectionKept = 0.999;
constexpr int kStepsToForgetDrafter = 512;  // And so is a drafter.
constexpr double kLargestDrafterRise = 4;

}  // namespace

// Each of 1 to 4, and then two for each doubling.
int DraftPolicy::ClassOf(int rows) {
  if (rows <= 4) return rows - 1;
  const int bits = std::bit_width<unsigned>(rows - 1);
  return std::min(11, 2 * bits - 2 + ((rows - 1) >> (bits - 2) & 1));
}

double DraftPolicy::Seconds(int rows) const {
  const double one = settings_.step_seconds[0];
  return (one + (settings_.step_seconds[rows - 1] - one) * std::exp(log_slope_)) *
         std::exp(log_corrections_[ClassOf(rows)]);
}

// Only a step and the one before are compared, so a deeper context or a busier host skews nothing.
void DraftPolicy::OnStepDone(int rows, bool had_drafts, std::optional<double> alone) {
  const bool probed =
      std::exchange(drafting_steps_, had_drafts ? drafting_steps_ + 1 : 0) >= probe_interval_;
  steps_since_drafter_ = (steps_since_drafter_ + 1) % kStepsToForgetDrafter;
  if (steps_since_drafter_ == 0) drafter_token_seconds_ = 0;
  const double seconds = alone.value_or(0);
  if (probed && !had_drafts) probe_interval_ = std::min(kLongestProbeInterval, 2 * probe_interval_);
  if (rows > most_rows() || seconds <= 0) return;
  log_slope_ *= kCorrectionKept;
  for (double& correction : log_corrections_) correction *= kCorrectionKept;
  if (last_rows_ > 0) {
    const double error = std::log(seconds / last_seconds_ * Seconds(last_rows_) / Seconds(rows));
    if (probed && !had_drafts && std::abs(error) > kLargestLogError / 2)
      probe_interval_ = kShortestProbeInterval;
    const double change = kLearningRate * std::clamp(error, -kLargestLogError, kLargestLogError);
    log_slope_ =
        std::clamp(log_slope_ + kSlopeRate * change * std::tanh(std::log(1.0 * rows / last_rows_)),
                   -kLargestLogSlope, kLargestLogSlope);
    log_corrections_[ClassOf(rows)] += change;
    log_corrections_[ClassOf(last_rows_)] -= change;
  }
  last_rows_ = rows;
  last_seconds_ = seconds;
}

// As a share of the step, the drafter's time is in the planner's units too.
void DraftPolicy::OnDrafted(int tokens, double seconds) {
  if (last_rows_ == 0) return;
  const double each = seconds / tokens * Seconds(last_rows_) / last_seconds_;
  double& known = drafter_token_seconds_;
  known +=
      known == 0 ? each : kLearningRate * (std::min(each, kLargestDrafterRise * known) - known);
  steps_since_drafter_ = 0;
}

int DraftPolicy::RowsThatOthersBear(int rows) const {
  if (settings_.fixed_length > 0) return most_rows();
  int wider = rows;
  while (wider < most_rows() && Seconds(wider + 1) <= kMostSlowdown * Seconds(rows)) ++wider;
  return wider - rows;
}

std::vector<int> DraftPolicy::Lengths(int rows, std::span<const Draft> drafts, int room) const {
  std::vector<int> lengths(drafts.size());
  room = std::min(room, most_rows() - rows);
  if (room <= 0) return lengths;
  std::vector<std::pair<double, int>> tokens;  // A chance, and whose it is.
  for (int i = 0; i < drafts.size(); ++i) {
    for (const double chance : drafts[i].chances) tokens.emplace_back(chance, i);
  }
  std::ranges::sort(tokens, std::greater());
  int taken = 0;
  double expected = rows;
  double best = kLeastGain * rows / Seconds(rows);
  for (int count = 1; count <= room && count <= tokens.size(); ++count) {
    expected += tokens[count - 1].first;
    const double rate = expected / Seconds(rows + count);
    if (rate <= best && settings_.fixed_length == 0) continue;
    best = rate;
    taken = count;
  }
  for (const auto& [chance, whose] : std::span(tokens).first(taken)) ++lengths[whose];
  return lengths;
}

int DraftPolicy::DrafterTokens(int rows, std::span<const double> hit_rates, int room) const {
  const int requests = hit_rates.size();
  if (!settings_.drafter || requests == 0 || rows >= most_rows()) return 0;
  if (settings_.fixed_length > 0) return std::min(settings_.fixed_length, kMostDrafterTokens);
  const int most = std::min(kMostDrafterTokens, std::min(room, most_rows() - rows) / requests);
  int tokens = 0;
  double expected = rows;
  double best = kLeastGain * rows / Seconds(rows);
  for (int count = 1; count <= most; ++count) {
    for (const double rate : hit_rates) expected += std::pow(rate, count);
    const double rate =
        expected / (Seconds(rows + count * requests) + count * drafter_token_seconds_);
    if (rate <= best) continue;
    best = rate;
    tokens = count;
  }
  return tokens;
}

}  // namespace shoal
