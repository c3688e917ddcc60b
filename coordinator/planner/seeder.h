#ifndef SHOAL_COORDINATOR_PLANNER_SEEDER_H_
#define SHOAL_COORDINATOR_PLANNER_SEEDER_H_

#include <map>
#include <vector>

#include "coordinator/planner/layout.h"

namespace shoal::planner {

using Devices = std::vector<int>;

// Builds plain layouts.
class Seeder {
 public:
  enum class Cut { kEven, kByTime, kByMemory, kFillInTurn };

  explicit Seeder(Dealer& dealer);

  // The first of `devices` own the stages, and the rest are their shards.
  Layout FirstOwn(const Devices& devices, int stages) const;

  // Each stage gets a run of neighbours in the rig, and the fastest of them owns it.
  Layout Neighbours(const Devices& chosen, int stages) const;

  // Gives each stage its layers. False if this kind of cut has nothing to offer.
  bool CutLayers(Layout& layout, Cut cut);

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
  Devices InRigOrder(const Devices& devices) const;

  // False if the shard serves the other stages too.
  bool Serve(Layout& layout, int shard, int owner) const;

  void MeasureShards(const Layout& layout);

  double Fullness(int owner, int first, int end);

  // Each stage in turn takes all the layers that it can. `time` is a fraction of what the slowest
  // owner would need for the whole model.
  bool TakeLayers(Layout& layout, double fullness, double time);

  Dealer& dealer_;
  const Problem& problem_;
  std::map<int, Host> hosts_;
  std::vector<double> before_;      // By layer: the time of those before it.
  std::vector<double> shard_room_;  // By owner.
  std::vector<GpuLinks> links_;     // By device.
  double pool_room_ = 0;
};

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_SEEDER_H_
