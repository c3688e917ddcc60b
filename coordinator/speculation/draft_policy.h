#ifndef SHOAL_COORDINATOR_SPECULATION_DRAFT_POLICY_H_
#define SHOAL_COORDINATOR_SPECULATION_DRAFT_POLICY_H_

#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/speculation/draft_source.h"

namespace shoal {

struct SpeculationSettings {
  // The planner's, for a decode step of one row, of two, and so on. Drafts make no step wider than
  // these, so with none there is no speculation.
  std::vector<double> step_seconds;
  bool ngrams = true;
  bool drafter = false;  // The last stage has one.
  int fixed_length = 0;  // If not zero, each draft is this long where it can be, whatever it costs.
};

// Chooses the drafts that give the most tokens a second. The cost of a wider step begins as the
// planner's, which counts the further experts that it reads, and is corrected by measurement.
class DraftPolicy {
 public:
  explicit DraftPolicy(SpeculationSettings settings = {}) : settings_(std::move(settings)) {}

  const SpeculationSettings& settings() const { return settings_; }
  int most_rows() const { return settings_.step_seconds.size(); }

  // For a step that only decoded. `alone` is its seconds, if it waited behind none.
  void OnStepDone(int rows, bool had_drafts, std::optional<double> alone);
  void OnDrafted(int tokens, double seconds);

  // Steps of one width teach nothing, so after some with drafts, one goes without.
  bool wants_plain_step() const {
    return drafting_steps_ >= probe_interval_ && settings_.fixed_length == 0;
  }
  // How many more rows a step may have, if some requests only wait for them.
  int RowsThatOthersBear(int rows) const;
  // How much of each draft a step of `rows` rows should take, with up to `room` more in all.
  std::vector<int> Lengths(int rows, std::span<const Draft> drafts, int room) const;
  // How many tokens to ask of the drafter for each of the requests with these hit rates.
  int DrafterTokens(int rows, std::span<const double> hit_rates, int room) const;

 private:
  static constexpr int kShortestProbeInterval = 8;

  static int ClassOf(int rows);
  double Seconds(int rows) const;

  SpeculationSettings settings_;
  double log_slope_ = 0;                         // Corrects what all further rows cost,
  std::array<double, 12> log_corrections_ = {};  // and these each class of width.
  int probe_interval_ = kShortestProbeInterval;
  int drafting_steps_ = 0;
  int last_rows_ = 0;
  double last_seconds_ = 0;
  double drafter_token_seconds_ = 0;
  int steps_since_drafter_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_SPECULATION_DRAFT_POLICY_H_
