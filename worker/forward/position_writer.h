#ifndef SHOAL_WORKER_FORWARD_POSITION_WRITER_H_
#define SHOAL_WORKER_FORWARD_POSITION_WRITER_H_

#include <cstdint>
#include <vector>

#include "model/layers/layer_context.h"
#include "shoal/cluster/step.pb.h"
#include "worker/forward/model_runner.h"

namespace shoal {

// Which of a step's rows a batch has.
enum class Rows : uint8_t { kAll, kOutputs };

// Tells the device where a step's rows lie in their sequences. It allocates nothing once built.
class PositionWriter {
 public:
  PositionWriter(ModelRunner& runner, const BatchBuffers& buffers);

  // Valid until the next call. Outputs alone get no recurrent state.
  StepPositions Write(const cluster::Step& step, Rows rows);

 private:
  void AppendAngles(const cluster::Step& step, Rows rows, const RopeSpec& rope);
  PagedBatch WritePages(const cluster::Step& step, Rows rows, bool windowed);
  void WriteSlots(const cluster::Step& step, StepPositions& positions);

  ModelRunner& runner_;
  const BatchBuffers& buffers_;
  std::vector<int32_t> pages_;
  std::vector<float> angles_;
  std::vector<SequenceSpan> spans_;
  std::vector<StateSlots> slots_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_FORWARD_POSITION_WRITER_H_
