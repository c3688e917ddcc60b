#include "common/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"

namespace shoal {

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);
}

absl::Status ErrnoError(const std::string& what) { return absl::ErrnoToStatus(errno, what); }

absl::StatusOr<File> File::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info {};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoError(path);
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": not a regular file"));
  }
  return File(path, std::move(fd), info.st_size);
}

void File::ReadAhead(uint64_t offset, size_t size) const {
  // Linux cuts a hint down to the device's read-ahead, which is at least this by default.
  constexpr size_t kHintBytes = 128 << 10;
  for (size_t done = 0; done < size; done += kHintBytes) {
    posix_fadvise(fd_.get(), static_cast<off_t>(offset + done),
                  static_cast<off_t>(std::min(kHintBytes, size - done)), POSIX_FADV_WILLNEED);
  }
}

absl::Status File::ReadAt(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ErrnoError(path_);
    if (count == 0) {
      return absl::DataLossError(absl::StrCat(path_, ": the file is cut off at byte ", offset));
    }
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoError(path);
  return ReadToEnd(fd.get(), path, limit);
}

absl::StatusOr<std::string> ReadToEnd(int fd, const std::string& name, size_t limit) {
  std::string contents;
  std::array<char, 1 << 16> chunk;
  while (true) {
    const ssize_t count = read(fd, chunk.data(), chunk.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ErrnoError(name);
    if (count == 0) return contents;
    if (contents.size() + count > limit) {
      return absl::InvalidArgumentError(absl::StrCat(name, ": larger than ", limit, " bytes"));
    }
    contents.append(chunk.data(), count);
  }
}

}  // namespace shoal
