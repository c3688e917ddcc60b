#ifndef SHOAL_KERNELS_CUDA_PROLOGUE_H_
#define SHOAL_KERNELS_CUDA_PROLOGUE_H_

#include <cstddef>
#include <cstdint>

// In a decode step, the small operations between two large kernels get no launches. They are the
// prologue of the second, whose blocks share them out before they begin their own work.
namespace shoal::cuda {

enum class OpKind : int16_t {
  kFlag,
  kCopy,
  kAddScaled,
  kGate,
  kCombine,
  kNorm,
  kRope,
  kStoreKv,
  kMerge,
  kRoute,
  kCount,
  kQuantize,
  kGroup,
  kPost,
  kSignal,
  kAwait,
  kCollect,
  kRowSpans,
  kFirstPortable,  // The others follow, in their order.
};

// An operation is run for each of its rows and parts by a block of any whole number of warps.
struct OpShape {
  int rows;
  int parts = 1;
  size_t shared_bytes = 0;
  int threads = 256;  // When it has a launch of its own.
};

struct Prologue {
  static constexpr int kMostOps = 8;
  static constexpr int kBytes = 704;

  // Entries with the same items form a phase, in which one block takes a row through all of them.
  struct Entry {
    OpKind kind;
    int16_t offset;
    int parts;
    int first_item;
    int end_item;
  };
  struct Counters {
    int taken;
    int done;
  };

  Counters* counters;       // They begin at zero,
  Counters* next_counters;  // since the prologue before has cleared them.
  int ops;
  int items;
  Entry entries[kMostOps];
  alignas(8) std::byte data[kBytes];
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_PROLOGUE_H_
