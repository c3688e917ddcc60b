#include "coordinator/api/output_text.h"

#include <algorithm>

namespace shoal {

std::string OutputText::Append(absl::string_view bytes) {
  if (stopped_) return "";
  decoder_.Append(bytes, held_);
  return Release(/*finished=*/false);
}

std::string OutputText::Finish() {
  if (stopped_) return "";
  decoder_.Finish(held_);
  return Release(/*finished=*/true);
}

std::string OutputText::Release(bool finished) {
  // Of the stop strings that are complete, the first to end wins, and then the longest.
  std::pair<size_t, size_t> first_stop = {std::string::npos, 0};
  for (const std::string& stop : stops_) {
    const size_t start = held_.find(stop);
    if (start != std::string::npos) first_stop = std::min(first_stop, {start + stop.size(), start});
  }
  stopped_ = first_stop.first != std::string::npos;
  if (stopped_) return held_.substr(0, first_stop.second);

  const auto could_be_stop = [&](size_t start) {
    return std::any_of(stops_.begin(), stops_.end(), [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(start));
    });
  };
  size_t certain = 0;
  while (certain < held_.size() && (finished || !could_be_stop(certain))) ++certain;
  std::string text = held_.substr(0, certain);
  held_.erase(0, certain);
  return text;
}

}  // namespace shoal
