#include "model/text/jinja/json_input.h"

#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

namespace shoal::jinja {
namespace {

// Builds values straight from the parser's events, which keeps the order of keys.
class ValueBuilder : public nlohmann::json::json_sax_t {
 public:
  explicit ValueBuilder(Runtime& rt) : rt_(rt), open_(1) {}

  absl::StatusOr<Value> Finish() const {
    if (!rt_.ok()) return absl::InvalidArgumentError(rt_.error());
    if (!error_.empty()) return absl::InvalidArgumentError(error_);
    return open_[0].items[0];
  }

  bool null() override { return Add(Value::None()); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_integer(int64_t value) override { return Add(Value::Int(value)); }
  bool number_unsigned(uint64_t value) override {
    return Add(value > std::numeric_limits<int64_t>::max() ? Value::Float(value)
                                                           : Value::Int(value));
  }
  bool number_float(double value, const std::string&) override { return Add(Value::Float(value)); }
  bool string(std::string& value) override { return Add(rt_.String(value, Origin::kCaller)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool end_object() override { return Close(Kind::kDict); }
  bool end_array() override { return Close(Kind::kList); }

  bool key(std::string& name) override {
    Container& object = open_.back();
    const auto [entry, is_new] = object.positions.emplace(name, object.keys.size());
    if (is_new) object.keys.push_back(rt_.String(name, Origin::kCaller));
    object.next = entry->second;
    return true;
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) override {
    error_ = "not valid JSON, at byte " + std::to_string(position);
    return false;
  }

 private:
  struct Container {
    std::vector<Value> keys;
    std::vector<Value> items;
    std::map<std::string, size_t> positions;
    size_t next = 0;  // a repeated key replaces its earlier value
  };

  bool Add(const Value& value) {
    Container& container = open_.back();
    if (container.next == container.items.size()) container.items.emplace_back();
    container.items[container.next++] = value;
    return rt_.HasRoomFor(container.items.size());
  }

  bool Open() {
    constexpr size_t kMaxDepth = 128;
    if (open_.size() > kMaxDepth) error_ = "JSON nested more than 128 deep";
    open_.emplace_back();
    return error_.empty();
  }

  bool Close(Kind kind) {
    Container done = std::move(open_.back());
    open_.pop_back();
    return Add(rt_.Dict(std::move(done.keys), std::move(done.items), kind));
  }

  Runtime& rt_;
  std::vector<Container> open_;
  std::string error_;
};

}  // namespace

absl::StatusOr<Value> ParseJson(Runtime& rt, absl::string_view json) {
  ValueBuilder builder(rt);
  nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
  return builder.Finish();
}

}  // namespace shoal::jinja
