#ifndef SHOAL_CLI_FLAGS_REQUEST_FLAGS_H_
#define SHOAL_CLI_FLAGS_REQUEST_FLAGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

struct PromptFlag {
  void Declare(Flags& flags);
  // Takes all of standard input as the text, if none was given.
  absl::Status Read();

  std::optional<std::string> text;
};

// How `run`, `chat` and `generate` ask for a reply. In a chat, /set takes the same names.
class RequestFlags {
 public:
  void Declare(Flags& flags);

  // Fails if the flags contradict each other.
  absl::StatusOr<v1::GenerationOptions> Options() const;
  // Also fails if a value is out of range for such a model.
  absl::Status Check(int vocab, int context) const;

  const std::optional<std::string>& system() const { return system_; }
  const std::string& template_kwargs() const { return template_kwargs_; }
  const std::vector<v1::Image>& images() const { return images_; }
  void ForgetImages() { images_.clear(); }
  bool raw() const { return raw_; }
  bool json() const { return json_; }

 private:
  std::optional<std::string> system_;
  std::string template_kwargs_;
  std::vector<v1::Image> images_;
  bool raw_ = false;
  bool json_ = false;
  bool ignore_eos_ = false;
  bool prompt_logprobs_ = false;
  std::optional<int> logprobs_;
  std::optional<int> max_tokens_;
  std::optional<int> top_k_;
  std::optional<float> temperature_;
  std::optional<float> top_p_;
  std::optional<float> min_p_;
  std::optional<float> repetition_penalty_;
  std::optional<float> presence_penalty_;
  std::optional<float> frequency_penalty_;
  v1::GenerationOptions parsed_;  // The seed, stop strings, biases and format.
};

}  // namespace shoal

#endif  // SHOAL_CLI_FLAGS_REQUEST_FLAGS_H_
