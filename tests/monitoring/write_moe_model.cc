// Writes the synthetic MoE model, for tests that are not in C++.
#include <iostream>

#include "tests/support/synthetic_model.h"

int main(int argc, char** argv) {
  const absl::Status written = argc == 2
                                   ? shoal::WriteSyntheticModel({}, argv[1])
                                   : absl::InvalidArgumentError("usage: write_moe_model PATH");
  if (!written.ok()) std::cerr << written.message() << "\n";
  return written.ok() ? 0 : 1;
}
