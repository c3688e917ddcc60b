#ifndef SHOAL_KERNELS_CPU_SIMD_AMX_H_
#define SHOAL_KERNELS_CPU_SIMD_AMX_H_

#include "kernels/cpu/simd/avx512vbmi.h"

// Every CPU with AMX has the VBMI layer, which unpacks weights for its tiles.
namespace shoal::cpu::amx {

using namespace avx512vbmi;  // NOLINT(google-build-using-namespace): this layer extends that one.
using avx512::Pin;

}  // namespace shoal::cpu::amx

#endif  // SHOAL_KERNELS_CPU_SIMD_AMX_H_
