#ifndef SHOAL_TESTS_SUPPORT_TEMP_DIR_H_
#define SHOAL_TESTS_SUPPORT_TEMP_DIR_H_

#include <string>

namespace shoal {

// A new folder, removed with its contents on destruction.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string Path(const std::string& name) const { return path_ + "/" + name; }
  // Creates missing folders, and returns the file's path.
  std::string Write(const std::string& name, const std::string& contents) const;

 private:
  std::string path_;
};

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_TEMP_DIR_H_
