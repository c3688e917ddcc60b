#include "coordinator/sequence.h"

#include <algorithm>

#include "common/size.h"
#include "kernels/shapes.h"

namespace shoal {

Sequence::Sequence(uint64_t id, Request request, PageHash root)
    : id_(id), request_(std::move(request)), tokens_(request_.prompt), hashes_{root} {
  const cluster::Sampling& sampling = request_.sampling;
  if (sampling.repetition_penalty() != 1 || sampling.presence_penalty() != 0 ||
      sampling.frequency_penalty() != 0) {
    for (const int32_t token : tokens_) seen_[token] = 0;
  }
}

const PageHash& Sequence::HashOfPage(int page) {
  while (hashes_.size() <= page + 1) {
    const size_t first = (hashes_.size() - 1) * kPageTokens;
    hashes_.push_back(NextPageHash(hashes_.back(), std::span(tokens_).subspan(first, kPageTokens)));
  }
  return hashes_[page + 1];
}

bool Sequence::Admit(PagePool& pool) {
  // A row whose logits are still wanted must run, even if its KV is cached.
  const int skippable = scored_ < scored_end() ? scored_ : tokens_.size() - 1;
  const int pages = CeilDiv<int>(tokens_.size(), kPageTokens);
  int taken = pages;
  while (pages_.size() < skippable / kPageTokens) {
    const std::optional<int32_t> page = pool.Find(HashOfPage(pages_.size()));
    if (!page) break;
    pages_.push_back(*page);
    if (pool.InUse(*page)) --taken;
  }
  if (taken > pool.available()) {
    pages_.clear();
    return false;
  }
  for (const int32_t page : pages_) pool.Acquire(page);
  scheduled_ = computed_ = pages_.size() * kPageTokens;
  if (!announced_) outcome_.cached_tokens = computed_;
  while (pages_.size() < pages) pages_.push_back(*pool.Allocate());
  return true;
}

bool Sequence::Grow(PagePool& pool) {
  if (tokens_.size() <= pages_.size() * kPageTokens) return true;
  const std::optional<int32_t> page = pool.Allocate();
  if (page) pages_.push_back(*page);
  return page.has_value();
}

void Sequence::Evict(PagePool& pool) {
  // Last page first: the cache then loses the end of a prefix before its start.
  for (; !pages_.empty(); pages_.pop_back()) pool.Release(pages_.back());
  scheduled_ = computed_ = 0;
}

int Sequence::Schedule(int count, cluster::Step& step) {
  const int first = scheduled_;
  const int end = scheduled_ += count;
  last_step_ = step.id();
  cluster::SequenceStep& work = *step.add_sequences();
  work.set_id(id_);
  if (!std::exchange(announced_, true)) work.set_request_id(request_.id);
  work.set_first_position(first);
  work.mutable_tokens()->Add(tokens_.begin() + first, tokens_.begin() + end);
  work.mutable_pages()->Add(pages_.begin(), pages_.begin() + CeilDiv(end, kPageTokens));
  work.set_alternatives(request_.alternatives);
  for (int row = std::max(first, scored_); row < std::min(end, scored_end()); ++row) {
    work.add_targets(tokens_[row + 1]);
  }
  // The last row samples even if no token is wanted, since outputs belong to a step's last rows.
  if (end < tokens_.size()) return work.targets_size();
  cluster::Sampling& sampling = *work.mutable_sampling() = request_.sampling;
  for (const auto& [token, times] : seen_) {
    sampling.add_seen_tokens(token);
    sampling.add_seen_counts(times);
  }
  return work.targets_size() + 1;
}

bool Sequence::Complete(int count, const cluster::SequenceResult& result, PagePool& pool) {
  for (int page = computed_ / kPageTokens; page < (computed_ + count) / kPageTokens; ++page) {
    pool.Publish(pages_[page], HashOfPage(page));
  }
  computed_ += count;
  for (const cluster::RowResult& row : result.rows()) {
    if (scored_ < scored_end()) {
      ++scored_;
      request_.observer->OnPromptToken(row);
      continue;
    }
    if (request_.max_tokens == 0) return false;
    tokens_.push_back(row.token());
    if (!seen_.empty()) ++seen_[row.token()];
    return request_.observer->OnToken(row) && generated() < request_.max_tokens;
  }
  return true;
}

void Sequence::End(absl::Status status, PagePool& pool) {
  Evict(pool);
  outcome_.status = std::move(status);
  request_.observer->OnEnd(outcome_);
}

}  // namespace shoal
