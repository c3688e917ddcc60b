#ifndef SHOAL_TESTS_SUPPORT_LOCAL_WEIGHTS_H_
#define SHOAL_TESTS_SUPPORT_LOCAL_WEIGHTS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "model/model_spec.h"
#include "model/weight_source.h"

namespace shoal {

// Reads spec.files, with no coordinator to check them against.
absl::StatusOr<std::unique_ptr<WeightSource>> OpenLocalWeights(const ModelSpec& spec);

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_LOCAL_WEIGHTS_H_
