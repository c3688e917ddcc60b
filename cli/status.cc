#include <iostream>

#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/report.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

class StatusCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Add("--server", server_, "The cluster's gRPC address");
    flags.Switch("--json", json_, "Print one JSON object");
  }

  absl::Status Run() override {
    const Client client(server_.ToString());
    if (!json_) return PrintCluster(client, std::cout);
    SHOAL_ASSIGN_OR_RETURN(const v1::ClusterStatus status, client.GetClusterStatus());
    std::cout << ToJson(status) << "\n";
    return absl::OkStatus();
  }

 private:
  Address server_ = DefaultServer();
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace shoal
