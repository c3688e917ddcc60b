#include "tests/nccl/rendezvous.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <string>

namespace shoal::stand_in {
namespace {

// An anonymous file, which leaves nothing behind however its processes end.
struct Address {
  pid_t pid;
  int fd;
  ino_t inode;
};

}  // namespace

bool CreateRendezvous(ncclUniqueId& id) {
  const int fd = memfd_create("nccl-stand-in", MFD_CLOEXEC);
  struct stat file {};
  if (fd < 0 || ftruncate(fd, sizeof(Rendezvous)) != 0 || fstat(fd, &file) != 0) return false;
  const Address address{getpid(), fd, file.st_ino};
  id = {};
  std::memcpy(&id, &address, sizeof(address));
  return true;
}

std::shared_ptr<Rendezvous> OpenRendezvous(const ncclUniqueId& id, bool owns) {
  Address address{};
  std::memcpy(&address, &id, sizeof(address));
  const std::string path =
      "/proc/" + std::to_string(address.pid) + "/fd/" + std::to_string(address.fd);
  struct stat file {};
  if (stat(path.c_str(), &file) != 0 || file.st_ino != address.inode) return nullptr;
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  void* memory = mmap(nullptr, sizeof(Rendezvous), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  if (memory == MAP_FAILED) return nullptr;
  const int owned = owns && address.pid == getpid() ? address.fd : -1;
  return {static_cast<Rendezvous*>(memory), [owned](Rendezvous* mapped) {
            munmap(mapped, sizeof(Rendezvous));
            if (owned >= 0) close(owned);
          }};
}

}  // namespace shoal::stand_in
