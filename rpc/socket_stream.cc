#include "rpc/socket_stream.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string>

#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/util/delimited_message_util.h"

namespace shoal {

absl::StatusOr<UniqueFd> SocketStream::OpenPair(UniqueFd& childs) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    return ErrnoError("cannot make a socket for a worker");
  fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  childs = UniqueFd(ends[1]);
  return UniqueFd(ends[0]);
}

bool SocketStream::Read(google::protobuf::MessageLite* message) {
  message->Clear();
  return google::protobuf::util::ParseDelimitedFromZeroCopyStream(message, &input_, nullptr);
}

// The library's own writes would raise SIGPIPE.
bool SocketStream::Write(const google::protobuf::MessageLite& message) {
  std::string bytes;
  bytes.reserve(message.ByteSizeLong() + sizeof(uint64_t));
  google::protobuf::io::StringOutputStream output(&bytes);
  if (!google::protobuf::util::SerializeDelimitedToZeroCopyStream(message, &output)) return false;
  for (absl::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) rest.remove_prefix(sent);
  }
  return true;
}

void SocketStream::Close() { shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace shoal
