#ifndef SHOAL_RPC_SOCKET_STREAM_H_
#define SHOAL_RPC_SOCKET_STREAM_H_

#include <utility>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "google/protobuf/io/zero_copy_stream_impl.h"
#include "google/protobuf/message_lite.h"

namespace shoal {

// Messages to and from a child process, over a pair of sockets. It reads and writes as a gRPC
// stream does, and wakes far fewer threads for each message. One thread may read while another
// writes.
class SocketStream {
 public:
  // The parent's end. `childs` is inherited: close it once the child has started.
  static absl::StatusOr<UniqueFd> OpenPair(UniqueFd& childs);

  explicit SocketStream(UniqueFd socket) : socket_(std::move(socket)), input_(socket_.get()) {}

  // Both wait, and return false once either side has closed or died.
  bool Read(google::protobuf::MessageLite* message);
  bool Write(const google::protobuf::MessageLite& message);
  // From any thread. It ends those waits, on both sides.
  void Close();

 private:
  const UniqueFd socket_;
  google::protobuf::io::FileInputStream input_;
};

}  // namespace shoal

#endif  // SHOAL_RPC_SOCKET_STREAM_H_
