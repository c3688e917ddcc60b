#include "coordinator/api/chat_pictures.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "coordinator/frontend/error.h"
#include "model/pictures/decode.h"
#include "model/text/jinja/strings.h"

namespace shoal {
namespace {

constexpr int kIndexDigits = 3;

absl::Status About(const std::string& name, const absl::Status& status) {
  return Blame(absl::Status(status.code(), absl::StrCat(name, " ", status.message())), name);
}

absl::Status Refuse(const std::string& name, absl::string_view why) {
  return About(name, absl::InvalidArgumentError(why));
}

absl::Status CheckPlace(const v1::ChatMessage& message, int index, const ModelSpec& spec) {
  if (!spec.tower) {
    return absl::UnimplementedError(absl::StrCat(
        "is a picture, but this model takes only text: ",
        spec.unused_tower.empty() ? "it has no vision tower, and no mmproj file lies beside it"
                                  : "its vision tower is not in use, and `shoal plan` says why"));
  }
  if (IsSystem(message) || message.role() == "developer")
    return absl::InvalidArgumentError("is in a system message, which cannot have pictures");
  const std::string& text = message.content();
  const size_t offset = message.images(index).offset();
  if (offset > text.size() || (index > 0 && offset < message.images(index - 1).offset()) ||
      (text[offset] & 0xc0) == 0x80)
    return absl::InvalidArgumentError(
        "has an offset that is out of order, or not between the content's characters");
  return absl::OkStatus();
}

// Takes the marks out of each tool's result, and puts them after the template's `end` of it.
TracedText WithMarksAfterResults(const TracedText& text, absl::string_view mark,
                                 absl::string_view end,
                                 absl::FunctionRef<bool(absl::string_view)> is_of_a_result) {
  TracedText moved;
  std::string held;
  for (size_t at = 0; at < text.size();) {
    const absl::string_view rest = text.bytes().substr(at);
    size_t count = 1;
    if (absl::StartsWith(rest, mark) && is_of_a_result(rest.substr(mark.size(), kIndexDigits))) {
      count = mark.size() + kIndexDigits;
      absl::StrAppend(&held, rest.substr(0, count));
    } else if (absl::StartsWith(rest, end) && text.OriginOf(at, end.size()) == Origin::kTrusted) {
      count = end.size();
      moved.Append(absl::StrCat(end, std::exchange(held, {})));
    } else {
      moved.Append(text, at, count);
    }
    at += count;
  }
  return held.empty() ? moved : text;  // Another template has no such end.
}

}  // namespace

ChatPictures::ChatPictures(const v1::ChatRequest& request, const TowerSpec* tower)
    : request_(&request), tower_(tower) {}

absl::StatusOr<ChatPictures> ChatPictures::Measure(const v1::ChatRequest& request,
                                                   const ModelSpec& spec) {
  ChatPictures pictures(request, spec.tower.get());
  int64_t pixels = 0;
  for (int m = 0; m < request.messages_size(); ++m) {
    for (int i = 0; i < request.messages(m).images_size(); ++i) {
      const v1::Image& image = request.messages(m).images(i);
      const std::string name =
          image.name().empty() ? absl::StrCat("messages[", m, "].images[", i, "]") : image.name();
      if (const absl::Status placed = CheckPlace(request.messages(m), i, spec); !placed.ok())
        return About(name, placed);
      if (pictures.given_.size() == kMostPictures)
        return Refuse(
            name, absl::StrCat("is one too many: a request may have ", kMostPictures, " pictures"));
      const absl::StatusOr<PixelSize> size = MeasurePicture(image.data());
      if (!size.ok()) return About(name, size.status());
      pixels += size->pixels();
      if (pixels > kMostRequestPixels)
        return Refuse(name, absl::StrCat("is too much: a request's pictures may have ",
                                         kMostRequestPixels, " pixels in all"));
      const TokenGrid grid = spec.tower->sizing.GridFor(size->width, size->height);
      pictures.given_.push_back({&image, name, grid, request.messages(m).role() == "tool"});
      pictures.tokens_ += grid.tokens();
    }
  }
  if (!pictures.given_.empty()) pictures.mark_ = absl::StrFormat("9%020d", RandomId());
  return pictures;
}

Messages ChatPictures::MarkedMessages() const {
  Messages messages;
  int index = 0;
  for (const v1::ChatMessage& given : request_->messages()) {
    v1::ChatMessage& message = messages.emplace_back(given);
    if (given.images().empty()) continue;
    message.clear_images();
    message.clear_content();
    size_t done = 0;
    const auto add_text = [&](size_t end) {
      const absl::string_view text = absl::string_view(given.content()).substr(done, end - done);
      absl::StrAppend(message.mutable_content(), tower_->frame.trims_text && given.role() != "tool"
                                                     ? jinja::StripSpace(text, jinja::Side::kBoth)
                                                     : text);
      done = end;
    };
    for (const v1::Image& image : given.images()) {
      add_text(image.offset());
      absl::StrAppendFormat(message.mutable_content(), "%s%0*d", mark_, kIndexDigits, index++);
    }
    add_text(given.content().size());
  }
  return messages;
}

absl::StatusOr<std::vector<int32_t>> ChatPictures::Encode(const TextCodec& codec, const Chat& chat,
                                                          size_t most_tokens) {
  if (given_.empty()) return codec.EncodeChat(chat, most_tokens);
  SHOAL_ASSIGN_OR_RETURN(TracedText text, codec.TraceChat(chat));
  const PictureFrame& frame = tower_->frame;
  if (!frame.result_end.empty() && std::ranges::any_of(given_, &Given::of_a_result)) {
    text = WithMarksAfterResults(text, mark_, frame.result_end, [this](absl::string_view digits) {
      size_t index = 0;
      return absl::SimpleAtoi(digits, &index) && index < given_.size() && given_[index].of_a_result;
    });
  }
  SHOAL_ASSIGN_OR_RETURN(const std::vector<int32_t> filler, codec.Encode(frame.filler, {}));
  if (filler.size() != 1)
    return absl::InvalidArgumentError(
        absl::StrCat("this model's vocabulary lacks ", frame.filler, ", which pictures need"));

  // The frame's tokens end a word, so the text can be encoded in parts.
  std::vector<int32_t> encoded;
  std::vector<bool> shown(given_.size());
  TracedText part;
  for (size_t done = 0;;) {
    const size_t mark = std::min(text.bytes().find(mark_, done), text.size());
    part.Append(text, done, mark - done);
    if (mark < text.size()) part.Append(frame.open);
    SHOAL_ASSIGN_OR_RETURN(
        const std::vector<int32_t> tokens,
        codec.EncodeChatPart(part, /*is_first=*/done == 0,
                             most_tokens - std::min(most_tokens, encoded.size())));
    encoded.insert(encoded.end(), tokens.begin(), tokens.end());
    if (mark == text.size()) break;
    size_t index = 0;
    if (!absl::SimpleAtoi(text.bytes().substr(mark + mark_.size(), kIndexDigits), &index) ||
        index >= given_.size())
      return absl::InvalidArgumentError(
          "this model's chat template cuts a message where it has a picture");
    shown[index] = true;
    places_.emplace_back(encoded.size(), index);
    encoded.insert(encoded.end(), given_[index].grid.tokens(), filler[0]);
    part = TracedText(frame.close);
    done = mark + mark_.size() + kIndexDigits;
  }
  if (const auto lost = std::ranges::find(shown, false); lost != shown.end())
    return Refuse(given_[lost - shown.begin()].name,
                  "would be dropped by this model's chat template");
  return encoded;
}

absl::StatusOr<Pictures> ChatPictures::Decode(PictureStore& store) const {
  Pictures pictures;
  for (const auto& [position, index] : places_) {
    const Given& given = given_[index];
    absl::StatusOr<std::shared_ptr<const Picture>> picture =
        store.Get(given.image->data(), given.grid);
    if (!picture.ok()) return About(given.name, picture.status());
    pictures.push_back({position, *std::move(picture)});
  }
  return pictures;
}

}  // namespace shoal
