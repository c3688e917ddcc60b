#ifndef SHOAL_TESTS_MODEL_PLANTED_ERRORS_H_
#define SHOAL_TESTS_MODEL_PLANTED_ERRORS_H_

#include <map>
#include <string>

#include "model/model_spec.h"

namespace shoal {

// The model with one mistake each, by name, in every part that it has and not all models have.
std::map<std::string, ModelSpec> WithPlantedErrors(const ModelSpec& right);

}  // namespace shoal

#endif  // SHOAL_TESTS_MODEL_PLANTED_ERRORS_H_
