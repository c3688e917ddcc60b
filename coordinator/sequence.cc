#include "coordinator/sequence.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "common/rounding.h"
#include "kernels/shapes.h"

namespace shoal {
namespace {

uint64_t DigestOf(const cluster::RowResult& row) {
  uint64_t digest = uint64_t{std::bit_cast<uint32_t>(row.logprob())} << 32 | row.token();
  const auto add = [&](const auto& values) {
    if (values.empty()) return;
    digest = XXH3_64bits_withSeed(values.data(), values.size() * sizeof(values[0]), digest);
  };
  add(row.alternative_tokens());
  add(row.alternative_logprobs());
  add(row.logits());
  return digest;
}

}  // namespace

Sequence::Sequence(uint64_t id, Request request, PageHash root)
    : id_(id),
      request_(std::move(request)),
      tokens_(request_.prompt),
      seen_(SeenBefore(prompt_size())),
      hashes_{root},
      next_output_(first_output()) {}

Sequence::Seen Sequence::SeenBefore(int end) const {
  const cluster::Sampling& sampling = request_.sampling;
  Seen seen;
  if (sampling.repetition_penalty() != 1 || sampling.presence_penalty() != 0 ||
      sampling.frequency_penalty() != 0) {
    for (int i = 0; i < end; ++i) seen[tokens_[i]] += i >= prompt_size() ? 1 : 0;
  }
  return seen;
}

int Sequence::next_run() const {
  const int next_sampled = std::max({scheduled_, next_output_, prompt_size() - 1});
  return std::min(next_sampled + 1 - scheduled_, unscheduled());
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
  const int skippable = nan ? 0 : next_output_;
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
  publishes_ = true;
}

void Sequence::CountPreemption() {
  ++outcome_.preemptions;
  request_.observer->OnPreempted();
}

int Sequence::Schedule(int count, cluster::Step& step) {
  const int first = scheduled_;
  const int end = scheduled_ += count;
  last_step_ = step.id();
  cluster::SequenceStep& work = *step.add_sequences();
  work.set_id(id_);
  if (!std::exchange(announced_, true)) {
    work.set_request_id(request_.id);
    request_.observer->OnStart(outcome_.cached_tokens);
  }
  work.set_first_position(first);
  work.mutable_tokens()->Add(tokens_.begin() + first, tokens_.begin() + end);
  work.mutable_pages()->Add(pages_.begin(), pages_.begin() + CeilDiv(end, kPageTokens));
  work.set_alternatives(request_.alternatives);
  for (int row = std::max(first, next_output_); row < std::min(end, prompt_size() - 1); ++row) {
    work.add_targets(tokens_[row + 1]);
  }
  // The last row samples even if no token is wanted, since outputs belong to a step's last rows.
  if (end < prompt_size() || end <= next_output_) return work.targets_size();
  cluster::Sampling& sampling = *work.mutable_sampling() = request_.sampling;
  const Seen earlier = end < tokens_.size() ? SeenBefore(end) : Seen();
  for (const auto& [token, times] : end < tokens_.size() ? earlier : seen_) {
    sampling.add_seen_tokens(token);
    sampling.add_seen_counts(times);
  }
  return work.targets_size() + 1;
}

std::optional<absl::Status> Sequence::Complete(int count, const cluster::SequenceResult& result,
                                               PagePool& pool) {
  for (int page = computed_ / kPageTokens; page < (computed_ + count) / kPageTokens; ++page) {
    if (publishes_) pool.Publish(pages_[page], HashOfPage(page));
  }
  computed_ += count;
  for (const cluster::RowResult& row : result.rows()) {
    const int position = ++next_output_;
    if (const int index = position - 1 - first_output(); index < sent_.size()) {
      if (sent_[index] == DigestOf(row)) continue;
      return absl::DataLossError(absl::StrCat(
          "a faulty worker has been evicted, and the reply does not come out the same from ",
          position < prompt_size() ? "the prompt's scores"
                                   : absl::StrCat("token ", position - prompt_size() + 1),
          " on; send the request again"));
    }
    sent_.push_back(DigestOf(row));
    if (position < prompt_size()) {
      request_.observer->OnPromptToken(row);
      continue;
    }
    if (request_.max_tokens == 0) return absl::OkStatus();
    tokens_.push_back(row.token());
    if (!seen_.empty()) ++seen_[row.token()];
    if (!request_.observer->OnToken(row) || generated() == request_.max_tokens)
      return absl::OkStatus();
  }
  return std::nullopt;
}

void Sequence::End(absl::Status status, PagePool& pool) {
  Evict(pool);
  outcome_.status = std::move(status);
  request_.observer->OnEnd(outcome_);
}

}  // namespace shoal
