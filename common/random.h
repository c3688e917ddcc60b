#ifndef SHOAL_COMMON_RANDOM_H_
#define SHOAL_COMMON_RANDOM_H_

#include <cstdint>
#include <random>

namespace shoal {

// From the system's entropy: for ids, nonces and seeds.
inline uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace shoal

#endif  // SHOAL_COMMON_RANDOM_H_
