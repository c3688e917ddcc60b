#include "tests/model/vision_models.h"

#include <algorithm>

#include "common/file.h"
#include "common/status_macros.h"
#include "model/pictures/decode.h"
#include "model/tower_choice.h"

namespace shoal {

absl::StatusOr<ModelSpec> OpenVisionModel(const std::string& name, bool gguf) {
  const std::string path = VisionPath(name) + (gguf ? "/model.gguf" : "");
  SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(path));
  // GGUF does not keep the processor's limit.
  const int tokens = !gguf                        ? 0
                     : name.starts_with("qwen")   ? 90
                     : name.starts_with("gemma4") ? 70
                                                  : 0;
  SHOAL_ASSIGN_OR_RETURN(
      ModelSpec spec,
      LoadSpecWithTower(checkpoint, {}, {.picture_tokens = tokens}, {VisionFilesBeside(path)}));
  if (!spec.tower) return absl::InternalError(spec.unused_tower);
  return spec;
}

absl::StatusOr<PlacedPicture> ReadPicture(const std::string& path, const PictureSizing& sizing) {
  SHOAL_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  SHOAL_ASSIGN_OR_RETURN(const PixelSize size, MeasurePicture(file));
  const TokenGrid grid = sizing.GridFor(size.width, size.height);
  SHOAL_ASSIGN_OR_RETURN(
      std::string pixels,
      DecodePicture(file, {grid.columns * sizing.token_pixels, grid.rows * sizing.token_pixels},
                    sizing.filter));
  return PlacedPicture{0, std::make_shared<Picture>(Picture::Of(grid, std::move(pixels)))};
}

absl::StatusOr<VisionGolden> ReadVisionGolden(const std::string& name, const ModelSpec& spec) {
  constexpr int32_t kPictureToken = 258;
  constexpr int32_t kPadToken = 259;
  VisionGolden read;
  SHOAL_ASSIGN_OR_RETURN(read.golden, ReadGolden(VisionPath(name) + "/logits.bin"));
  std::vector<int32_t>& tokens = read.golden.tokens;
  auto next = tokens.begin();
  for (const char* file : {"wide.png", "tall.png", "tiny.png"}) {
    SHOAL_ASSIGN_OR_RETURN(PlacedPicture placed, ReadPicture(VisionPath(file), spec.tower->sizing));
    const auto first = std::find(next, tokens.end(), kPictureToken);
    next = std::find_if(first, tokens.end(), [](int32_t token) { return token != kPictureToken; });
    if (next - first != placed.picture->grid.tokens())
      return absl::InternalError(std::string(file) + " has another number of tokens");
    if (spec.tower->frame.filler == "<pad>") std::fill(first, next, kPadToken);
    placed.first = static_cast<int>(first - tokens.begin());
    read.pictures.push_back(std::move(placed));
  }
  return read;
}

}  // namespace shoal
