#ifndef SHOAL_KERNELS_CPU_PRODUCTS_H_
#define SHOAL_KERNELS_CPU_PRODUCTS_H_

#include <atomic>
#include <cstdint>
#include <span>

#include "kernels/api/device.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace shoal::cpu {

// Device's matrix products, cut into panels for a pool's threads.
class Products {
 public:
  Products(const KernelSet& kernels, ThreadPool& pool);

  // Thread-safe. Weights that were freed still count.
  void CountWeights(uint64_t bytes) { weight_bytes_ += bytes; }

  void Quantize(View x, ActivationFormat format, std::byte* out) const;
  void MatMul(View x, std::span<const Product> products, DeviceBytes workspace) const;
  void Ffn(View x, const FfnShape& shape, const std::byte* slot, View out,
           DeviceBytes workspace) const;
  void Experts(const ExpertBatch& batch, DeviceBytes workspace) const;

 private:
  struct InputRows;
  class Inputs;
  class Multiplier;
  struct FfnJob;
  class FfnMatrix;

  int PanelRowsFor(int64_t rows, bool one_token) const;
  void RunGateAndUp(const FfnJob& job, View hidden) const;
  template <typename Store>
  void RunFfn(const FfnJob& job, const Store& store) const;

  const KernelSet& kernels_;
  ThreadPool& pool_;
  const uint64_t most_temporal_bytes_;
  std::atomic<uint64_t> weight_bytes_ = 0;
};

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_PRODUCTS_H_
