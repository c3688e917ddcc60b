// Where drafts come from, and when they are worth checking.

#include <deque>
#include <random>

#include "coordinator/scheduler/scheduler.h"
#include "tests/coordinator/fake_pipeline.h"
#include "tests/coordinator/recorder.h"

namespace shoal {
namespace {

using testing::ElementsAre;

Draft NgramsAfter(const std::vector<int32_t>& text, int most) {
  NgramSource source;
  for (size_t size = 1; size <= text.size(); ++size) source.OnToken(std::span(text).first(size));
  return source.Propose(text, most);
}

TEST(Ngrams, CopyWhatFollowedTheLongestMatchAndTheLatestOfEquals) {
  EXPECT_THAT(NgramsAfter({1, 2, 3, 4, 5, 9, 2, 3, 6, 1, 2, 3}, 2).tokens, ElementsAre(4, 5));
  EXPECT_THAT(NgramsAfter({2, 3, 4, 2, 3, 5, 8, 2, 3}, 1).tokens, ElementsAre(5));
  EXPECT_THAT(NgramsAfter({7, 1, 2, 1, 2}, 5).tokens, ElementsAre(1, 2, 1, 2, 1));
  EXPECT_THAT(NgramsAfter({1, 2, 3, 1}, 5).tokens, ElementsAre());
}

// Stages of equal length, whose steps take the time of their rows. The model writes `reply`.
class TimedPipeline {
 public:
  struct Costs {
    double row_share = 0.02;  // Of a step of one row, for each further row.
    double believed_row_share = row_share;
    int stages = 1;
  };

  TimedPipeline(const Costs& costs, bool speculates) : costs_(costs), free_at_(costs.stages) {
    Scheduler::Limits limits{1024, 512, costs.stages};
    if (speculates) limits.speculation = CheapDrafts(0, costs.believed_row_share);
    limits.speculation.drafter = false;
    scheduler_.Restart(limits);
  }

  // Returns the seconds that all take.
  // The reply to each of `first` is all zeros.
  double Run(const std::vector<int32_t>& prompt, const std::vector<int32_t>& reply, int requests,
             const std::vector<Request>& first = {}) {
    for (const Request& request : first) scheduler_.Add(request);
    const auto recorder = std::make_shared<Recorder>();
    for (int i = 0; i < requests; ++i)
      scheduler_.Add(
          RequestFor(prompt, reply.size(), i == 0 ? recorder : std::make_shared<Recorder>()));
    std::deque<std::pair<cluster::Step, double>> in_flight;
    for (double began = -1;; in_flight.pop_front()) {
      for (cluster::Step step; scheduler_.NextStep(step);)
        in_flight.emplace_back(step, EndOf(step));
      if (first.empty() ? scheduler_.running() == 0 : recorder->outcome.has_value()) {
        EXPECT_EQ(recorder->tokens, reply);
        return now_ - began;
      }
      const auto& [step, end] = in_flight.front();
      cluster::StepResult result;
      result.set_id(step.id());
      for (const cluster::SequenceStep& run : step.sequences()) {
        cluster::SequenceResult& out = *result.add_sequences();
        out.set_id(run.id());
        const size_t next = run.first_position() + run.tokens_size();
        const bool loops = run.id() % RequestQueue::kBackground <= first.size();
        if (run.has_sampling())
          out.add_rows()->set_token(loops ? 0 : reply.at(next - prompt.size()));
      }
      now_ = end;
      EXPECT_OK(scheduler_.Complete(result));
      if (began < 0 && !recorder->tokens.empty()) began = now_;
    }
  }

  int64_t drafts() const {
    return scheduler_.draft_counts().accepted + scheduler_.draft_counts().rejected;
  }

 private:
  double EndOf(const cluster::Step& step) {
    int rows = 0;
    for (const cluster::SequenceStep& run : step.sequences()) rows += run.tokens_size();
    double at = step.after() != 0 ? free_at_.back() : now_;
    for (double& free_at : free_at_)
      at = free_at = std::max(at, free_at) + (1 + costs_.row_share * (rows - 1)) / costs_.stages;
    return at;
  }

  const Costs costs_;
  std::vector<double> free_at_;  // By stage.
  double now_ = 0;
  Scheduler scheduler_{0, [this] { return absl::UnixEpoch() + absl::Seconds(now_); }};
};

double GainOf(const TimedPipeline::Costs& costs, const std::vector<int32_t>& prompt,
              const std::vector<int32_t>& reply, int requests = 1) {
  return TimedPipeline(costs, false).Run(prompt, reply, requests) /
         TimedPipeline(costs, true).Run(prompt, reply, requests);
}

// From so few tokens, short matches abound and foretell nothing.
std::vector<int32_t> Babble(int size, int seed, int vocab = 8) {
  std::mt19937 random(seed);
  std::vector<int32_t> text(size);
  for (int32_t& token : text) token = random() % vocab;
  return text;
}

TEST(Speculation, ACopyWithAChangeGoesManyTokensAStep) {
  const std::vector<int32_t> file = Babble(600, 1, 1000);
  std::vector<int32_t> changed = file;
  changed.erase(changed.begin() + 300, changed.begin() + 305);
  EXPECT_GT(GainOf({}, file, changed), 10);
  EXPECT_GT(GainOf({.row_share = 0.3}, file, changed), 2.5);
}

TEST(Speculation, DraftsThatMissCostNearlyNothing) {
  for (const int requests : {1, 16}) {
    for (const double share : {0.02, 0.3, 0.7})
      EXPECT_GT(GainOf({share}, Babble(50, 1), Babble(600, 2), requests), 0.98) << share;
  }
}

TEST(Speculation, StopsUnderLoadAndWhereRowsProveDearerThanPlanned) {
  const std::vector<int32_t> file = Babble(200, 1, 1000);
  TimedPipeline loaded({.row_share = 0.3}, true);
  loaded.Run(file, file, 48);
  EXPECT_LT(loaded.drafts(), 48) << "but for the last few to end";

  // Half of the guesses after a match are right.
  const std::vector<int32_t> reply = Babble(1000, 2, 2);
  EXPECT_GT(GainOf({}, {5}, reply), 1.3);
  EXPECT_GT(GainOf({.row_share = 1, .believed_row_share = 0.1}, {5}, reply), 0.9);
}

TEST(Speculation, OneRequestsDraftsSlowAnotherLittleAndABatchRowsNotAtAll) {
  const std::vector<int32_t> prose = Babble(200, 1, 1000);
  for (const bool background : {false, true}) {
    const auto seconds = [&](bool speculates) {
      Request looping = RequestFor({0}, 20000, std::make_shared<Recorder>());
      looping.background = background;
      return TimedPipeline({.row_share = 0.1}, speculates).Run({5}, prose, 1, {looping});
    };
    EXPECT_LE(seconds(true) / seconds(false), background ? 1.001 : 1.5);
  }
}

TEST(Speculation, ABatchJobDoesNotStopOthersDrafts) {
  const std::vector<int32_t> file = Babble(300, 1, 1000);
  for (const auto& [rows, prompt] : {std::pair(2, 2000), std::pair(100, 1)}) {
    std::vector<Request> batch;
    for (int i = 0; i < rows; ++i) {
      batch.push_back(RequestFor(Babble(prompt, i), 200, std::make_shared<Recorder>()));
      batch.back().background = true;
    }
    const auto seconds = [&](bool speculates) {
      return TimedPipeline({}, speculates).Run(file, file, 1, batch);
    };
    EXPECT_GT(seconds(false) / seconds(true), 5) << rows;
  }
}

TEST(Speculation, ADrafterThatWasHeldUpIsAskedAgain) {
  DraftPolicy policy(CheapDrafts());
  const auto step = [&](double drafter_seconds) {
    const int tokens = policy.DrafterTokens(1, std::vector{0.7}, 31);
    policy.OnStepDone(1, false, 1.0);
    if (tokens > 0) policy.OnDrafted(tokens, tokens * drafter_seconds);
    return tokens > 0;
  };
  ASSERT_TRUE(step(5));
  int pause = 0;
  while (pause < 1000 && !step(0.05)) ++pause;
  EXPECT_THAT(pause, testing::AllOf(testing::Gt(100), testing::Lt(1000)));
  ASSERT_TRUE(step(50));
  EXPECT_TRUE(step(0.05)) << "once it is known, one slow turn stops nothing";
}

TEST(Speculation, DraftsFillTheStagesThatOneRequestLeavesIdle) {
  const std::vector<int32_t> file = Babble(1500, 1, 1000);
  EXPECT_GT(GainOf({.row_share = 0.3, .stages = 3}, file, file),
            2 * GainOf({.row_share = 0.3}, file, file));
}

}  // namespace
}  // namespace shoal
