#ifndef SHOAL_WORKER_FORWARD_NGRAM_READER_H_
#define SHOAL_WORKER_FORWARD_NGRAM_READER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "model/formats/chunk.h"
#include "shoal/cluster/step.pb.h"
#include "worker/forward/model_runner.h"

namespace shoal {

// Reads a step's rows of the model's n-gram tables from their files. The tokens before a step's
// own are kept by page, so they are shared, dropped and rebuilt as KV is.
class NgramReader {
 public:
  explicit NgramReader(ModelRunner& runner) : runner_(runner) {}

  // Queues them into the stream. It overwrites the scratch's `normed`.
  absl::Status Fill(const cluster::Step& step, View stream);

 private:
  void ListRows(const NgramTable& table, const cluster::Step& step);
  absl::Status DecodeRows(const TensorRef& part);

  ModelRunner& runner_;
  std::vector<Chunk> chunks_;
  std::vector<std::byte> stored_;
  std::vector<float> rows_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_FORWARD_NGRAM_READER_H_
