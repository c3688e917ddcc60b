#ifndef SHOAL_BENCH_GPU_CASES_H_
#define SHOAL_BENCH_GPU_CASES_H_

#include <functional>
#include <string>
#include <vector>

#include "bench/cublas.h"
#include "bench/workloads.h"

namespace shoal {

struct GpuCase {
  std::string name;
  std::function<Workload(Rig&)> prepare;
  // Decode steps run as graphs, and prefill as single launches. Each is timed as it runs.
  bool in_graph = true;
  // Whether memory should be its limit, so that it is held to a share of the card's bandwidth.
  bool has_target = false;
  // The same multiply-adds for cuBLAS, if it is compared with that.
  std::vector<Gemm> yardstick;
};

// At real models' shapes, or if `tiny` at shapes that only show that each case runs.
std::vector<GpuCase> GpuCases(bool tiny);

}  // namespace shoal

#endif  // SHOAL_BENCH_GPU_CASES_H_
