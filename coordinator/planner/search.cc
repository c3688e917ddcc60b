#include "coordinator/planner/search.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"

namespace shoal::planner {
namespace {

constexpr int64_t kClimbingEffort = 12'000'000;
constexpr int kMostClimbs = 8;
constexpr int kMostDevicesInAStage = 32;

using Devices = std::vector<int>;
using Role = Dealer::Role;

template <typename Key>
Devices SortedBy(Devices devices, Key key) {
  std::vector<std::pair<std::pair<double, double>, int>> keyed;
  keyed.reserve(devices.size());
  for (int place = 0; place < devices.size(); ++place)
    keyed.emplace_back(key(devices[place]), place);
  std::sort(keyed.begin(), keyed.end());
  Devices sorted;
  sorted.reserve(keyed.size());
  for (const auto& [unused, place] : keyed) sorted.push_back(devices[place]);
  return sorted;
}

// Each device takes the other's role.
void Exchange(Layout& layout, int a, int b) {
  const auto other = [&](int device) { return device == a ? b : device == b ? a : device; };
  std::swap(layout.serves[a], layout.serves[b]);
  for (int& owner : layout.serves) owner = other(owner);
  for (Stage& stage : layout.stages) stage.device = other(stage.device);
}

// Builds plain layouts.
class Seeder {
 public:
  enum class Cut { kEven, kByTime, kByMemory, kFillInTurn };

  explicit Seeder(Dealer& dealer) : dealer_(dealer), problem_(dealer.problem()), before_(1) {
    Devices all(problem_.devices());
    std::iota(all.begin(), all.end(), 0);
    for (const int device : all) {
      const auto host = hosts_.try_emplace(HostOf(device), Host{device, Slowness(device)}).first;
      host->second.slowness = std::min(host->second.slowness, Slowness(device));
    }
    // A device that has no room for even one layer comes last in every ranking.
    const auto handicap = [&](int device) {
      const int layer = problem_.layers() / 2;
      return dealer.Memory(device) < dealer.Bytes(device, layer, layer + 1, Role::kStage) ? 1e9 : 1;
    };
    by_speed = SortedBy(all, [&](int d) { return std::pair(Slowness(d) * handicap(d), 0); });
    by_memory = SortedBy(all, [&](int d) {
      return std::pair(-dealer.Memory(d, {.between_stages = 1}), Slowness(d));
    });
    by_host = SortedBy(by_speed, [&](int d) {
      const Host& host = hosts_[HostOf(d)];
      return std::pair(host.slowness * handicap(d), host.first_device);
    });
    for (int layer = 0; layer < problem_.layers(); ++layer) {
      before_.push_back(before_.back() + problem_.predictor.TokenSeconds(0, layer, layer + 1));
    }
  }

  // The first of `devices` own the stages, and the rest are their shards.
  Layout FirstOwn(const Devices& devices, int stages) const {
    Layout layout = Empty();
    for (const int owner : InRigOrder({devices.begin(), devices.begin() + stages})) {
      layout.stages.push_back({owner});
    }
    std::vector<int> members(stages);
    std::vector<double> memory;
    memory.reserve(stages);
    for (const Stage& stage : layout.stages)
      memory.push_back(dealer_.Memory(stage.device, {.between_stages = 1}));
    for (auto shard = devices.begin() + stages; shard != devices.end(); ++shard) {
      const auto rank = [&](int stage) {
        return std::tuple(members[stage], HostOf(layout.stages[stage].device) != HostOf(*shard),
                          memory[stage]);
      };
      int best = 0;
      for (int stage = 1; stage < stages; ++stage) best = rank(stage) < rank(best) ? stage : best;
      if (!Serve(layout, *shard, layout.stages[best].device)) continue;
      ++members[best];
      memory[best] += dealer_.Memory(*shard, {.for_experts = 1});
    }
    return layout;
  }

  // Each stage gets a run of neighbours in the rig, and the fastest of them owns it.
  Layout Neighbours(const Devices& chosen, int stages) const {
    Layout layout = Empty();
    const Devices devices = InRigOrder(chosen);
    for (int stage = 0; stage < stages; ++stage) {
      const auto first = devices.begin() + devices.size() * stage / stages;
      const auto end = devices.begin() + devices.size() * (stage + 1) / stages;
      const int owner =
          *std::min_element(first, end, [&](int a, int b) { return Slowness(a) < Slowness(b); });
      layout.stages.push_back({owner});
      for (auto shard = first; shard != end; ++shard) {
        if (*shard != owner) Serve(layout, *shard, owner);
      }
    }
    return layout;
  }

  // Gives each stage its layers. False if this kind of cut has nothing to offer.
  bool CutLayers(Layout& layout, Cut cut) {
    const int stages = layout.stages.size();
    if (cut == Cut::kEven) {
      for (int index = 0; index < stages; ++index) {
        layout.stages[index].first = problem_.layers() * index / stages;
        layout.stages[index].end = problem_.layers() * (index + 1) / stages;
      }
      return true;
    }
    if (cut == Cut::kFillInTurn) {
      std::stable_sort(
          layout.stages.begin(), layout.stages.end(),
          [&](const Stage& a, const Stage& b) { return Slowness(a.device) < Slowness(b.device); });
    }
    MeasureShards(layout);
    double high = cut == Cut::kByMemory ? 64 : 1;
    const auto within = [&](double level) {
      return cut == Cut::kByMemory ? TakeLayers(layout, level, 1) : TakeLayers(layout, 1, level);
    };
    if (!within(high)) return cut == Cut::kByMemory;
    if (cut == Cut::kFillInTurn) return true;
    double low = 0;
    for (int round = 0; round < 24 && high - low > 0.004 * high; ++round) {
      const double middle = (low + high) / 2;
      (within(middle) ? high : low) = middle;
    }
    return within(high);
  }

  Devices by_speed;
  Devices by_memory;
  Devices by_host;

 private:
  struct Host {
    int first_device;
    double slowness;
  };

  int HostOf(int device) const { return problem_.rig.devices[device].host; }
  double Slowness(int device) const { return problem_.token_seconds[device]; }
  Layout Empty() const { return {.serves = Devices(problem_.devices(), Layout::kNoStage)}; }
  Devices InRigOrder(const Devices& devices) const {
    return SortedBy(devices,
                    [&](int d) { return std::pair(hosts_.at(HostOf(d)).first_device, d); });
  }

  // False if the shard serves the other stages too.
  bool Serve(Layout& layout, int shard, int owner) const {
    const bool own = problem_.is_gpu(shard) || problem_.request.split;
    layout.serves[shard] = own ? owner : Layout::kEveryStage;
    return own;
  }

  void MeasureShards(const Layout& layout) {
    shard_room_.assign(problem_.devices(), 0);
    pool_room_ = 0;
    links_ = dealer_.LinksOf(layout);
    const double experts = dealer_.ExpertBytes(0, problem_.layers());
    for (int device = 0; device < problem_.devices(); ++device) {
      const int owner = layout.serves[device];
      if (owner == Layout::kNoStage) continue;
      const double room = dealer_.Memory(device, links_[device]) -
                          dealer_.Bytes(device, 0, problem_.layers(), Role::kShard);
      (owner == Layout::kEveryStage ? pool_room_ : shard_room_[owner]) +=
          problem_.may_use_disk(device) ? experts : std::max(0.0, room);
    }
  }

  double Fullness(int owner, int first, int end) {
    const double experts = dealer_.ExpertBytes(first, end);
    const GpuLinks links = experts == 0 ? GpuLinks{links_[owner].between_stages} : links_[owner];
    const double memory = std::max<int64_t>(1, dealer_.Memory(owner, links));
    const bool disk = problem_.may_use_disk(owner);
    if (experts == 0 || (shard_room_[owner] + pool_room_ == 0 && !disk)) {
      return dealer_.Bytes(owner, first, end, Role::kWholeStage) / memory;
    }
    const double bare = dealer_.Bytes(owner, first, end, Role::kStage);
    const double unpooled = disk ? 0 : 1 - pool_room_ / dealer_.ExpertBytes(0, problem_.layers());
    return std::max(bare / memory, (bare + experts * unpooled) / (memory + shard_room_[owner]));
  }

  // Each stage in turn takes all the layers that it can. `time` is a fraction of what the slowest
  // owner would need for the whole model.
  bool TakeLayers(Layout& layout, double fullness, double time) {
    double slowest = 0;
    for (const Stage& stage : layout.stages) slowest = std::max(slowest, Slowness(stage.device));
    int next = 0;
    int later = layout.stages.size();
    bool within = true;
    for (Stage& stage : layout.stages) {
      const auto allows = [&](int end) {
        return (before_[end] - before_[next]) * Slowness(stage.device) <=
                   1.000001 * time * slowest * before_.back() &&
               Fullness(stage.device, next, end) <= fullness;
      };
      const int most = problem_.layers() - --later;
      int end = later == 0 ? most : next + 1;
      within = within && allows(end);
      while (end < most && allows(end + 1)) ++end;
      stage.first = next;
      stage.end = next = end;
    }
    return within;
  }

  Dealer& dealer_;
  const Problem& problem_;
  std::map<int, Host> hosts_;
  std::vector<double> before_;      // By layer: the time of those before it.
  std::vector<double> shard_room_;  // By owner.
  std::vector<GpuLinks> links_;     // By device.
  double pool_room_ = 0;
};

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
  const int most = std::min(problem.devices(), problem.layers());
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
    const bool last_hope = stages == problem.layers() || devices.size() == problem.devices();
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
