#ifndef SHOAL_TESTS_SUPPORT_BUILT_FILES_H_
#define SHOAL_TESTS_SUPPORT_BUILT_FILES_H_

#include <cstdlib>
#include <filesystem>
#include <string>

namespace shoal {

// A path in the build's tests folder, as seen from a program in one of its subfolders.
inline std::string BuiltForTests(const std::string& path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
}

// Makes this process, and those that it starts, load the stand-in for NCCL.
inline void UseNcclStandIn() {
  setenv("SHOAL_NCCL_LIBRARY", BuiltForTests("nccl/libnccl.so.2").c_str(), /*replace=*/1);
  setenv("NCCL_SHM_DISABLE", "1", /*replace=*/1);  // It needs no /dev/shm.
}

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_BUILT_FILES_H_
