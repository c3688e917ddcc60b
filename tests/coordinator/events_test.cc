#include "coordinator/monitoring/events.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class EventsTest : public testing::Test {
 protected:
  v1::WorkerStatus& Join(const std::string& name, uint64_t incarnation) {
    v1::WorkerStatus& worker = *now_.status.add_workers();
    worker.set_name(name);
    worker.set_state("spare");
    worker.set_address("h:1");
    now_.details[name].incarnation = incarnation;
    return worker;
  }

  // Since the last call. A fault begins with "!".
  std::vector<std::string> News() {
    time_ += absl::Seconds(1);
    now_.events = EventsUpTo(now_, before_, time_);
    before_ = now_;
    std::vector<std::string> news;
    for (const ClusterEvent& event : now_.events) {
      if (event.time == time_) news.push_back((event.fault ? "!" : "") + event.text);
    }
    return news;
  }

  Snapshot before_;
  Snapshot now_;
  absl::Time time_;
};

TEST_F(EventsTest, FollowAWorkerAndTellEachThingOnce) {
  v1::WorkerStatus& worker = Join("a", 1);
  EXPECT_THAT(News(), ElementsAre("a joined from h:1"));
  worker.set_state("serving");
  EXPECT_THAT(News(), IsEmpty());
  worker.set_drained(true);
  EXPECT_THAT(News(), ElementsAre("a is drained"));
  worker.set_drained(false);
  EXPECT_THAT(News(), ElementsAre("a is no longer drained"));
  worker.set_state("quarantined");
  worker.set_quarantine_cause("canary");
  EXPECT_THAT(News(), ElementsAre("!a is quarantined: canary"));
  EXPECT_THAT(News(), IsEmpty());
  worker.set_state("spare");
  EXPECT_THAT(News(), ElementsAre("a is readmitted"));
  now_.status.clear_workers();
  EXPECT_THAT(News(), ElementsAre("a has left"));
}

TEST_F(EventsTest, ALostWorkerIsForgottenQuietly) {
  v1::WorkerStatus& worker = Join("a", 1);
  News();
  worker.set_state("lost");
  now_.details["a"].lost_cause = "silence";
  EXPECT_THAT(News(), ElementsAre("!a is lost: silence"));
  EXPECT_THAT(News(), IsEmpty());
  now_.status.clear_workers();
  EXPECT_THAT(News(), IsEmpty());
}

TEST_F(EventsTest, ARestartBetweenTwoSnapshotsIsSeen) {
  Join("a", 1);
  News();
  now_.details["a"].incarnation = 2;
  EXPECT_THAT(News(), ElementsAre("a joined again from h:1"));
}

TEST_F(EventsTest, TellOfLinksWhoseFaultsHaveGrown) {
  v1::LinkFault& link = *now_.status.add_link_faults();
  link.set_from("a");
  link.set_to("b");
  link.set_damaged_frames(1);
  EXPECT_THAT(News(), ElementsAre("!The link from a to b damaged a frame"));
  link.set_failed_connections(1);
  EXPECT_THAT(News(), ElementsAre("!The link from a to b failed"));
}

TEST_F(EventsTest, TellOfPlansAndReplicas) {
  now_.status.set_ready(true);
  now_.status.set_epoch(1);
  v1::ReplicaStatus& replica = *now_.status.add_replicas();
  replica.set_id(1);
  replica.set_ready(true);
  EXPECT_THAT(News(), ElementsAre("Serving under plan 1"));
  replica.set_ready(false);
  EXPECT_THAT(News(), ElementsAre("!Replica 1 has stopped, and the others go on"));
  now_.status.set_epoch(2);
  EXPECT_THAT(News(), ElementsAre("Serving under plan 2"));
  now_.status.set_ready(false);
  now_.status.set_detail("a step stalled");
  EXPECT_THAT(News(), ElementsAre("!Serving has stopped: a step stalled"));
  EXPECT_THAT(News(), IsEmpty());
  now_.status.set_ready(true);
  EXPECT_THAT(News(), ElementsAre("Serving under plan 2"));
  now_.status.set_ready(false);
  now_.loading = true;
  EXPECT_THAT(News(), ElementsAre("Serving pauses for a new plan"));
}

TEST_F(EventsTest, OnlyTheLatestAreKept) {
  for (size_t i = 0; i <= kMostEvents; ++i) {
    Join(absl::StrCat("w", i), i + 1);
    News();
  }
  ASSERT_EQ(now_.events.size(), kMostEvents);
  EXPECT_EQ(now_.events.front().text, "w1 joined from h:1");
}

}  // namespace
}  // namespace shoal
