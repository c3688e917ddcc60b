#include "coordinator/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

namespace shoal {

namespace {

// Made afresh for each scrape, so that a label goes when the status drops it.
std::vector<prometheus::MetricFamily> FaultMetrics(const v1::ClusterStatus& status) {
  prometheus::Registry registry;
  const auto counters = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  };
  counters("shoal_failovers_total", "Plans that ended with a lost worker or link.")
      .Add({})
      .Increment(status.failovers());
  counters("shoal_quarantines_total", "Times that a worker failed a check.")
      .Add({})
      .Increment(status.quarantines());
  auto& links = counters("shoal_link_faults_total", "Faults of links between living workers.");
  for (const v1::LinkFault& link : status.link_faults()) {
    links.Add({{"from", link.from()}, {"to", link.to()}, {"fault", "damaged"}})
        .Increment(link.damaged_frames());
    links.Add({{"from", link.from()}, {"to", link.to()}, {"fault", "unreachable"}})
        .Increment(link.failed_connections());
  }
  auto& quarantined = prometheus::BuildGauge()
                          .Name("shoal_worker_quarantined")
                          .Help("1 for each quarantined worker.")
                          .Register(registry);
  for (const v1::WorkerStatus& worker : status.workers()) {
    if (worker.state() != "quarantined") continue;
    // A cause begins with the name of the check.
    const std::string& cause = worker.quarantine_cause();
    quarantined
        .Add({{"worker", worker.name()},
              {"device_uuid", worker.device_uuid()},
              {"cause", cause.substr(0, cause.find(':'))}})
        .Set(1);
  }
  return registry.Collect();
}

}  // namespace

struct Metrics::Instruments {
  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  prometheus::Family<prometheus::Gauge>& Gauges(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      Counters("shoal_requests_total", "Requests that have ended.");
  prometheus::Counter& completed = requests.Add({{"outcome", "completed"}});
  prometheus::Counter& cancelled = requests.Add({{"outcome", "cancelled"}});
  prometheus::Counter& failed = requests.Add({{"outcome", "failed"}});
  prometheus::Counter& prompt_tokens =
      Counters("shoal_prompt_tokens_total", "Prompt tokens of requests that have ended.").Add({});
  prometheus::Counter& cached_tokens =
      Counters("shoal_cached_prompt_tokens_total", "Of those, found in the prefix cache.").Add({});
  prometheus::Counter& generated_tokens =
      Counters("shoal_generated_tokens_total", "Tokens generated.").Add({});
  prometheus::Counter& preemptions =
      Counters("shoal_preemptions_total", "Times that a request gave up its KV.").Add({});
  prometheus::Histogram& first_token =
      prometheus::BuildHistogram()
          .Name("shoal_time_to_first_token_seconds")
          .Help("From a request's arrival to its first token.")
          .Register(registry)
          .Add({}, prometheus::Histogram::BucketBoundaries{0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100,
                                                           300});

  prometheus::Gauge& ready = Gauges("shoal_ready", "1 if a token can be produced.").Add({});
  prometheus::Gauge& running = Gauges("shoal_requests_running", "Requests that hold KV.").Add({});
  prometheus::Gauge& waiting = Gauges("shoal_requests_waiting", "Requests in the queue.").Add({});
  prometheus::Gauge& kv_usage =
      Gauges("shoal_kv_usage_ratio", "The share of the KV pool that requests hold.").Add({});
  prometheus::Family<prometheus::Gauge>& workers = Gauges("shoal_workers", "Workers by state.");
};

Metrics::Metrics() : instruments_(std::make_unique<Instruments>()) {}
Metrics::~Metrics() = default;

void Metrics::CountToken() { instruments_->generated_tokens.Increment(); }

void Metrics::CountRequest(const absl::Status& status, const v1::Summary& summary) {
  Instruments& all = *instruments_;
  (status.ok()                 ? all.completed
   : absl::IsCancelled(status) ? all.cancelled
                               : all.failed)
      .Increment();
  all.prompt_tokens.Increment(summary.prompt_tokens());
  all.cached_tokens.Increment(summary.cached_tokens());
  all.preemptions.Increment(summary.preemptions());
  if (summary.completion_tokens() > 0) all.first_token.Observe(summary.first_token_seconds());
}

std::string Metrics::Scrape(const v1::ClusterStatus& status) {
  Instruments& all = *instruments_;
  all.ready.Set(status.ready() ? 1 : 0);
  all.running.Set(status.running_requests());
  all.waiting.Set(status.waiting_requests());
  all.kv_usage.Set(status.kv_tokens_used() / std::max<double>(1, status.kv_tokens()));
  for (const char* state : {"loading", "serving", "spare", "lost", "quarantined"}) {
    all.workers.Add({{"state", state}})
        .Set(
            std::count_if(status.workers().begin(), status.workers().end(),
                          [&](const v1::WorkerStatus& worker) { return worker.state() == state; }));
  }
  std::vector<prometheus::MetricFamily> families = all.registry.Collect();
  for (prometheus::MetricFamily& family : FaultMetrics(status))
    families.push_back(std::move(family));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace shoal
