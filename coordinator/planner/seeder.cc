#include "coordinator/planner/seeder.h"

#include <algorithm>
#include <numeric>

namespace shoal::planner {
namespace {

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

}  // namespace

Seeder::Seeder(Dealer& dealer) : dealer_(dealer), problem_(dealer.problem()), before_(1) {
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
  by_memory = SortedBy(
      all, [&](int d) { return std::pair(-dealer.Memory(d, {.between_stages = 1}), Slowness(d)); });
  by_host = SortedBy(by_speed, [&](int d) {
    const Host& host = hosts_[HostOf(d)];
    return std::pair(host.slowness * handicap(d), host.first_device);
  });
  for (int layer = 0; layer < problem_.layers(); ++layer) {
    before_.push_back(before_.back() + problem_.predictor.TokenSeconds(0, layer, layer + 1));
  }
}

Layout Seeder::FirstOwn(const Devices& devices, int stages) const {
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

Layout Seeder::Neighbours(const Devices& chosen, int stages) const {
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

bool Seeder::CutLayers(Layout& layout, Cut cut) {
  const int stages = layout.stages.size();
  if (cut == Cut::kEven) {
    for (int index = 0; index < stages; ++index) {
      layout.stages[index].first = index == 0 ? 0 : layout.stages[index - 1].end;
      layout.stages[index].end =
          std::min(problem_.layers() * (index + 1) / stages, problem_.MostEnd(stages - 1 - index));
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

Devices Seeder::InRigOrder(const Devices& devices) const {
  return SortedBy(devices, [&](int d) { return std::pair(hosts_.at(HostOf(d)).first_device, d); });
}

bool Seeder::Serve(Layout& layout, int shard, int owner) const {
  const bool own = problem_.is_gpu(shard) || problem_.request.split;
  layout.serves[shard] = own ? owner : Layout::kEveryStage;
  return own;
}

void Seeder::MeasureShards(const Layout& layout) {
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

double Seeder::Fullness(int owner, int first, int end) {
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

bool Seeder::TakeLayers(Layout& layout, double fullness, double time) {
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
    const int most = problem_.MostEnd(--later);
    int end = later == 0 ? most : next + 1;
    within = within && allows(end);
    while (end < most && allows(end + 1)) ++end;
    stage.first = next;
    stage.end = next = end;
  }
  return within;
}

}  // namespace shoal::planner
