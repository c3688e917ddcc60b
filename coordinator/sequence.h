#ifndef SHOAL_COORDINATOR_SEQUENCE_H_
#define SHOAL_COORDINATOR_SEQUENCE_H_

#include <cstdint>
#include <map>
#include <vector>

#include "coordinator/page_pool.h"
#include "coordinator/request.h"

namespace shoal {

// A request's tokens, and how far their KV has come. Any KV can be rebuilt from the tokens.
class Sequence {
 public:
  // `root` begins the chain of page hashes.
  Sequence(uint64_t id, Request request, PageHash root);

  uint64_t id() const { return id_; }
  const Request& request() const { return request_; }
  int unscheduled() const { return tokens_.size() - scheduled_; }
  bool in_flight() const { return computed_ < scheduled_; }
  bool decoding() const { return generated() > 0 && computed_ + 1 == tokens_.size(); }
  uint64_t last_step() const { return last_step_; }

  // Takes pages for all its tokens, from the prefix cache where it can, or else takes none.
  bool Admit(PagePool& pool);
  // Makes sure of a page for its newest token.
  bool Grow(PagePool& pool);
  // Gives its pages back, to be computed again after the next Admit().
  void Evict(PagePool& pool);
  void Unschedule() { scheduled_ = computed_; }
  void CountPreemption() { ++outcome_.preemptions; }

  // Adds its next `count` tokens to the step, and returns the number of result rows due.
  int Schedule(int count, cluster::Step& step);
  // Takes the result of its oldest `count` scheduled tokens. False if the request is over.
  bool Complete(int count, const cluster::SequenceResult& result, PagePool& pool);
  void End(absl::Status status, PagePool& pool);

 private:
  int prompt_size() const { return request_.prompt.size(); }
  int generated() const { return tokens_.size() - prompt_size(); }
  // Row p scores token p + 1 of the prompt, so rows before this one have targets.
  int scored_end() const { return request_.score_prompt ? prompt_size() - 1 : 0; }
  const PageHash& HashOfPage(int page);

  uint64_t id_;
  Request request_;
  std::vector<int32_t> tokens_;
  std::map<int32_t, int32_t> seen_;  // With penalties: each token, and how often it was generated.
  std::vector<PageHash> hashes_;     // The root, then one for each full page.
  std::vector<int32_t> pages_;
  int scheduled_ = 0;
  int computed_ = 0;
  int scored_ = 0;
  uint64_t last_step_ = 0;
  bool announced_ = false;
  Outcome outcome_;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_SEQUENCE_H_
