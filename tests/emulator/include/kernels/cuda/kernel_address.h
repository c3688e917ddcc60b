#ifndef SHOAL_TESTS_EMULATOR_INCLUDE_KERNELS_CUDA_KERNEL_ADDRESS_H_
#define SHOAL_TESTS_EMULATOR_INCLUDE_KERNELS_CUDA_KERNEL_ADDRESS_H_

#include <cstddef>
#include <utility>

#include "tests/emulator/thread.h"

namespace shoal::cuda {

template <typename... Parameters>
const void* KernelAddress(void (*kernel)(Parameters...)) {
  static constexpr size_t kSizes[] = {sizeof(Parameters)..., 0};
  const auto call = [](const void* address, void* const* arguments) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      reinterpret_cast<void (*)(Parameters...)>(const_cast<void*>(address))(
          *static_cast<Parameters*>(arguments[kIndex])...);
    }
    (std::index_sequence_for<Parameters...>());
  };
  const auto* address = reinterpret_cast<const void*>(kernel);
  emulator::RegisterKernel(address, {call, kSizes});
  return address;
}

}  // namespace shoal::cuda

#endif  // SHOAL_TESTS_EMULATOR_INCLUDE_KERNELS_CUDA_KERNEL_ADDRESS_H_
