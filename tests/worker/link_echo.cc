// A peer to kill or freeze: `link_echo KIND` prints its address, and returns each frame of one
// link.

#include <iostream>

#include "common/status_macros.h"
#include "tests/worker/link_end.h"

namespace shoal {
namespace {

absl::Status Echo(const char* kind) {
  LinkEnd end(kind, /*card=*/1);
  std::cout << end.Listen() << '\n' << std::flush;
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<Link> link, end.Accept());
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(const Frame frame, end.Await(*link));
    SHOAL_RETURN_IF_ERROR(link->Send(frame));
  }
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  return argc == 2 && absl::IsUnavailable(shoal::Echo(argv[1])) ? 0 : 1;
}
