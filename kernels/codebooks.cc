#include "kernels/codebooks.h"

namespace shoal {
#include "kernels/codebooks.inc"
}  // namespace shoal
