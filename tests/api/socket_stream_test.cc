#include "rpc/socket_stream.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

#include "shoal/cluster/cluster.pb.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

class SocketStreamTest : public testing::Test {
 protected:
  void SetUp() override {
    UniqueFd childs;
    ASSERT_OK_AND_ASSIGN(UniqueFd parents, SocketStream::OpenPair(childs));
    childs_fd_ = childs.get();
    parent_ = std::make_unique<SocketStream>(std::move(parents));
    child_ = std::make_unique<SocketStream>(std::move(childs));
  }

  static cluster::Join Named(size_t size) {
    cluster::Join message;
    message.set_name(std::string(size, 'a'));
    return message;
  }

  int childs_fd_ = -1;
  std::unique_ptr<SocketStream> parent_;
  std::unique_ptr<SocketStream> child_;
  cluster::Join read_;
};

TEST_F(SocketStreamTest, GivesEachMessageWithoutWaitingForTheNext) {
  // Empty as a heartbeat is, around the size of the reader's buffer, and beyond the socket's.
  for (const size_t size : {0, 1, 0, 8186, 8187, 8188, 8192, 5 << 20, 0}) {
    const std::jthread writer([&] { EXPECT_TRUE(child_->Write(Named(size))); });
    ASSERT_TRUE(parent_->Read(&read_));
    EXPECT_EQ(read_.name().size(), size);
  }
}

TEST_F(SocketStreamTest, APeerThatDiedInAMessageGivesNoneOfIt) {
  ASSERT_TRUE(child_->Write(Named(3)));
  const absl::string_view cut = "\x09\x12\x01z";  // Three of nine bytes, and a whole field.
  ASSERT_EQ(write(childs_fd_, cut.data(), cut.size()), cut.size());
  child_.reset();
  EXPECT_TRUE(parent_->Read(&read_));
  EXPECT_FALSE(parent_->Read(&read_));
  EXPECT_FALSE(parent_->Write(Named(1))) << "and no SIGPIPE";
}

TEST_F(SocketStreamTest, ClosingEndsTheWaitsForAFrozenPeer) {
  {
    const std::jthread writer([&] { EXPECT_FALSE(parent_->Write(Named(5 << 20))); });
    const std::jthread reader([&] { EXPECT_FALSE(parent_->Read(&read_)); });
    parent_->Close();
  }
  EXPECT_FALSE(child_->Read(&read_));
}

}  // namespace
}  // namespace shoal
