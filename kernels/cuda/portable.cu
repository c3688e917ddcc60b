#include "kernels/cuda/portable.h"
#include "kernels/cuda/portable_ops.h"

namespace shoal::cuda {
namespace {

template <typename Op>
void QueueOne(Queue& queue, const void* given) {
  const Op& op = *static_cast<const Op*>(given);
  const OpExtent extent = op.Extent();
  QueueOp(queue, ByBlock<Op>{op}, {extent.rows, extent.parts, 0, ThreadsFor(extent.values, 1)},
          {RowMemory::All()});
}

template <typename... Ops>
struct Queuers {
  static constexpr void (*kByKind[])(Queue&, const void*) = {QueueOne<Ops>...};
};

}  // namespace

void RunPortable(Queue& queue, size_t kind, const void* op) {
  WithPortableOps<Queuers>::kByKind[kind](queue, op);
}

}  // namespace shoal::cuda
