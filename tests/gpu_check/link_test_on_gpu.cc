// The suite of every link, on two real cards. The bundle has the real NCCL in the stand-in's place.

#include "tests/worker/link_test.h"

namespace shoal {
namespace {

INSTANTIATE_TEST_SUITE_P(TwoCards, LinkTest, testing::Values("nccl"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace shoal
