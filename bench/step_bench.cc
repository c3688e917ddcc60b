// Times steps of one request at a depth, with no prompt to wait for, and counts how their work
// would be shared among the threads. Prints JSON, for one step.

#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "bench/local_run.h"
#include "common/status_macros.h"
#include "kernels/cpu/cpu_device.h"
#include "model/load_spec.h"
#include "tests/support/local_weights.h"

namespace shoal {
namespace {

struct Options {
  std::string model;
  KvType kv_type = KvType::kF16;
  int threads = 0;
  int depth = 0;
  int rows = 0;
  int steps = 0;
};

absl::Status Measure(const Options& options) {
  const std::vector<cpu::KernelSet> sets = cpu::SupportedKernelSets();
  if (sets.empty()) return absl::FailedPreconditionError("this CPU has no kernel set");
  SHOAL_ASSIGN_OR_RETURN(auto pool, cpu::ThreadPool::Start(options.threads));
  const cpu::ThreadPool::Counts& counts = pool->counts();
  const std::unique_ptr<Device> device = cpu::MakeCpuDevice(sets[0], std::move(pool));
  SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(options.model));
  SHOAL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(checkpoint));
  SHOAL_ASSIGN_OR_RETURN(const auto weights, OpenLocalWeights(spec));
  const int context = options.depth + options.rows + 1;
  SHOAL_ASSIGN_OR_RETURN(const auto run, LocalRun::Start(spec, *weights, *device,
                                                         {context, CeilDiv(context, kPageTokens),
                                                          options.kv_type, options.rows}));
  SHOAL_RETURN_IF_ERROR(run->Step(options.depth, options.rows));
  const cpu::ThreadPool::Counts before = counts;
  const absl::Time start = absl::Now();
  for (int i = 0; i < options.steps; ++i)
    SHOAL_RETURN_IF_ERROR(run->Step(options.depth, options.rows));
  const absl::Duration time = (absl::Now() - start) / options.steps;
  const absl::Duration shared =
      absl::FromChrono(counts.shared_time - before.shared_time) / options.steps;
  const double barriers = 1.0 * (counts.barriers - before.barriers) / options.steps;
  const double busy =
      (counts.work - before.work) / options.threads / (counts.longest_work - before.longest_work);
  std::cout << nlohmann::json{{"seconds", absl::ToDoubleSeconds(time)},
                              {"serial_seconds", absl::ToDoubleSeconds(time - shared)},
                              {"barriers_per_layer", barriers / spec.layers.size()},
                              {"busy_share", busy}}
            << "\n";
  return absl::OkStatus();
}

std::optional<Options> Parse(const std::vector<std::string>& words) {
  if (words.size() != 6 || (words[1] != "f16" && words[1] != "q8_0")) return std::nullopt;
  Options options{words[0], words[1] == "f16" ? KvType::kF16 : KvType::kQ8_0};
  const std::string* word = &words[2];
  for (int* count : {&options.threads, &options.depth, &options.rows, &options.steps}) {
    const int least = count == &options.depth ? 0 : 1;
    if (!absl::SimpleAtoi(*word++, count) || *count < least || *count > 1 << 24)
      return std::nullopt;
  }
  return options;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  const std::optional<shoal::Options> options = shoal::Parse({argv + 1, argv + argc});
  if (!options) {
    std::cerr << "Usage: step_bench MODEL f16|q8_0 THREADS DEPTH ROWS STEPS\n";
    return 2;
  }
  const absl::Status measured = shoal::Measure(*options);
  if (!measured.ok()) std::cerr << measured.message() << "\n";
  return measured.ok() ? 0 : 1;
}
