#include "coordinator/planner/search.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "coordinator/planner/host_cache.h"
#include "coordinator/planner/seeder.h"

namespace shoal::planner {
namespace {

constexpr int64_t kClimbingEffort = 12'000'000;
constexpr int kMostClimbs = 8;
constexpr int kMostDevicesInAStage = 32;

using Role = Dealer::Role;

// Each device takes the other's role.
void Exchange(Layout& layout, int a, int b) {
  const auto other = [&](int device) { return device == a ? b : device == b ? a : device; };
  std::swap(layout.serves[a], layout.serves[b]);
  for (int& owner : layout.serves) owner = other(owner);
  for (Stage& stage : layout.stages) stage.device = other(stage.device);
}

// Judges layouts, and changes them for as long as that helps.
class Climber {
 public:
  Climber(Dealer& dealer, double enough)
      : dealer_(dealer), problem_(dealer.problem()), enough_(enough) {}

  bool satisfied() const { return best_.score.fits() && best_.score.cost <= enough_; }
  const Found& best() const { return best_; }

  // Nothing, if this layout has been judged before.
  std::optional<Score> Judge(const Layout& layout) {
    uint64_t hash = MixBits(MixBits(static_cast<int>(layout.style) + 1) + layout.relief);
    for (const Stage& stage : layout.stages)
      hash = MixBits(MixBits(hash + stage.device) + stage.end);
    for (const int owner : layout.serves) hash = MixBits(hash + owner + 3);
    if (!seen_.insert(hash).second) return std::nullopt;
    const Score score = dealer_.Judge(layout);
    if (score.Beats(best_.score)) best_ = {layout, score};
    return score;
  }

  void Climb(Found from, int64_t effort) {
    here_ = std::move(from);
    limit_ = dealer_.effort() + effort;
    do {
      improved_ = false;
      if (!problem_.request.split) ChangeStyle();
      ShiftLayers(/*far=*/false);
      if (!problem_.request.split) ChangeShards();
      if (improved_) continue;
      Try([](Layout& layout) { std::reverse(layout.stages.begin(), layout.stages.end()); });
      if (!problem_.request.split) MergeStages();
      ShiftLayers(/*far=*/true);
      ExchangeDevices();
      if (!problem_.request.split) SplitStages();
    } while (improved_ && !done());
  }

 private:
  bool done() const { return satisfied() || dealer_.effort() > limit_; }
  int stages() const { return here_.layout.stages.size(); }
  bool Owns(int device) const {
    return std::any_of(here_.layout.stages.begin(), here_.layout.stages.end(),
                       [&](const Stage& stage) { return stage.device == device; });
  }
  bool has_experts() const { return dealer_.ExpertBytes(0, problem_.layers()) > 0; }

  // `change` need only keep each stage's length right: the stages are then laid end to end.
  bool Try(absl::FunctionRef<void(Layout&)> change) {
    if (done()) return false;
    trial_ = here_.layout;
    change(trial_);
    int next = 0;
    for (Stage& stage : trial_.stages) {
      if (stage.layers() < 1) return false;
      stage = {stage.device, next, next + stage.layers()};
      next = stage.end;
    }
    for (int device = 0; device < problem_.devices(); ++device) {
      if (trial_.serves[device] == Layout::kEveryStage && problem_.is_gpu(device)) {
        trial_.serves[device] = trial_.stages[0].device;
      }
    }
    const std::optional<Score> score = Judge(trial_);
    if (!score || !score->Beats(here_.score)) return false;
    here_ = {trial_, *score};
    return improved_ = true;
  }

  void ChangeStyle() {
    if (!has_experts()) return;
    using Style = Layout::Style;
    for (const Style style :
         {Style::kHottestFirst, Style::kLayerByLayer, Style::kOwnerFirst, Style::kBySpeed}) {
      Try([&](Layout& layout) { layout.style = style; });
    }
    if (MayCopyHostExperts(problem_)) Try([](Layout& layout) { layout.style = Style::kHostFirst; });
    // With counts, equal devices must get equal loads.
    if (problem_.skewed) return;
    for (const int change : {1, -1, 3, -3}) {
      Try([&](Layout& layout) { layout.relief += change; });
    }
  }

  void ShiftLayers(bool far) {
    for (int from = 0; from < stages(); ++from) {
      for (int to = 0; to < stages(); ++to) {
        if (from == to || (std::abs(from - to) > 1) != far) continue;
        const auto shift = [&](int count) {
          return Try([&](Layout& layout) {
            layout.stages[from].end -= count;
            layout.stages[to].end += count;
          });
        };
        int count = 1;
        while (shift(count)) count *= 2;
        if (far || count > 1) continue;
        shift(2) || shift(here_.layout.stages[from].layers() - 1);
      }
    }
  }

  void ChangeShards() {
    for (int device = problem_.devices() - 1; device >= 0 && has_experts() && !done(); --device) {
      if (Owns(device)) continue;
      const auto serve = [&](int owner) {
        Try([&](Layout& layout) { layout.serves[device] = owner; });
      };
      serve(Layout::kNoStage);
      if (!problem_.is_gpu(device)) serve(Layout::kEveryStage);
      // In a long pipeline, each device is offered to a different few of the stages.
      for (int offer = 0; offer < std::min(stages(), 4); ++offer) {
        serve(here_.layout.stages[(device + offer) % stages()].device);
      }
    }
  }

  void ExchangeDevices() {
    for (int a = 0; a < problem_.devices() && !done(); ++a) {
      for (int b = a + 1; b < problem_.devices() && !done(); ++b) {
        Try([&](Layout& layout) { Exchange(layout, a, b); });
      }
    }
    for (int a = 0; a < stages(); ++a) {
      for (int b = a + 1; b < stages(); ++b) {
        Try([&](Layout& layout) { std::swap(layout.stages[a], layout.stages[b]); });
      }
    }
  }

  void MergeStages() {
    for (int gone = 0; gone < stages(); ++gone) {
      for (const int heir : {gone - 1, gone + 1}) {
        for (const bool stays_as_shard : {false, true}) {
          if (heir < 0 || std::max(heir, gone) >= stages()) continue;
          Try([&](Layout& layout) {
            const Stage stage = layout.stages[gone];
            const int owner = layout.stages[heir].device;
            layout.stages[heir].end += stage.layers();
            layout.stages.erase(layout.stages.begin() + gone);
            std::replace(layout.serves.begin(), layout.serves.end(), stage.device, owner);
            if (stays_as_shard && has_experts()) layout.serves[stage.device] = owner;
          });
        }
      }
    }
  }

  void SplitStages() {
    for (int device = 0; device < problem_.devices() && !done(); ++device) {
      for (int index = 0; index < stages() && !Owns(device); ++index) {
        const int layers = here_.layout.stages[index].layers();
        const auto take = [&](int count, int after) {
          return Try([&](Layout& layout) {
            layout.stages[index].end -= count;
            layout.stages.insert(layout.stages.begin() + index + after, {device, 0, count});
            layout.serves[device] = Layout::kNoStage;
          });
        };
        for (const int count : {layers / 2, 1, layers - 1}) {
          if (take(count, 0) || take(count, 1)) break;
        }
      }
    }
  }

  Dealer& dealer_;
  const Problem& problem_;
  double enough_;
  absl::flat_hash_set<uint64_t> seen_;
  Found best_;
  Found here_;
  Layout trial_;
  int64_t limit_ = 0;
  bool improved_ = false;
};

Devices First(const Devices& devices, int count) {
  return {devices.begin(), devices.begin() + count};
}

// The plain reading of a split: equal stages on equal devices, in rig order.
std::optional<Found> EvenSplit(Dealer& dealer, Seeder& seeder, const Split& split) {
  const std::vector<double>& seconds = dealer.problem().token_seconds;
  for (const Devices* ranking : {&seeder.by_speed, &seeder.by_memory}) {
    const Devices chosen = First(*ranking, split.workers());
    const auto slower = [&](int device) { return seconds[device] != seconds[seeder.by_speed[0]]; };
    if (std::any_of(chosen.begin(), chosen.end(), slower)) continue;
    Layout layout = seeder.Neighbours(chosen, split.stages);
    seeder.CutLayers(layout, Seeder::Cut::kEven);
    if (MayCopyHostExperts(dealer.problem())) layout.style = Layout::Style::kHostFirst;
    if (const Score score = dealer.Judge(layout); score.fits()) return Found{layout, score};
  }
  return std::nullopt;
}

// Pairs of a number of stages and a number of devices.
std::vector<std::pair<int, int>> SizesToTry(const Problem& problem) {
  if (const std::optional<Split>& split = problem.request.split) {
    return {{split->stages, split->workers()}};
  }
  std::vector<std::pair<int, int>> sizes;
  const int most = std::min(problem.devices(), problem.last_stage_start + 1);
  const bool dense = problem.spec.first_moe() == nullptr;
  for (int stages = 1;; stages = std::min(most, stages + std::max(1, dense ? 0 : stages / 2))) {
    for (int used = stages;; used = std::min(problem.devices(), 2 * used)) {
      if (used > stages * kMostDevicesInAStage && stages < most) break;
      sizes.emplace_back(stages, used);
      if (used == problem.devices() || dense) break;
    }
    if (stages == most) return sizes;
  }
}

}  // namespace

Found Search(Dealer& dealer, double enough) {
  const Problem& problem = dealer.problem();
  Seeder seeder(dealer);
  if (problem.request.split) {
    if (std::optional<Found> even = EvenSplit(dealer, seeder, *problem.request.split)) return *even;
  }
  Climber climber(dealer, enough);
  std::vector<Found> seeds;
  const int64_t needed = dealer.Bytes(0, 0, problem.layers(), Role::kWholeStage);
  const auto sow = [&](const Devices& devices, int stages, bool neighbours) {
    int64_t memory = 0;
    for (const int device : devices) memory += dealer.Memory(device);
    const bool last_hope = stages > problem.last_stage_start || devices.size() == problem.devices();
    if (memory < needed * 0.9 && !last_hope && !problem.request.split &&
        !problem.request.allow_disk) {
      return;
    }
    for (const auto cut :
         {Seeder::Cut::kByTime, Seeder::Cut::kByMemory, Seeder::Cut::kFillInTurn}) {
      if (climber.satisfied()) return;
      Layout layout =
          neighbours ? seeder.Neighbours(devices, stages) : seeder.FirstOwn(devices, stages);
      if (!seeder.CutLayers(layout, cut)) continue;
      // Otherwise a shard might get nothing, and the layout be no different from a smaller one.
      if (neighbours && devices.size() > stages) layout.style = Layout::Style::kBySpeed;
      if (const std::optional<Score> score = climber.Judge(layout))
        seeds.push_back({layout, *score});
      if (devices.size() == stages || !MayCopyHostExperts(problem)) continue;
      layout.style = Layout::Style::kHostFirst;
      if (const std::optional<Score> score = climber.Judge(layout))
        seeds.push_back({layout, *score});
    }
  };
  for (const auto& [stages, used] : SizesToTry(problem)) {
    sow(First(seeder.by_host, used), stages, /*neighbours=*/true);
    sow(First(seeder.by_speed, used), stages, /*neighbours=*/false);
    sow(First(seeder.by_memory, used), stages, /*neighbours=*/false);
  }

  int64_t left = kClimbingEffort;
  for (int climb = 0; climb < kMostClimbs && !seeds.empty() && left > 0; ++climb) {
    const auto seed =
        std::min_element(seeds.begin(), seeds.end(),
                         [](const Found& a, const Found& b) { return a.score.Beats(b.score); });
    const int64_t before = dealer.effort();
    climber.Climb(std::move(*seed), left);
    left -= dealer.effort() - before;
    seeds.erase(seed);
  }
  return climber.best();
}

Found Improve(Dealer& dealer, Layout layout, double enough) {
  Climber climber(dealer, enough);
  const Score score = *climber.Judge(layout);
  climber.Climb({std::move(layout), score}, kClimbingEffort / 4);
  return climber.best();
}

Assessment CompleteInRigOrder(Dealer& dealer, const Found& found) {
  const Problem& problem = dealer.problem();
  if (problem.request.split) return dealer.Complete(found.layout);
  Layout layout = found.layout;
  const auto kind = [&](int device) {
    return std::tuple(problem.is_gpu(device), problem.token_seconds[device], dealer.Memory(device));
  };
  for (auto stage = layout.stages.begin(); stage != layout.stages.end(); ++stage) {
    for (int device = 0; device < stage->device; ++device) {
      const auto owns = [&](const Stage& other) { return other.device == device; };
      if (kind(device) == kind(stage->device) && std::none_of(layout.stages.begin(), stage, owns)) {
        Exchange(layout, device, stage->device);
      }
    }
  }
  if (!found.score.Beats(dealer.Judge(layout))) {
    if (Assessment plan = dealer.Complete(layout); plan.overflow == 0) return plan;
  }
  return dealer.Complete(found.layout);
}

}  // namespace shoal::planner
