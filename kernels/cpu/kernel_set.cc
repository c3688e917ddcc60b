#include "kernels/cpu/kernel_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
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

namespace avxvnni {
PanelKernel BlockPanel(DType type);
PanelKernel GridPanel(DType type);
}  // namespace avxvnni
namespace amx {
PanelKernel TilePanel(DType type);
}

namespace {

struct CpuidLeaf {
  explicit CpuidLeaf(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

// Linux saves the tiles only for a process that has asked, and refuses if it cannot.
bool MayUseTiles() {
  constexpr unsigned kTileAndInt8 = 3U << 24;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return (CpuidLeaf(7).edx & kTileAndInt8) == kTileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

KernelSet VbmiSet() {
  KernelSet set = avx512::kKernelSet;
  set.name = "avx512vbmi";
  set.grid_panel = avx512vbmi::GridPanel;
  return set;
}

}  // namespace

KernelSet AmxSet() {
  KernelSet set = VbmiSet();
  set.name = "amx";
  set.tile_panel = amx::TilePanel;
  return set;
}

KernelSet AvxVnniSet() {
  KernelSet set = avx2::kKernelSet;
  set.name = "avxvnni";
  set.block_panel = avxvnni::BlockPanel;
  set.grid_panel = avxvnni::GridPanel;
  return set;
}

std::vector<KernelSet> SupportedKernelSets() {
  // These builtins also check that the system saves the registers.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      (CpuidLeaf(1).ecx & bit_F16C) == 0)
    return {};
  std::vector<KernelSet> sets;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    if (__builtin_cpu_supports("avx512vbmi")) {
      if (MayUseTiles()) sets.push_back(AmxSet());
      sets.push_back(VbmiSet());
    }
    sets.push_back(avx512::kKernelSet);
  }
  if ((CpuidLeaf(7, 1).eax & bit_AVXVNNI) != 0) sets.push_back(AvxVnniSet());
  sets.push_back(avx2::kKernelSet);
  return sets;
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
