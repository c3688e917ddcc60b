#include <iostream>

#include "cli/command.h"
#include "cli/report.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

class UnquarantineCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Required("WORKER", worker_, "Its name, as the status shows it");
    flags.Add("--server", server_, "The cluster's gRPC address");
  }

  absl::Status Run() override {
    v1::UnquarantineRequest request;
    request.set_worker(worker_);
    SHOAL_RETURN_IF_ERROR(Client(server_.ToString()).Unquarantine(request).status());
    std::cout << Printable(worker_) << " is no longer quarantined.\n";
    return absl::OkStatus();
  }

 private:
  std::string worker_;
  Address server_ = DefaultServer();
};

}  // namespace

std::unique_ptr<Command> MakeUnquarantineCommand() { return std::make_unique<UnquarantineCommand>(); }

}  // namespace shoal
