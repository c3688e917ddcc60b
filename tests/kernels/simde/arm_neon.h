#ifndef SHOAL_TESTS_KERNELS_SIMDE_ARM_NEON_H_
#define SHOAL_TESTS_KERNELS_SIMDE_ARM_NEON_H_

// Stands in for the compiler's header of this name.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/arm/neon.h>

#endif  // SHOAL_TESTS_KERNELS_SIMDE_ARM_NEON_H_
