#include "kernels/cpu/kernel_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace shoal::cpu {

#if defined(__x86_64__)

namespace avx2 {
extern const KernelSet kKernelSet;
}
namespace avx512 {
extern const KernelSet kKernelSet;
}
namespace avx512vbmi {
PanelKernel GridPanel(DType type);
}

std::vector<KernelSet> SupportedKernelSets() {
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  // These builtins also check that the system saves the registers.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      (features & bit_F16C) == 0)
    return {};
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    if (!__builtin_cpu_supports("avx512vbmi")) return {avx512::kKernelSet, avx2::kKernelSet};
    KernelSet vbmi = avx512::kKernelSet;
    vbmi.name = "avx512vbmi";
    vbmi.grid_panel = avx512vbmi::GridPanel;
    return {vbmi, avx512::kKernelSet, avx2::kKernelSet};
  }
  return {avx2::kKernelSet};
}

#elif defined(__aarch64__)

namespace neon {
extern const KernelSet kKernelSet;
}

std::vector<KernelSet> SupportedKernelSets() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {};
  return {neon::kKernelSet};
}

#else

std::vector<KernelSet> SupportedKernelSets() { return {}; }

#endif

}  // namespace shoal::cpu
