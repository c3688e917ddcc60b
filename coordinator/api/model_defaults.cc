#include "coordinator/api/model_defaults.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/json_text.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "coordinator/api/request_check.h"
#include "model/formats/json_file.h"
#include "model/hub/ollama.h"

namespace shoal {
namespace {

using Json = nlohmann::json;
using Defaults = v1::ModelDefaults;
using Names = std::initializer_list<absl::string_view>;

constexpr size_t kMaxLayerBytes = 8 << 20;
constexpr size_t kShownBytes = 60;

// The names of transformers, llama.cpp and Ollama never clash, so one table reads them all.
constexpr struct {
  absl::string_view name;
  void (Defaults::*set)(double);
} kNumbers[] = {{"temperature", &Defaults::set_temperature},
                {"temp", &Defaults::set_temperature},
                {"top_p", &Defaults::set_top_p},
                {"min_p", &Defaults::set_min_p},
                {"repetition_penalty", &Defaults::set_repetition_penalty},
                {"repeat_penalty", &Defaults::set_repetition_penalty},
                {"penalty_repeat", &Defaults::set_repetition_penalty},
                {"presence_penalty", &Defaults::set_presence_penalty},
                {"penalty_present", &Defaults::set_presence_penalty},
                {"frequency_penalty", &Defaults::set_frequency_penalty},
                {"penalty_freq", &Defaults::set_frequency_penalty}};

bool IsOneOf(absl::string_view name, Names names) { return std::ranges::count(names, name) > 0; }

bool IsPenaltyWindow(absl::string_view name) {
  return IsOneOf(name, {"penalty_last_n", "repeat_last_n"});
}

// Whether a setting that Shoal lacks would leave every reply as it is.
bool IsHarmless(absl::string_view name, const Json& value) {
  if (absl::StartsWith(name, "_") || absl::StartsWith(name, "output_") ||
      absl::EndsWith(name, "_token_id") ||
      IsOneOf(name, {"transformers_version", "use_cache", "cache_implementation",
                     "return_dict_in_generate", "trust_remote_code", "num_keep",
                     // These only tune a sampler that another setting turns on.
                     "mirostat_tau", "mirostat_eta", "xtc_threshold", "dry_base"})) {
    return true;
  }
  if (IsPenaltyWindow(name)) return value == 0 || value == -1;
  if (IsOneOf(name,
              {"typical_p", "typ_p", "tfs_z", "num_beams", "num_beam_groups", "guidance_scale",
               "length_penalty", "num_return_sequences", "encoder_repetition_penalty"})) {
    return value == 1;
  }
  return value.empty() || value == 0 || value == false;
}

bool IsWhole(const Json& value) {
  return value.is_number() && value == std::trunc(value.get<double>()) &&
         std::abs(value.get<double>()) <= std::numeric_limits<int32_t>::max();
}

// Sets one default, or says why it cannot.
absl::Status ReadSetting(const std::string& name, const Json& value, int vocab,
                         Defaults& defaults) {
  const auto expect = [](bool right, const char* kind) {
    return right ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrCat("it must be ", kind));
  };
  if (const auto* number = std::ranges::find(kNumbers, name, [](auto& row) { return row.name; });
      number != std::end(kNumbers)) {
    SHOAL_RETURN_IF_ERROR(expect(value.is_number(), "a number"));
    (defaults.*number->set)(value.get<double>());
  } else if (IsOneOf(name, {"top_k", "seed", "max_new_tokens", "num_predict"})) {
    SHOAL_RETURN_IF_ERROR(expect(IsWhole(value), "an integer of 32 bits"));
    // Negative numbers stand for no limit, and for a random seed.
    const int32_t whole = value.get<int32_t>();
    if (name == "top_k") {
      defaults.set_top_k(std::max(whole, 0));
    } else if (name == "seed") {
      if (whole >= 0) defaults.set_seed(whole);
    } else if (whole > 0) {
      defaults.set_max_tokens(whole);
    }
  } else if (IsOneOf(name, {"stop", "stop_strings"})) {
    defaults.clear_stop();
    for (const Json& stop : value) {  // A lone string is visited too.
      SHOAL_RETURN_IF_ERROR(expect(stop.is_string(), "a list of strings"));
      if (!stop.get<std::string>().empty()) defaults.add_stop(stop.get<std::string>());
    }
  } else if (name == "suppress_tokens") {
    for (const Json& token : value) {
      SHOAL_RETURN_IF_ERROR(expect(IsWhole(token), "a list of token ids"));
      defaults.add_suppressed_tokens(token.get<int32_t>());
    }
  } else if (name == "do_sample") {
    return expect(value.is_boolean(), "true or false");
  } else if (!IsHarmless(name, value)) {
    return absl::UnimplementedError(IsPenaltyWindow(name) ? "penalties look at every token"
                                    : IsOneOf(name, {"num_ctx", "max_length"})
                                        ? "the context is set by --context"
                                        : "Shoal has no such setting");
  }
  return CheckRequest({0}, WithDefaults({}, defaults), vocab, /*context=*/2).status();
}

void NoteNotApplied(absl::string_view source, absl::string_view name, const Json& value,
                    absl::string_view why, Defaults& defaults) {
  defaults.add_not_applied(ToValidUtf8(absl::StrCat(
      "the default ", name.substr(0, kShownBytes), " ",
      json_text::Dump(value).substr(0, kShownBytes), " in ", source, " is not applied: ", why)));
}

void ReadSettings(const std::string& source, const Json& settings, int vocab, Defaults& defaults) {
  const std::string before = defaults.SerializeAsString();
  for (const auto& [name, value] : settings.items()) {
    if (value.is_null()) continue;
    Defaults changed = defaults;
    if (const absl::Status status = ReadSetting(name, value, vocab, changed); status.ok()) {
      defaults = std::move(changed);
    } else {
      NoteNotApplied(source, name, value, status.message(), defaults);
    }
  }
  // These overrule others, wherever in the file they stand.
  if (JsonMember(settings, "do_sample") == false) defaults.set_temperature(0);
  if (JsonMember(settings, "penalty_last_n") == 0 || JsonMember(settings, "repeat_last_n") == 0) {
    defaults.clear_repetition_penalty();
    defaults.clear_presence_penalty();
    defaults.clear_frequency_penalty();
  }
  if (defaults.SerializeAsString() != before) defaults.add_sources(source);
}

// GGUF has 32-bit floats, and 0.6 is meant by the one that is nearest.
double AsWritten(double number) {
  char digits[32];
  const char* end = std::to_chars(std::begin(digits), std::end(digits), float(number)).ptr;
  std::from_chars(digits, end, number);
  return number;
}

Json GgufSettings(const Metadata& metadata) {
  Json settings = Json::object();
  for (const auto& [key, value] : metadata.entries()) {
    absl::string_view name = key;
    if (!absl::ConsumePrefix(&name, name == "tokenizer.ggml.suppress_tokens" ? "tokenizer.ggml."
                                                                             : "general.sampling."))
      continue;
    Json& json = settings[std::string(name)];
    std::visit([&](const auto& held) { json = held; }, value);
    if (json.is_number_float()) json = AsWritten(json.get<double>());
  }
  return settings;
}

absl::Status ReadOpeningMessages(const std::string& path, Defaults& defaults) {
  SHOAL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxLayerBytes));
  const absl::StatusOr<Json> messages = ParseJson(text);
  SHOAL_RETURN_IF_ERROR(WithContext(messages.status(), path));
  for (const Json& entry : *messages) {
    const Json& role = JsonMember(entry, "role");
    const Json& content = JsonMember(entry, "content");
    if (!role.is_string() || !content.is_string()) {
      return absl::InvalidArgumentError(path + ": a message lacks its role or its content");
    }
    v1::ChatMessage& message = *defaults.add_messages();
    message.set_role(role.get<std::string>());
    message.set_content(content.get<std::string>());
  }
  return absl::OkStatus();
}

absl::Status ReadModelfile(const std::string& name, int vocab, Defaults& defaults) {
  constexpr char kSource[] = "the Modelfile";
  SHOAL_ASSIGN_OR_RETURN(const OllamaLayers layers, FindOllamaLayers(name, OllamaStores()));
  if (!layers.parameters.empty()) {
    SHOAL_ASSIGN_OR_RETURN(const Json parameters, ReadJsonFile(layers.parameters));
    ReadSettings(kSource, parameters, vocab, defaults);
  }
  if (!layers.system.empty()) {
    SHOAL_ASSIGN_OR_RETURN(const std::string text, ReadFile(layers.system, kMaxLayerBytes));
    defaults.set_system_prompt(ToValidUtf8(text));
  }
  if (!layers.messages.empty())
    SHOAL_RETURN_IF_ERROR(ReadOpeningMessages(layers.messages, defaults));
  if ((!layers.system.empty() || !layers.messages.empty()) &&
      std::ranges::count(defaults.sources(), kSource) == 0) {
    defaults.add_sources(kSource);
  }
  return absl::OkStatus();
}

// A reply's text has no control tokens, so a stop string can only be one whole.
void NoteUnreachableStops(const TextCodec& codec, Defaults& defaults) {
  for (const std::string& stop : defaults.stop()) {
    const std::vector<int32_t> tokens = codec.Encode(stop, {}).value_or(std::vector<int32_t>());
    if (std::ranges::any_of(tokens, [&](int32_t token) {
          return codec.IsControl(token) && !codec.EndsGeneration(token) &&
                 std::ranges::count(defaults.stop(), codec.Piece(token)) == 0;
        })) {
      NoteNotApplied(*defaults.sources().rbegin(), "stop", stop,
                     "it joins a control token to other text", defaults);
    }
  }
}

}  // namespace

absl::StatusOr<Defaults> ReadModelDefaults(const std::string& name, const Checkpoint& checkpoint,
                                           const TextCodec& codec) {
  Defaults defaults;
  const int vocab = codec.size();
  if (checkpoint.format == Checkpoint::Format::kGguf) {
    ReadSettings("general.sampling", GgufSettings(checkpoint.metadata), vocab, defaults);
  } else if (const auto file = ReadJsonFile(checkpoint.path + "/generation_config.json");
             !absl::IsNotFound(file.status())) {
    SHOAL_RETURN_IF_ERROR(file.status());
    ReadSettings("generation_config.json", *file, vocab, defaults);
  }
  if (absl::string_view rest = name; absl::ConsumePrefix(&rest, "ollama:")) {
    SHOAL_RETURN_IF_ERROR(WithContext(ReadModelfile(std::string(rest), vocab, defaults), name));
  }
  NoteUnreachableStops(codec, defaults);
  return defaults;
}

v1::GenerationOptions WithDefaults(const v1::GenerationOptions& given, const Defaults& defaults) {
  v1::GenerationOptions options;
  v1::SamplingParams& sampling = *options.mutable_sampling();
  if (defaults.has_temperature()) sampling.set_temperature(defaults.temperature());
  if (defaults.has_top_k()) sampling.set_top_k(defaults.top_k());
  if (defaults.has_top_p()) sampling.set_top_p(defaults.top_p());
  if (defaults.has_min_p()) sampling.set_min_p(defaults.min_p());
  if (defaults.has_repetition_penalty())
    sampling.set_repetition_penalty(defaults.repetition_penalty());
  if (defaults.has_presence_penalty()) sampling.set_presence_penalty(defaults.presence_penalty());
  if (defaults.has_frequency_penalty())
    sampling.set_frequency_penalty(defaults.frequency_penalty());
  for (const int32_t token : defaults.suppressed_tokens())
    (*sampling.mutable_logit_bias())[token] = -std::numeric_limits<float>::infinity();
  if (given.sampling().has_fallback_seed()) sampling.set_seed(given.sampling().fallback_seed());
  if (defaults.has_seed()) sampling.set_seed(defaults.seed());
  if (defaults.has_max_tokens()) options.set_max_tokens(defaults.max_tokens());
  // A model's stop strings mark the end of its text.
  if (given.stop().empty() && !given.no_default_stop() && !given.ignore_eos()) {
    *options.mutable_stop() = defaults.stop();
  }
  options.MergeFrom(given);
  return options;
}

}  // namespace shoal
