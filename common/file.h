#ifndef SHOAL_COMMON_FILE_H_
#define SHOAL_COMMON_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace shoal {

// Owns a file descriptor.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A regular file, open for reading. Thread-safe. Every error names the path.
class File {
 public:
  static absl::StatusOr<File> Open(const std::string& path);

  // Fills all of `out`; DATA_LOSS if the file ends first.
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const;

  // Begins to bring these bytes into the system's cache.
  void ReadAhead(uint64_t offset, size_t size) const;

  uint64_t size() const { return size_; }
  const std::string& path() const { return path_; }

 private:
  File(std::string path, UniqueFd fd, uint64_t size)
      : path_(std::move(path)), fd_(std::move(fd)), size_(size) {}

  std::string path_;
  UniqueFd fd_;
  uint64_t size_;
};

// Reads to the end, so it also suits /proc and pipes. Refuses more than `limit` bytes.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit = size_t{1} << 30);
// The same for an open descriptor. Errors call it `name`.
absl::StatusOr<std::string> ReadToEnd(int fd, const std::string& name,
                                      size_t limit = size_t{1} << 30);

// "what: <the text of errno>", with a fitting code.
absl::Status ErrnoError(const std::string& what);

}  // namespace shoal

#endif  // SHOAL_COMMON_FILE_H_
