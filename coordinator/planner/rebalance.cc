#include "coordinator/planner/rebalance.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "coordinator/planner/search.h"
#include "coordinator/planner/tuning.h"

namespace shoal::planner {
namespace {

// The busiest of a stage's equal holders may have this much more than their mean.
constexpr double kEvenEnough = 1.06;

using Slices = std::vector<Slice>;

std::optional<Assessment> IfItFits(const Dealer& dealer, Slices slices) {
  absl::StatusOr<Assessment> plan = Assess(dealer.problem(), dealer.shape(), std::move(slices));
  if (!plan.ok() || plan->overflow > 0) return std::nullopt;
  return *std::move(plan);
}

// Moves and swaps experts between the holders of one stage, the greatest gain first. It minimises
// the integral of each holder's pace, in each layer and over the whole stage, which is least when
// they all finish together.
class Trader {
 public:
  Trader(const Dealer& dealer, const Arrangement& plan, const Stage& stage, Slices& slices,
         std::vector<int64_t>& room)
      : problem_(dealer.problem()), room_(room), totals_(slices.size()) {
    for (int layer = stage.first; layer < stage.end; ++layer) {
      if (plan.shares[layer].size() < 2) continue;
      std::vector<Holder>& holders = layers_[layer];
      for (const Share& share : plan.shares[layer]) {
        Holder& holder = holders.emplace_back(Holder{
            share.device, dealer.PaceOf(stage.device, share.device, layer, plan.stages.size()),
            share.load, &slices[share.device].experts[layer]});
        Sort(layer, holder);
        totals_[share.device].load += share.load;
        ++totals_[share.device].layers;
      }
    }
  }

  void Run() {
    // Rounds of one trade a layer, so that no one layer makes up for all the others.
    for (int round = 0, trades = 1; round < 1000 && trades > 0; ++round) {
      trades = 0;
      for (auto& [layer, holders] : layers_) trades += TradeOnce(layer, holders) ? 1 : 0;
    }
    for (auto& [layer, holders] : layers_) {
      for (Holder& holder : holders) std::sort(holder.experts->begin(), holder.experts->end());
    }
  }

 private:
  struct Holder {
    int device;
    Pace pace;
    double load;
    std::vector<int>* experts;  // Coldest first.
  };
  struct Total {
    double load = 0;
    int layers = 0;
  };
  struct Trade {
    double gain = 0;  // For each expert that moves.
    Holder* from = nullptr;
    Holder* to = nullptr;
    int given = 0;
    int taken = -1;
  };

  void Sort(int layer, Holder& holder) const {
    const std::vector<double>& loads = problem_.loads[layer];
    std::sort(holder.experts->begin(), holder.experts->end(),
              [&](int a, int b) { return std::pair(loads[a], a) < std::pair(loads[b], b); });
  }

  double Pressure(const Holder& holder) const {
    const Total& total = totals_[holder.device];
    return holder.pace.At(holder.load) + holder.pace.At(total.load / total.layers);
  }
  double Stiffness(const Holder& holder) const {
    return holder.pace.slope * (1 + 1.0 / totals_[holder.device].layers);
  }

  void Consider(int layer, Holder& from, Holder& to, Trade& best) const {
    const std::vector<double>& loads = problem_.loads[layer];
    const double gap = Pressure(from) - Pressure(to);
    const double stiffness = Stiffness(from) + Stiffness(to);
    if (gap <= 0) return;
    const bool may_move =
        from.experts->size() > 1 && room_[to.device] >= problem_.expert_bytes[layer];
    const auto offer = [&](int given, int taken) {
      const double load = loads[given] - (taken < 0 ? 0 : loads[taken]);
      const double gain = (gap * load - stiffness * load * load / 2) / (taken < 0 ? 1 : 2);
      if (gain > best.gain) best = {gain, &from, &to, given, taken};
    };
    auto next = to.experts->begin();
    for (const int given : *from.experts) {
      if (may_move) offer(given, -1);
      while (next != to.experts->end() && loads[*next] < loads[given] - gap / stiffness) ++next;
      if (next != to.experts->end()) offer(given, *next);
      if (next != to.experts->begin()) offer(given, *(next - 1));
    }
  }

  bool TradeOnce(int layer, std::vector<Holder>& holders) {
    const auto [idlest, busiest] = std::minmax_element(
        holders.begin(), holders.end(),
        [&](const Holder& a, const Holder& b) { return Pressure(a) < Pressure(b); });
    // A gain of less than this is an imbalance of a percent or two: not worth a load.
    Trade best;
    for (const Holder& holder : holders) {
      best.gain += 0.001 * holder.pace.slope * holder.load * holder.load / holders.size();
    }
    for (Holder& holder : holders) {
      Consider(layer, *busiest, holder, best);
      Consider(layer, holder, *idlest, best);
    }
    if (best.from == nullptr) return false;
    Move(layer, best.given, *best.from, *best.to);
    if (best.taken >= 0) Move(layer, best.taken, *best.to, *best.from);
    return true;
  }

  void Move(int layer, int expert, Holder& from, Holder& to) {
    const double load = problem_.loads[layer][expert];
    std::erase(*from.experts, expert);
    to.experts->push_back(expert);
    Sort(layer, to);
    from.load -= load;
    to.load += load;
    totals_[from.device].load -= load;
    totals_[to.device].load += load;
    room_[from.device] += problem_.expert_bytes[layer];
    room_[to.device] -= problem_.expert_bytes[layer];
  }

  const Problem& problem_;
  std::vector<int64_t>& room_;  // By device.
  std::vector<Total> totals_;   // By device.
  std::map<int, std::vector<Holder>> layers_;
};

// By device: the bytes of experts that it could surely take on.
std::vector<int64_t> RoomLeft(Dealer& dealer, const Placement& plan) {
  const std::vector<GpuLinks> links = GpuLinksOf(dealer.problem().rig, plan.slices);
  std::vector<int64_t> room;
  for (int device = 0; device < plan.slices.size(); ++device) {
    const Slice& slice = plan.slices[device];
    room.push_back(
        dealer.Memory(device, links[device]) -
        (slice.has_stage()
             ? dealer.Bytes(device, slice.first_layer, slice.end_layer, Dealer::Role::kStage)
             : dealer.Bytes(device, 0, dealer.problem().layers(), Dealer::Role::kShard)));
    for (const auto& [layer, experts] : slice.experts)
      room.back() -= experts.size() * dealer.problem().expert_bytes[layer];
  }
  return room;
}

Assessment Traded(Dealer& dealer, Assessment plan) {
  const Problem& problem = dealer.problem();
  // Room that one stage frees may let an earlier one trade again.
  for (int pass = 0; pass < 8 && problem.skewed; ++pass) {
    Slices slices = plan.placement.slices;
    std::vector<int64_t> room = RoomLeft(dealer, plan.placement);
    for (const Stage& stage : plan.arrangement.stages) {
      Trader(dealer, plan.arrangement, stage, slices, room).Run();
    }
    if (std::equal(slices.begin(), slices.end(), plan.placement.slices.begin(),
                   [](const Slice& a, const Slice& b) { return a.experts == b.experts; })) {
      break;
    }
    std::optional<Assessment> traded = IfItFits(dealer, std::move(slices));
    if (!traded) break;
    plan = *std::move(traded);
  }
  return plan;
}

// The worst ratio of a holder's load to the mean of its equals in the same stage.
double Imbalance(const Problem& problem, const Arrangement& plan) {
  double worst = 1;
  for (const Stage& stage : plan.stages) {
    std::map<double, std::map<int, double>> loads;  // By speed, then device.
    for (int layer = stage.first; layer < stage.end; ++layer) {
      for (const Share& share : plan.shares[layer]) {
        loads[problem.token_seconds[share.device]][share.device] += share.load;
      }
    }
    for (const auto& [seconds, equals] : loads) {
      double sum = 0;
      for (const auto& [device, load] : equals) sum += load;
      for (const auto& [device, load] : equals) worst = std::max(worst, load * equals.size() / sum);
    }
  }
  return worst;
}

// Each device gets as many experts of each layer as in `target`, but keeps those that it holds.
Slices KeepingHeld(const Problem& problem, const Assessment& target) {
  Slices slices = target.placement.slices;
  for (int layer = 0; layer < problem.layers(); ++layer) {
    const std::vector<Share>& shares = target.arrangement.shares[layer];
    std::set<int> left;
    for (int expert = 0; expert < problem.loads[layer].size(); ++expert) left.insert(expert);
    const auto take = [&](const Share& share, const std::vector<int>& wishes) {
      std::vector<int>& experts = slices[share.device].experts[layer];
      for (const int expert : wishes) {
        if (experts.size() < share.count && left.erase(expert) > 0) experts.push_back(expert);
      }
      std::sort(experts.begin(), experts.end());
    };
    for (const Share& share : shares) {
      slices[share.device].experts[layer].clear();
      const auto& held = problem.request.held[share.device].experts;
      if (held.contains(layer)) take(share, held.at(layer));
    }
    for (const Share& share : shares) {
      take(share, target.placement.slices[share.device].experts.at(layer));
    }
    for (const Share& share : shares) take(share, {left.begin(), left.end()});
  }
  return slices;
}

bool KeepsSplit(const Layout& layout, const Split& split) {
  return layout.stages.size() == split.stages &&
         std::all_of(layout.stages.begin(), layout.stages.end(), [&](const Stage& stage) {
           return std::count(layout.serves.begin(), layout.serves.end(), stage.device) ==
                  split.shards - 1;
         });
}

// The layout of what is held. Layers that nobody holds go to an idle device, or else to the stage
// beside them. Without `with_idle`, idle devices stay so.
std::optional<Layout> HeldLayout(const Problem& problem, bool with_idle) {
  const Slices& held = problem.request.held;
  const std::optional<Split>& split = problem.request.split;
  std::vector<int> idle;  // The best is last.
  for (int device = problem.devices() - 1; device >= 0 && with_idle; --device) {
    if (!held[device].has_stage() && held[device].experts.empty()) idle.push_back(device);
  }
  std::stable_sort(idle.begin(), idle.end(), [&](int a, int b) {
    return problem.token_seconds[a] > problem.token_seconds[b];
  });
  const auto take_idle = [&] {
    const int device = idle.back();
    idle.pop_back();
    return device;
  };

  Layout layout{.serves = std::vector<int>(problem.devices(), Layout::kNoStage)};
  std::vector<Stage> stages = StagesOf(held);
  stages.push_back({Layout::kNoStage, problem.layers(), problem.layers()});
  int next = 0;
  for (Stage stage : stages) {
    if (stage.first < next || stage.end > problem.layers()) return std::nullopt;
    if (stage.first > next && !idle.empty()) {
      layout.stages.push_back({take_idle(), next, stage.first});
    } else if (layout.stages.empty()) {
      stage.first = 0;
    } else {
      layout.stages.back().end = stage.first;
    }
    if (stage.device != Layout::kNoStage) layout.stages.push_back(stage);
    next = stage.end;
  }
  if (layout.stages.empty()) return std::nullopt;

  for (int device = 0; device < problem.devices(); ++device) {
    if (held[device].has_stage() || held[device].experts.empty()) continue;
    for (const Stage& stage : layout.stages) {
      if (stage.first <= held[device].experts.begin()->first) layout.serves[device] = stage.device;
    }
    if (!split && !problem.is_gpu(device)) layout.serves[device] = Layout::kEveryStage;
  }
  for (const Stage& stage : layout.stages) {
    while (split && !idle.empty() &&
           std::count(layout.serves.begin(), layout.serves.end(), stage.device) <
               split->shards - 1) {
      layout.serves[take_idle()] = stage.device;
    }
  }
  if (split && !KeepsSplit(layout, *split)) return std::nullopt;
  return layout;
}

bool UsesDisk(const Assessment& plan) {
  const Slices& slices = plan.placement.slices;
  return std::any_of(slices.begin(), slices.end(),
                     [](const Slice& slice) { return slice.expert_cache_bytes > 0; });
}

}  // namespace

Assessment Rebalance(Dealer& dealer, Assessment fresh) {
  const Problem& problem = dealer.problem();
  fresh = Traded(dealer, std::move(fresh));
  if (problem.request.held.size() != problem.devices()) return fresh;

  const double cost_limit = fresh.cost * tuning::kWorthMoving;
  const double imbalance_limit =
      std::max(kEvenEnough, Imbalance(problem, fresh.arrangement) + 0.01);
  std::optional<Assessment> plan;
  const auto will_do = [&](Slices slices) {
    plan = IfItFits(dealer, std::move(slices));
    if (!plan || (UsesDisk(*plan) && !UsesDisk(fresh))) return false;
    plan = Traded(dealer, *std::move(plan));
    return plan->cost <= cost_limit &&
           (!problem.skewed || Imbalance(problem, plan->arrangement) <= imbalance_limit);
  };

  // In order of how much they move.
  const auto workers = [](const Slices& slices) {
    return std::count_if(slices.begin(), slices.end(),
                         [](const Slice& s) { return s.has_stage() || !s.experts.empty(); });
  };
  const bool keeps_split =
      !problem.request.split || (HeldLayout(problem, /*with_idle=*/true) &&
                                 workers(problem.request.held) >= workers(fresh.placement.slices));
  if (keeps_split && will_do(problem.request.held)) return *std::move(plan);
  for (const bool with_idle : {true, false}) {
    const std::optional<Layout> layout = HeldLayout(problem, with_idle);
    if (!layout) continue;
    const Assessment dealt = dealer.Complete(Improve(dealer, *layout, cost_limit).layout);
    if (will_do(KeepingHeld(problem, dealt)) || will_do(dealt.placement.slices)) {
      return *std::move(plan);
    }
  }
  return will_do(KeepingHeld(problem, fresh)) ? *std::move(plan) : fresh;
}

}  // namespace shoal::planner
