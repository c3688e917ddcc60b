// Long steps that stream experts, and the steps that pass them.

#include <deque>
#include <random>

#include "tests/coordinator/fake_pipeline.h"
#include "tests/coordinator/recorder.h"

namespace shoal {
namespace {

constexpr int kStepRows = 256;
constexpr int kStreamRows = 64;

int RowsOf(const cluster::Step& step) {
  int rows = 0;
  for (const cluster::SequenceStep& sequence : step.sequences()) rows += sequence.tokens_size();
  return rows;
}

// A stage that lets a step pass whenever `passes()` says so.
class Stage {
 public:
  Stage(int pages, const StatePools& pools, int in_flight)
      : pipeline_(pages, pools), scheduler_(0, [this] { return now_; }) {
    scheduler_.Restart({pages, kStepRows, in_flight, 10, pools, kStreamRows});
  }

  Scheduler& scheduler() { return scheduler_; }

  // Returns the step that it ran, if any.
  std::optional<cluster::Step> RunOne(bool passes) {
    for (cluster::Step step; scheduler_.NextStep(step);) steps_.push_back(step);
    if (steps_.empty()) return std::nullopt;
    const auto next =
        steps_.begin() +
        (passes && steps_.size() > 1 && steps_[0].yields() > 0 && steps_[1].overtakes() ? 1 : 0);
    overtaken += next - steps_.begin();
    cluster::Step step = std::move(*next);
    steps_.erase(next);
    now_ += absl::Milliseconds(10 + RowsOf(step));
    EXPECT_OK(scheduler_.Complete(pipeline_.Run(step)));
    return step;
  }

  int overtaken = 0;

 private:
  FakePipeline pipeline_;
  absl::Time now_;
  std::deque<cluster::Step> steps_;
  Scheduler scheduler_;
};

TEST(Yielding, APromptKeepsItsLargeStepsWhileAStreamGoesOn) {
  Stage stage(256, {}, 2);
  const auto stream = std::make_shared<Recorder>();
  const auto prompt = std::make_shared<Recorder>();
  stage.scheduler().Add(RequestFor(Counting(3), 1000, stream));
  while (stream->tokens.size() < 20) ASSERT_TRUE(stage.RunOne(false));
  stage.scheduler().Add(RequestFor(Counting(4 * kStepRows, 9), 1, prompt));
  std::vector<int> long_steps;
  for (int turn = 0; !prompt->outcome; ++turn) {
    const std::optional<cluster::Step> step = stage.RunOne(turn % 10 > 0);
    ASSERT_TRUE(step);
    if (RowsOf(*step) > 1) long_steps.push_back(RowsOf(*step));
  }
  EXPECT_THAT(long_steps, testing::ElementsAre(kStepRows, kStepRows, kStepRows, kStepRows));
  EXPECT_GE(stage.overtaken, 30);
}

TEST(Yielding, SeveralStagesDoNotCutThePromptsEndIntoStepsThatEachStream) {
  Stage stage(256, {}, 3);
  const auto prompt = std::make_shared<Recorder>();
  stage.scheduler().Add(RequestFor(Counting(3 * kStepRows, 9), 1, prompt));
  std::vector<int> steps;
  while (!prompt->outcome) steps.push_back(RowsOf(stage.RunOne(false).value()));
  EXPECT_THAT(steps, testing::ElementsAre(kStepRows, kStepRows, kStepRows));
}

TEST(Yielding, AShortPromptWaitsForNoMoreThanTheLongStepInFlight) {
  for (const int length : {kStreamRows - 10, kStreamRows + 10}) {
    Stage stage(512, {}, 1);
    const auto stream = std::make_shared<Recorder>();
    const auto prompt = std::make_shared<Recorder>();
    stage.scheduler().Add(RequestFor(Counting(3), 2000, stream));
    while (stream->tokens.size() < 20) ASSERT_TRUE(stage.RunOne(false));
    stage.scheduler().Add(RequestFor(Counting(30 * kStepRows, 9), 1, std::make_shared<Recorder>()));
    int turn = 0;
    for (; turn < 30; ++turn) stage.RunOne(turn % 15 > 0);
    stage.scheduler().Add(RequestFor(Counting(length, 5), 1, prompt));
    int rows = 0;
    for (; !prompt->outcome; ++turn) rows += RowsOf(stage.RunOne(turn % 15 > 0).value());
    EXPECT_LE(rows, 3 * kStepRows) << length;
  }
}

TEST(Yielding, NoOrderThatItAllowsChangesAToken) {
  int overtaken = 0;
  for (int seed = 0; seed < 90; ++seed) {
    std::mt19937 random(seed);
    const int pages = 24 + random() % 40;
    const StatePools pools[] = {{}, {.window = 40, .window_pages = pages}, {.slots = 12}};
    Stage stage(pages, pools[seed % 3], 1 + seed / 3 % 3);
    struct Asked {
      Request request;
      std::shared_ptr<Recorder> recorder;
      uint64_t id;
      bool cancelled = false;
    };
    std::vector<Asked> all;
    while (true) {
      if (all.size() < 14 && random() % 8 == 0) {
        const auto recorder = std::make_shared<Recorder>();
        const int length = 1 + random() % (random() % 2 == 0 ? 10 : 600);
        Request request = RequestFor(Counting(length, random() % 3), 1 + random() % 90, recorder);
        request.sampling.set_presence_penalty(random() % 2);
        all.push_back({request, recorder, stage.scheduler().Add(request)});
      }
      if (Asked* last = all.empty() ? nullptr : &all.back();
          last != nullptr && random() % 60 == 0 && !last->recorder->outcome) {
        last->cancelled = true;
        stage.scheduler().End(last->id, absl::CancelledError(""));
      }
      if (!stage.RunOne(random() % 5 > 0) && all.size() == 14) break;
    }
    for (const Asked& asked : all) {
      std::vector<int32_t> due = FakePipeline::Predictions(
          asked.request.prompt, asked.request.max_tokens, asked.request.sampling);
      due.erase(due.begin(), due.end() - asked.request.max_tokens);
      if (asked.cancelled) due.resize(asked.recorder->tokens.size());
      ASSERT_EQ(asked.recorder->tokens, due) << "seed " << seed;
    }
    overtaken += stage.overtaken;
  }
  EXPECT_GT(overtaken, 500);
}

}  // namespace
}  // namespace shoal
