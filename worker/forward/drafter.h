#ifndef SHOAL_WORKER_FORWARD_DRAFTER_H_
#define SHOAL_WORKER_FORWARD_DRAFTER_H_

#include <cstdint>
#include <vector>

#include "worker/forward/forward_pass.h"

namespace shoal {

// Runs a prediction layer or a small model behind the last stage. It reads every token that the
// stage accepts, and keeps its state under the same numbers of pages and slots. So prefix hits,
// pre-emption and failover need nothing of their own. Nothing that it gives can change a reply.
class Drafter {
 public:
  // `own` has all of the drafter. Both must outlive this.
  Drafter(ModelRunner& stage, ModelRunner& own);

  // After `pass` has sampled `result`. Adds the drafts that its step asks for.
  absl::Status Follow(ForwardPass& pass, cluster::StepResult& result);
  // What its last pass gave, with logits if the stage's step asked for them.
  const cluster::StepResult& last_pass() const { return sampled_; }

 private:
  // A run of the stage's step that the coordinator will accept.
  struct Accepted {
    const cluster::SequenceStep* run;
    int first_row;
    int32_t next_token;
  };
  // A sequence that is being drafted for.
  struct Chain {
    const cluster::SequenceStep* accepted;  // The last such run.
    const cluster::SequenceStep* asking;
    cluster::SequenceResult* result;
    bool stopped = false;
  };

  void FindAccepted(const cluster::Step& step, cluster::StepResult& result);
  absl::Status ReadAccepted(View residual);
  // Adds the row that guesses the chain's next draft, if it has the pages.
  bool AddRow(int index, int32_t token);
  // With no tokens yet. Null if `like` and `next` lack a page for those positions.
  cluster::SequenceStep* AddRun(const cluster::SequenceStep& like,
                                const cluster::SequenceStep& next, int first, int end);
  void AskToSample(const cluster::Sampling& like, cluster::SequenceStep& run) const;
  // Runs and clears the step. `hidden_rows_` are rows of `residual`, which `source` computed.
  absl::Status RunStep(ModelRunner& source, View residual);
  int32_t Known(int32_t token) const { return token < own_.spec().vocab ? token : 0; }

  ModelRunner& stage_;
  ModelRunner& own_;
  // A prediction layer's row at a position has that one's hidden state and the next one's token.
  const bool predicts_;
  NoShards no_shards_;
  ForwardPass pass_;
  Sampler sampler_;
  std::vector<Accepted> accepted_;
  std::vector<Chain> chains_;
  std::vector<int32_t> hidden_rows_;
  cluster::StepResult sampled_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_FORWARD_DRAFTER_H_
