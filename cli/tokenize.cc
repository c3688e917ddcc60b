#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/standard_input.h"
#include "common/status_macros.h"
#include "model/checkpoint.h"
#include "model/text/text_codec.h"

namespace shoal {
namespace {

class TokenizeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Required("MODEL", model_, "A model, or a GGUF file with only a vocabulary");
  }

  absl::Status Run() override {
    SHOAL_ASSIGN_OR_RETURN(const std::string path, FetchModel(model_));
    SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(path));
    SHOAL_ASSIGN_OR_RETURN(const TextCodec codec,
                           TextCodec::Load(checkpoint, {.without_chat = true}));
    SHOAL_ASSIGN_OR_RETURN(const std::string text, ReadStandardInput());
    SHOAL_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, codec.Encode(text, {}));
    std::cout << "[" << absl::StrJoin(ids, ", ") << "]\n";
    return absl::OkStatus();
  }

 private:
  std::string model_;
};

}  // namespace

std::unique_ptr<Command> MakeTokenizeCommand() { return std::make_unique<TokenizeCommand>(); }

}  // namespace shoal
