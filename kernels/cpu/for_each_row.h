#ifndef SHOAL_KERNELS_CPU_FOR_EACH_ROW_H_
#define SHOAL_KERNELS_CPU_FOR_EACH_ROW_H_

#include <algorithm>
#include <cstdint>

#include "common/rounding.h"
#include "kernels/api/device_memory.h"
#include "kernels/api/shapes.h"
#include "kernels/cpu/thread_pool.h"

namespace shoal::cpu {

// Calls function(row) for each row, in tasks that are large enough to be worth taking.
template <typename Function>
void ForEachRow(ThreadPool& pool, int rows, int64_t work_per_row, const Function& function) {
  constexpr int64_t kTaskWork = 8192;
  const int64_t step = CeilDiv(kTaskWork, std::max<int64_t>(work_per_row, 1));
  pool.Run(CeilDiv<int64_t>(rows, step), rows * work_per_row, [&](int64_t task, int /*thread*/) {
    const int64_t end = std::min<int64_t>(rows, (task + 1) * step);
    for (int64_t row = task * step; row < end; ++row) function(static_cast<int>(row));
  });
}

// Calls function(row, head) for each head of each row.
template <typename Function>
void ForEachHead(ThreadPool& pool, View x, const Function& function) {
  ForEachRow(pool, x.rows * x.heads, x.cols, [&](int i) { function(i / x.heads, i % x.heads); });
}

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_FOR_EACH_ROW_H_
