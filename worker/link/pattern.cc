#include "worker/link/pattern.h"

#include <random>

#include "worker/link/link.h"

namespace shoal {

std::vector<std::byte> LinkPattern(uint64_t seed) {
  std::vector<uint64_t> words;
  for (int bit = 0; bit < 64; ++bit) {
    words.insert(words.end(), {0, ~uint64_t{0}, uint64_t{1} << bit, ~(uint64_t{1} << bit)});
  }
  std::mt19937_64 noise(seed);
  while (words.size() < kPatternBytes / sizeof(uint64_t)) words.push_back(noise());
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

}  // namespace shoal
