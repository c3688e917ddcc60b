// The patterns are those that each model's publisher ships with its tokenizer.

#include "model/text/pre_tokenizers.h"

#include <array>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "model/formats/metadata.h"

namespace shoal {
namespace {

constexpr absl::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kQwen2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kKimiK2 =
    R"([\p{Han}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kDeepSeekV3Cjk = R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)";
constexpr absl::string_view kDeepSeekV3Words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr absl::string_view kDeepSeekCjk = R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)";
constexpr absl::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+)";
constexpr absl::string_view kDeepSeekCasedLetters =
    R"(\s?[A-Za-z\x{b5}\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1ba}\x{1bc}-\x{1bf}\x{1c4}-\x{293})"
    R"(\x{295}-\x{2af}\x{370}-\x{373}\x{376}\x{377}\x{37b}-\x{37d}\x{37f}\x{386}\x{388}-\x{38a})"
    R"(\x{38c}\x{38e}-\x{3a1}\x{3a3}-\x{3f5}\x{3f7}-\x{481}\x{48a}-\x{52f}\x{531}-\x{556})"
    R"(\x{10a0}-\x{10c5}\x{13a0}-\x{13f5}\x{13f8}-\x{13fd}\x{1c90}-\x{1cba}\x{1cbd}-\x{1cbf})"
    R"(\x{1d00}-\x{1d2b}\x{1d6b}-\x{1d77}\x{1d79}-\x{1d9a}\x{1e00}-\x{1f15}\x{1f18}-\x{1f1d})"
    R"(\x{1f20}-\x{1f45}\x{1f48}-\x{1f4d}\x{1f50}-\x{1f57}\x{1f59}\x{1f5b}\x{1f5d})"
    R"(\x{1f5f}-\x{1f7d}\x{1f80}-\x{1fb4}\x{1fb6}-\x{1fbc}\x{1fbe}\x{1fc2}-\x{1fc4})"
    R"(\x{1fc6}-\x{1fcc}\x{1fd0}-\x{1fd3}\x{1fd6}-\x{1fdb}\x{1fe0}-\x{1fec}\x{1ff2}-\x{1ff4})"
    R"(\x{1ff6}-\x{1ffc}\x{2102}\x{2107}\x{210a}-\x{2113}\x{2115}\x{2119}-\x{211d}\x{2124})"
    R"(\x{2126}\x{2128}\x{212a}-\x{212d}\x{212f}-\x{2134}\x{2139}\x{213c}-\x{213f})"
    R"(\x{2145}-\x{2149}\x{214e}\x{2183}\x{2184}\x{2c00}-\x{2c7b}\x{2c7e}-\x{2ce4})"
    R"(\x{2ceb}-\x{2cee}\x{2cf2}\x{2cf3}\x{a640}-\x{a66d}\x{a680}-\x{a69b}\x{a722}-\x{a76f})"
    R"(\x{a771}-\x{a787}\x{a78b}-\x{a78e}\x{ab70}-\x{abbf}\x{fb00}-\x{fb06}\x{fb13}-\x{fb17})"
    R"(\x{ff21}-\x{ff3a}\x{ff41}-\x{ff5a}\x{10400}-\x{1044f}\x{104b0}-\x{104d3})"
    R"(\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}\x{118a0}-\x{118df})"
    R"(\x{1e900}-\x{1e943}]+)";

struct PreTokenizer {
  absl::string_view names;                    // between spaces
  std::array<absl::string_view, 6> patterns;  // those not needed are empty
  bool nfc = false;
  bool prefer_whole_words = false;
  bool wants_bos = false;  // unless the file says otherwise
};

constexpr PreTokenizer kPreTokenizers[] = {
    {.names = "gpt-2 phi-2", .patterns = {kGpt2Pattern}},
    {.names = "refact smollm starcoder command-r", .patterns = {R"(\p{N})", kGpt2Pattern}},
    {.names = "llama-bpe llama3 llama-v3",
     .patterns = {kLlama3},
     .prefer_whole_words = true,
     .wants_bos = true},
    {.names = "glm4 glm5", .patterns = {kLlama3}, .prefer_whole_words = true},
    {.names = "dbrx smaug-bpe", .patterns = {kLlama3}},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {kQwen2}, .nfc = true},
    {.names = "qwen35", .patterns = {kQwen35}, .nfc = true},
    {.names = "tekken pixtral",
     .patterns = {kTekken},
     .prefer_whole_words = true,
     .wants_bos = true},
    {.names = "gpt-4o", .patterns = {kGpt4o}, .prefer_whole_words = true},
    {.names = "minimax-m2", .patterns = {kGpt4o}},
    {.names = "kimi-k2", .patterns = {kKimiK2}, .prefer_whole_words = true},
    {.names = "deepseek-v3 joyai-llm",
     .patterns = {R"(\p{N}{1,3})", kDeepSeekV3Cjk, kDeepSeekV3Words}},
    {.names = "deepseek-llm",
     .patterns = {R"([\r\n])", kDeepSeekCasedLetters, kDeepSeekPunctuation, R"(\s+$)", kDeepSeekCjk,
                  R"(\p{N})"}},
    {.names = "deepseek-coder",
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, R"(\p{N})"}},
};

}  // namespace

absl::Status UsePreTokenizer(absl::string_view name, TextSpec& spec) {
  std::string known;
  for (const PreTokenizer& family : kPreTokenizers) {
    if (absl::StrContains(absl::StrCat(" ", family.names, " "), absl::StrCat(" ", name, " "))) {
      for (const absl::string_view pattern : family.patterns) {
        if (!pattern.empty()) spec.tokenizer.split_patterns.emplace_back(pattern);
      }
      spec.tokenizer.nfc = family.nfc;
      spec.tokenizer.prefer_whole_words = family.prefer_whole_words;
      spec.text_wants_bos = family.wants_bos;
      return absl::OkStatus();
    }
    absl::StrAppend(&known, " ", family.names);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown pre-tokenizer ", Quoted(name), "; Shoal knows:", known));
}

}  // namespace shoal
