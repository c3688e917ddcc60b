// Parses and renders mutated templates under AddressSanitizer and UndefinedBehaviorSanitizer.
//
//   template_fuzz_test [RUNS [SEED]]

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "model/text/jinja/json_input.h"
#include "model/text/jinja/operators.h"
#include "model/text/jinja/template.h"
#include "tests/text/golden_files.h"

namespace shoal::jinja {
namespace {

// No template holds this character, so wherever it is output, it must be marked as the caller's.
constexpr absl::string_view kTracer = "☃";
constexpr absl::string_view kVariables = R"({
  "s": " ☃a, b☃\n", "n": 7, "xs": [3, 1, 2], "nothing": null, "odd": "%s☃{}\"'<",
  "d": {"☃": "☃", "a": [true, null, 1.5], "b": {}}, "people": [{"name": "☃", "age": 3}]})";
constexpr absl::string_view kSplices =
    "{{ }} {% %} {%- -%} {# #} ' \" \\ ( ) [ ] { } , : . | * ** - ~ % // = \n \xff \xe4\xb8 "
    "0 -1 9223372036854775807 (-9223372036854775807-1) 1e308 (1e308*9) (1e308*9*0) 99999 '' "
    "'\xf0\x9f' [] s d xs odd none missing loop [::-1] .pop() .append(xs) |list |tojson";

class Mutator {
 public:
  Mutator(std::vector<std::string> seeds, uint32_t seed)
      : seeds_(std::move(seeds)), splices_(absl::StrSplit(kSplices, ' ')), random_(seed) {}

  std::string Next() {
    std::string text = Pick(seeds_);
    for (size_t edits = 1 + Below(3); edits > 0; --edits) {
      const size_t at = Below(text.size() + 1);
      const std::string& other = Pick(seeds_);
      switch (Below(8)) {
        case 0:
          text.erase(at, Below(12));
          break;
        case 1:
          text.insert(at, other.substr(Below(other.size()), Below(40)));
          break;
        case 2:
          text.insert(at, Pick(splices_));
          break;
        case 3:
          text.insert(at, 1, static_cast<char>(Below(256)));
          break;
        default: {  // Swapping whole words keeps many templates valid, so that they get rendered.
          const Word mine = WordAt(text, at);
          const Word theirs = WordAt(other, Below(other.size()));
          text.replace(mine.begin, mine.size,
                       Below(2) ? Pick(splices_) : other.substr(theirs.begin, theirs.size));
        }
      }
    }
    return text;
  }

 private:
  struct Word {
    size_t begin;
    size_t size;
  };

  static Word WordAt(const std::string& text, size_t at) {
    constexpr char kBetween[] = " ()[]{}|,.:=%";
    const size_t inside = std::min(text.find_first_not_of(kBetween, at), text.size());
    const size_t begin = text.find_last_of(kBetween, inside) + 1;
    return {begin, text.find_first_of(kBetween, begin) - begin};
  }

  size_t Below(size_t bound) { return random_() % bound; }
  const std::string& Pick(const std::vector<std::string>& from) { return from[Below(from.size())]; }

  std::vector<std::string> seeds_;
  std::vector<std::string> splices_;
  std::mt19937 random_;
};

std::vector<std::string> ReadSeeds() {
  std::stringstream file;
  file << std::ifstream(GoldenPath("jinja_cases.json")).rdbuf();
  Runtime rt;
  const Value cases = GetAttribute(rt, ParseJson(rt, file.str()).value(), "cases");
  std::vector<std::string> seeds;
  for (const Value& entry : cases.items()) seeds.emplace_back(entry.items()[0].bytes());
  return seeds;
}

absl::StatusOr<TracedText> Render(const std::string& source) {
  const absl::StatusOr<Template> parsed = Template::Parse(source);
  if (!parsed.ok()) return parsed.status();
  Runtime rt({.steps = 20'000, .text_bytes = 1 << 16, .memory_bytes = 1 << 20});
  return parsed->Render(rt, ParseJson(rt, kVariables).value(), absl::UnixEpoch());
}

bool IsSound(const absl::StatusOr<TracedText>& result) {
  if (!result.ok()) return absl::StartsWith(result.status().message(), "line ");
  for (size_t at = 0; (at = result->bytes().find(kTracer, at)) != absl::string_view::npos; ++at) {
    if (result->OriginOf(at, 1) != Origin::kCaller) return false;
  }
  return true;
}

int Fuzz(int runs, uint32_t seed) {
  Mutator mutator(ReadSeeds(), seed);
  int rendered = 0;
  for (int run = 0; run < runs; ++run) {
    const std::string source = mutator.Next();
    const absl::StatusOr<TracedText> result = Render(source);
    if (!IsSound(result)) {
      std::printf("An error without a line, or text of the wrong origin, from:\n%s\n",
                  source.c_str());
      return EXIT_FAILURE;
    }
    rendered += result.ok();
  }
  std::printf("%d of %d templates rendered\n", rendered, runs);
  // With fewer, the mutations would be testing the parser alone.
  return rendered > runs / 20 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace shoal::jinja

int main(int argc, char** argv) {
  return shoal::jinja::Fuzz(argc > 1 ? std::stoi(argv[1]) : 30'000,
                            argc > 2 ? std::stoi(argv[2]) : 1);
}
