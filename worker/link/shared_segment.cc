#include "worker/link/shared_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/random.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

constexpr size_t kNonceBytes = 64;
// A file that shrank under a mapping would kill its reader with SIGBUS.
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

void SharedSegment::Unmap::operator()(std::byte* data) const { munmap(data, size); }

absl::StatusOr<SharedSegment> SharedSegment::Map(UniqueFd fd, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (data == MAP_FAILED) return ErrnoError("cannot map shared memory");
  return SharedSegment(std::move(fd), static_cast<std::byte*>(data), size);
}

absl::StatusOr<SharedSegment> SharedSegment::Create(size_t bytes) {
  UniqueFd fd(memfd_create("shoal", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const size_t size = kNonceBytes + bytes;
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, kSeals) != 0) {
    return ErrnoError("cannot create shared memory");
  }
  SHOAL_ASSIGN_OR_RETURN(SharedSegment segment, Map(std::move(fd), size));
  segment.nonce() = RandomId();
  return segment;
}

absl::StatusOr<SharedSegment> SharedSegment::Open(const Handle& handle, size_t least_bytes) {
  const std::string path = absl::StrCat("/proc/", handle.pid, "/fd/", handle.fd);
  absl::Status foreign = absl::FailedPreconditionError(
      absl::StrCat("cannot open the peer's shared memory at ", path, "; use --link grpc"));
  std::error_code ignored;
  if (!std::filesystem::read_symlink(path, ignored).string().starts_with("/memfd:shoal")) {
    return foreign;
  }
  UniqueFd fd(open(path.c_str(), O_RDWR | O_CLOEXEC));
  struct stat info {};
  if (!fd.valid() || fstat(fd.get(), &info) != 0 || info.st_size < kNonceBytes + least_bytes ||
      (fcntl(fd.get(), F_GET_SEALS) & kSeals) != kSeals) {
    return foreign;
  }
  SHOAL_ASSIGN_OR_RETURN(SharedSegment segment, Map(std::move(fd), info.st_size));
  if (segment.nonce() != handle.nonce) return foreign;
  return segment;
}

SharedSegment::Handle SharedSegment::handle() const { return {getpid(), fd_.get(), nonce()}; }

std::span<std::byte> SharedSegment::bytes() const {
  return std::span(mapping_.get(), mapping_.get_deleter().size).subspan(kNonceBytes);
}

}  // namespace shoal
