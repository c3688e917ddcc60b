#ifndef SHOAL_CLIENT_BATCH_CLIENT_H_
#define SHOAL_CLIENT_BATCH_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "shoal/v1/batch.pb.h"

namespace shoal {

// A running cluster's files and batch jobs, as batch.proto describes them. Thread-safe; copies
// share one connection.
class BatchClient {
 public:
  // Gives a file's next piece, and an empty one at its end. An error ends the upload.
  using Source = std::function<absl::StatusOr<std::string>()>;
  // Takes a file's next piece. An error ends the download.
  using Sink = std::function<absl::Status(absl::string_view)>;
  // Hears each answer, or why there was none. Returning false ends the wait, but not the job.
  using OnProgress = std::function<bool(const absl::StatusOr<v1::Batch>&)>;

  // `server` is HOST:PORT. The connection is made by the first call.
  explicit BatchClient(const std::string& server);

  absl::StatusOr<v1::StoredFile> UploadFile(const std::string& filename, const Source& source,
                                            int64_t expires_after_seconds = 0) const;
  absl::StatusOr<v1::StoredFile> GetFile(const std::string& id) const;
  absl::StatusOr<v1::ListFilesResponse> ListFiles(const v1::ListFilesRequest& request) const;
  absl::Status DownloadFile(const std::string& id, const Sink& sink) const;
  absl::Status DeleteFile(const std::string& id) const;

  absl::StatusOr<v1::Batch> CreateBatch(const v1::CreateBatchRequest& request) const;
  absl::StatusOr<v1::Batch> GetBatch(const std::string& id) const;
  absl::StatusOr<v1::ListBatchesResponse> ListBatches(const v1::ListBatchesRequest& request) const;
  absl::Status DownloadResults(const std::string& id, const Sink& sink) const;
  absl::StatusOr<v1::Batch> CancelBatch(const std::string& id) const;
  absl::Status DeleteBatch(const std::string& id, bool with_input_file) const;

  // Blocks until the job ends, however it does. A coordinator that restarts is waited for, until it
  // has been out of reach for `patience`.
  absl::StatusOr<v1::Batch> Wait(const std::string& id, const OnProgress& on_progress = nullptr,
                                 absl::Duration patience = absl::Minutes(10)) const;

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace shoal

#endif  // SHOAL_CLIENT_BATCH_CLIENT_H_
