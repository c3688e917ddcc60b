#ifndef SHOAL_KERNELS_CUDA_KERNEL_ADDRESS_H_
#define SHOAL_KERNELS_CUDA_KERNEL_ADDRESS_H_

namespace shoal::cuda {

// What the runtime knows a kernel by. The emulator replaces this file, to learn the parameters.
template <typename... Parameters>
const void* KernelAddress(void (*kernel)(Parameters...)) {
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_KERNEL_ADDRESS_H_
