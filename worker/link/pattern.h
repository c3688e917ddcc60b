#ifndef SHOAL_WORKER_LINK_PATTERN_H_
#define SHOAL_WORKER_LINK_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace shoal {

// kPatternBytes that test a link: solid words, a walking one, a walking zero, and noise from
// `seed`.
std::vector<std::byte> LinkPattern(uint64_t seed);

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_PATTERN_H_
