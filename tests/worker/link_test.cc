#include <future>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "shoal/cluster/step.pb.h"
#include "tests/support/status_matchers.h"
#include "worker/link/connector.h"
#include "worker/link/framing.h"
#include "worker/peer.h"

namespace shoal {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(60);

std::vector<std::byte> RandomBytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

// Sleeps on the bell as the engine does, so a wake-up that is lost makes the test time out.
template <typename End>
absl::StatusOr<Frame> Await(End& end, const Doorbell& bell) {
  const absl::Time deadline = absl::Now() + kPatience;
  for (uint32_t seen = bell.rings(); absl::Now() < deadline; seen = bell.rings()) {
    SHOAL_RETURN_IF_ERROR(end.Flush());
    SHOAL_ASSIGN_OR_RETURN(const std::optional<Frame> frame, end.Receive());
    if (frame) return *frame;
    bell.Wait(seen, kPatience);
  }
  return absl::DeadlineExceededError("no frame came");
}

// The parameter is the ring size, which is zero for gRPC.
class LinkTest : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(
        listener_,
        LinkListener::Start({"127.0.0.1", 0}, 2, far_bell_, [this](AcceptedLink accepted) {
          if (accepted.epoch == 7) {
            accepted_.set_value(std::move(accepted));
          }
        }));
    ASSERT_OK_AND_ASSIGN(
        near_, DialLink({listener_->address().ToString(), 1, 2, 7, GetParam()}, near_bell_));
    AcceptedLink accepted = accepted_.get_future().get();
    EXPECT_EQ(accepted.peer_incarnation, 1);
    far_ = std::move(accepted.link);
    EXPECT_STREQ(near_->kind(), GetParam() == 0 ? "grpc" : "shm");
    EXPECT_STREQ(far_->kind(), near_->kind());
  }

  Doorbell near_bell_ = *Doorbell::Create();
  Doorbell far_bell_ = *Doorbell::Create();
  std::promise<AcceptedLink> accepted_;
  std::unique_ptr<LinkListener> listener_;
  std::unique_ptr<Link> near_;
  std::unique_ptr<Link> far_;
};

INSTANTIATE_TEST_SUITE_P(Each, LinkTest, testing::Values(0, 65536),
                         [](const auto& info) { return info.param == 0 ? "Grpc" : "Shm"; });

TEST_P(LinkTest, BothEndsSendFramesOfAnySizeAtOnce) {
  std::vector<size_t> sizes = {0, 1, (1 << 20) - 48, 1 << 20, 40 << 20};
  std::mt19937 random(1);
  while (sizes.size() < 200) sizes.push_back(random() % (1 << random() % 19));
  const auto exchange = [&](Link& link, const Doorbell& bell) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_OK(
          link.Send({FrameKind::kHandOff, i, 5, RandomBytes(i, 0), RandomBytes(sizes[i], i)}));
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_OK_AND_ASSIGN(const Frame frame, Await(link, bell));
      ASSERT_EQ(frame.epoch, i);
      ASSERT_EQ(frame.incarnation, 5);
      ASSERT_TRUE(std::vector(frame.description.begin(), frame.description.end()) ==
                  RandomBytes(i, 0));
      ASSERT_TRUE(std::vector(frame.payload.begin(), frame.payload.end()) ==
                  RandomBytes(sizes[i], i));
    }
    // Neither end may stop flushing before the other has everything.
    ASSERT_OK(link.Send({FrameKind::kRequestNotice}));
    ASSERT_OK(Await(link, bell));
    ASSERT_OK(link.Flush());
  };
  const std::jthread far([&] { exchange(*far_, far_bell_); });
  exchange(*near_, near_bell_);
}

TEST_P(LinkTest, WakesASleepingPeerEveryTime) {
  constexpr int kTrips = 300;
  const std::jthread echo([&] {
    for (int trip = 0; trip < kTrips; ++trip) {
      ASSERT_OK_AND_ASSIGN(const Frame frame, Await(*far_, far_bell_));
      ASSERT_OK(far_->Send(frame));
    }
  });
  for (uint64_t trip = 0; trip < kTrips; ++trip) {
    absl::SleepFor(absl::Microseconds(3 * trip));  // Sweeps across the end of the spin.
    ASSERT_OK(near_->Send({FrameKind::kExpertCall, trip}));
    ASSERT_OK_AND_ASSIGN(const Frame frame, Await(*near_, near_bell_));
    ASSERT_EQ(frame.epoch, trip);
  }
}

TEST_P(LinkTest, TheDiallerNoticesAPeerThatHasGone) {
  far_.reset();
  EXPECT_THAT(Await(*near_, near_bell_), FailsWith("connection was lost"));
}

TEST_P(LinkTest, TheListenerNoticesAPeerThatHasGone) {
  near_.reset();
  EXPECT_THAT(Await(*far_, far_bell_), FailsWith("connection was lost"));
}

TEST_P(LinkTest, RefusesAnotherIncarnationAndAClosedPort) {
  const DialRequest request{listener_->address().ToString(), 1, 3, 8, GetParam()};
  EXPECT_THAT(DialLink(request, near_bell_), FailsWith("another process answered"));
  listener_.reset();
  EXPECT_TRUE(absl::IsUnavailable(DialLink(request, near_bell_).status()));
}

TEST_P(LinkTest, APeerDropsStaleFrames) {
  Peer peer("near", {.epoch = 7, .own_incarnation = 2, .peer_incarnation = 1}, std::move(far_));
  ASSERT_OK(near_->Send({FrameKind::kHandOff, 6, 1}));
  ASSERT_OK(near_->Send({FrameKind::kHandOff, 7, 9}));
  ASSERT_OK(near_->Send({FrameKind::kExpertCall, 7, 1}));
  ASSERT_OK_AND_ASSIGN(const Frame frame, Await(peer, far_bell_));
  EXPECT_EQ(frame.kind, FrameKind::kExpertCall);
}

TEST(Framing, CatchesEveryFlippedBit) {
  const std::vector<std::byte> body = RandomBytes(40, 1);
  const Frame frame{FrameKind::kHandOff, 3, 4, std::span(body).first(9),
                    std::span(body).subspan(9)};
  const EncodedFrame encoded(frame);
  std::vector<std::byte> wire;
  for (const auto part : encoded.parts()) wire.insert(wire.end(), part.begin(), part.end());
  for (size_t bit = 0; bit < 8 * wire.size(); ++bit) {
    std::vector<std::byte> damaged = wire;
    damaged[bit / 8] ^= std::byte{1} << bit % 8;
    std::span<const std::byte> unread = damaged;
    const auto read = [&](std::span<std::byte> to) {
      const size_t count = std::min(to.size(), unread.size());
      std::copy_n(unread.begin(), count, to.begin());
      unread = unread.subspan(count);
      return count;
    };
    ASSERT_THAT(FrameAssembler().Next(read), FailsWith("checksum")) << bit;
  }
}

TEST(SharedSegment, OpensOnlyWhatItsHandleNames) {
  ASSERT_OK_AND_ASSIGN(const SharedSegment segment, SharedSegment::Create(128));
  const auto [pid, fd, nonce] = segment.handle();
  EXPECT_OK(SharedSegment::Open({pid, fd, nonce}, 128));
  EXPECT_THAT(SharedSegment::Open({pid, fd, nonce}, 129), FailsWith("--link grpc"));
  EXPECT_THAT(SharedSegment::Open({pid, fd, nonce + 1}, 128), FailsWith("--link grpc"));
  EXPECT_THAT(SharedSegment::Open({pid, 1, nonce}, 128), FailsWith("--link grpc"));
}

}  // namespace
}  // namespace shoal
