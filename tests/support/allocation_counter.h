#ifndef SHOAL_TESTS_SUPPORT_ALLOCATION_COUNTER_H_
#define SHOAL_TESTS_SUPPORT_ALLOCATION_COUNTER_H_

#include <cstdint>

namespace shoal {

// The calls to operator new so far, on any thread. Link shoal_allocation_counter, which replaces
// it.
int64_t AllocationCount();

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_ALLOCATION_COUNTER_H_
