#ifndef SHOAL_WORKER_LINK_NCCL_LIBRARY_H_
#define SHOAL_WORKER_LINK_NCCL_LIBRARY_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace shoal {

// The version of the NCCL that this process can use, such as 22809. The first call loads the file
// named by SHOAL_NCCL_LIBRARY, or else libnccl.so.2, and sets NCCL's environment variables, so make
// it before other threads read any. An error says which it is: built without CUDA, NCCL missing,
// NCCL too old, or /dev/shm too small.
absl::StatusOr<int> NcclVersion();

// 22809 is "2.28.9". Before 2.9, a version had four digits.
inline std::string NcclVersionText(int version) {
  const int major = version < 10000 ? 1000 : 10000;
  return absl::StrCat(version / major, ".", version % major / 100, ".", version % 100);
}

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_NCCL_LIBRARY_H_
