// What a build without CUDA has in place of the rest of this folder.
#include "worker/link/nccl/library.h"
#include "worker/link/nccl/nccl_links.h"

namespace shoal {

absl::StatusOr<int> NcclVersion() {
  return absl::FailedPreconditionError("this shoal was built without CUDA, or without nccl.h");
}

absl::StatusOr<std::unique_ptr<NcclLinks>> NcclLinks::Create(Device& /*device*/) {
  return NcclVersion().status();
}

}  // namespace shoal
