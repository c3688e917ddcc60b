#include "tests/support/local_weights.h"

#include <vector>

#include "common/file.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

class LocalWeights final : public WeightSource {
 public:
  explicit LocalWeights(std::vector<File> files) : files_(std::move(files)) {}

  absl::Status Read(const TensorRef& tensor, uint64_t offset, std::span<std::byte> out) override {
    return files_[tensor.file].ReadAt(tensor.offset + offset, out);
  }

 private:
  std::vector<File> files_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WeightSource>> OpenLocalWeights(const ModelSpec& spec) {
  std::vector<File> files;
  for (const std::string& path : spec.files) {
    SHOAL_ASSIGN_OR_RETURN(File file, File::Open(path));
    files.push_back(std::move(file));
  }
  return std::make_unique<LocalWeights>(std::move(files));
}

}  // namespace shoal
