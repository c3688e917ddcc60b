#ifndef SHOAL_COORDINATOR_METRICS_H_
#define SHOAL_COORDINATOR_METRICS_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// The cluster's Prometheus metrics. Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void CountToken();
  void CountRequest(const absl::Status& status, const v1::Summary& summary);

  // The text exposition, with gauges taken from `status`.
  std::string Scrape(const v1::ClusterStatus& status);

 private:
  struct Instruments;
  std::unique_ptr<Instruments> instruments_;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_METRICS_H_
