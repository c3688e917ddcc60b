#ifndef SHOAL_MODEL_TEXT_JINJA_TEMPLATE_H_
#define SHOAL_MODEL_TEXT_JINJA_TEMPLATE_H_

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "model/text/jinja/runtime.h"
#include "model/text/jinja/value.h"
#include "model/text/traced_text.h"

namespace shoal::jinja {

struct Node;

// A parsed template, in the dialect that Hugging Face transformers sets up. Immutable and
// thread-safe. Every error is INVALID_ARGUMENT and begins with "line N: ".
class Template {
 public:
  static absl::StatusOr<Template> Parse(absl::string_view source);

  // `variables` is a dict made by `runtime`. `now`, in UTC, is what strftime_now() formats.
  absl::StatusOr<TracedText> Render(Runtime& runtime, const Value& variables, absl::Time now) const;

 private:
  explicit Template(std::shared_ptr<const Node> root) : root_(std::move(root)) {}

  std::shared_ptr<const Node> root_;
};

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_TEMPLATE_H_
