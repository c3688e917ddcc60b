#include "worker/link/shared_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/host.h"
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
  // It is aligned, so that it can have huge pages.
  void* room = mmap(nullptr, size + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return ErrnoError("cannot map shared memory");
  munmap(room, size + kHugePageBytes);
  std::byte* hint =
      static_cast<std::byte*>(room) + -reinterpret_cast<uintptr_t>(room) % kHugePageBytes;
  void* data = mmap(hint, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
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
  const std::string path = absl::StrCat("/proc/", handle.pid(), "/fd/", handle.fd());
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
  if (segment.nonce() != handle.nonce()) return foreign;
  return segment;
}

SharedSegment::Handle SharedSegment::handle() const {
  Handle handle;
  handle.set_pid(getpid());
  handle.set_fd(fd_.get());
  handle.set_nonce(nonce());
  return handle;
}

// Most systems give shared memory huge pages only so, and only where a small one is present.
void SharedSegment::UseHugePages() const {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, since Linux 6.1.
  const size_t size = mapping_.get_deleter().size;
  for (size_t at = kNonceBytes; at < size; at += kHugePageBytes) mapping_.get()[at] = {};
  madvise(mapping_.get(), size, kCollapse);  // Only a hint: small pages work too.
}

std::span<std::byte> SharedSegment::bytes() const {
  return std::span(mapping_.get(), mapping_.get_deleter().size).subspan(kNonceBytes);
}

}  // namespace shoal
