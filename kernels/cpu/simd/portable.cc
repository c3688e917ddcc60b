#include "kernels/api/portable_ops.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/vector.h"

// The compiler vectorizes these.
namespace shoal::cpu::SHOAL_KERNEL_SET {
namespace {

struct Thread {
  template <typename Function>
  SHOAL_INLINE void ForEach(int count, Function function) const {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int i = 0; i < count; ++i) function(i);
  }

  template <typename Function>
  SHOAL_INLINE float Dot(int count, Function function) const {
    float stripes[kStripes] = {};
    for (int first = 0; first < count; first += kStripes) {
      for (int i = 0; i < Min(kStripes, count - first); ++i) {
        const Factors factors = function(first + i);
        stripes[i] = shoal::Fma(factors.a, factors.b, stripes[i]);
      }
    }
    Floats vectors[kStripeVectors];
    __builtin_memcpy(vectors, stripes, sizeof(stripes));
    return SumStripes(vectors);
  }

  SHOAL_INLINE void Sync() const {}
};

template <typename Op>
__attribute__((flatten)) void RunOne(const void* op, int row, int part) {
  static_cast<const Op*>(op)->Run(Thread(), row, part);
}

template <typename... Ops>
struct Runners {
  static constexpr void (*kByKind[])(const void*, int, int) = {RunOne<Ops>...};
};

}  // namespace

void RunPortable(size_t kind, const void* op, int row, int part) {
  WithPortableOps<Runners>::kByKind[kind](op, row, part);
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
