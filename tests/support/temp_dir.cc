#include "tests/support/temp_dir.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace shoal {

TempDir::TempDir() : path_(testing::TempDir() + "shoal-XXXXXX") {
  EXPECT_NE(mkdtemp(path_.data()), nullptr) << path_;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(const std::string& name, const std::string& contents) const {
  const std::filesystem::path file = Path(name);
  std::filesystem::create_directories(file.parent_path());
  EXPECT_TRUE(std::ofstream(file, std::ios::binary) << contents) << file;
  return file;
}

}  // namespace shoal
