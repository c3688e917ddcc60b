#include <algorithm>

#include "absl/time/clock.h"
#include "client/connection.h"
#include "common/utf8.h"
#include "shoal/v1/batch.grpc.pb.h"

namespace shoal {
namespace {

using Stub = v1::Batches::Stub;

constexpr absl::Duration kFirstPoll = absl::Milliseconds(20);
constexpr absl::Duration kSlowestPoll = absl::Milliseconds(250);
constexpr absl::Duration kLongestAbsence = absl::Minutes(10);

// Invalid text is then an id like any other that does not exist: none has U+FFFD in it.
template <typename Request>
Request For(const std::string& id) {
  Request request;
  request.set_id(ToValidUtf8(id));
  return request;
}

template <typename Connection, typename Method, typename Request>
absl::Status Download(Connection& connection, Method method, const Request& request,
                      const Client::Sink& sink, const CallOptions& call) {
  absl::Status written;
  const auto read = [&](typename Connection::Attempt& attempt) {
    Stub stub(attempt.channel);
    const auto reader = (stub.*method)(&attempt.context, request);
    for (v1::FileChunk chunk; reader->Read(&chunk);) {
      attempt.last = true;
      if (written.ok()) written = sink(chunk.data());
      if (!written.ok()) attempt.context.TryCancel();
    }
    return reader->Finish();
  };
  const absl::Status status =
      connection.Run(Connection::Kind::kRead, {call, absl::InfiniteDuration()}, read);
  return written.ok() ? status : written;
}

}  // namespace

absl::StatusOr<v1::StoredFile> Client::UploadFile(const std::string& filename, const Source& source,
                                                  int64_t expires_after_seconds,
                                                  const CallOptions& call) const {
  v1::StoredFile file;
  absl::Status read;
  const auto write = [&](Connection::Attempt& attempt) {
    Stub stub(attempt.channel);
    const auto writer = stub.UploadFile(&attempt.context, &file);
    v1::UploadFileRequest piece;
    piece.set_filename(ToValidUtf8(filename));
    piece.set_expires_after_seconds(expires_after_seconds);
    while (!piece.last()) {
      absl::StatusOr<std::string> data = source();
      read = data.status();
      if (!read.ok()) break;
      piece.set_last(data->empty());
      piece.set_data(*std::move(data));
      if (!writer->Write(piece)) break;
    }
    writer->WritesDone();
    return writer->Finish();
  };
  const absl::Status status =
      connection_->Run(Connection::Kind::kChange, {call, absl::InfiniteDuration()}, write);
  SHOAL_RETURN_IF_ERROR(read);
  SHOAL_RETURN_IF_ERROR(status);
  return file;
}

absl::StatusOr<v1::StoredFile> Client::GetFile(const std::string& id,
                                               const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::GetFile, For<v1::GetFileRequest>(id),
                           call);
}

absl::StatusOr<v1::ListFilesResponse> Client::ListFiles(const v1::ListFilesRequest& request,
                                                        const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::ListFiles, request, call);
}

absl::Status Client::DownloadFile(const std::string& id, const Sink& sink,
                                  const CallOptions& call) const {
  return Download(*connection_, &Stub::DownloadFile, For<v1::DownloadFileRequest>(id), sink, call);
}

absl::Status Client::DeleteFile(const std::string& id, const CallOptions& call) const {
  const auto request = For<v1::DeleteFileRequest>(id);
  return connection_->Call(Connection::Kind::kChange, &Stub::DeleteFile, request, call).status();
}

absl::StatusOr<v1::Batch> Client::CreateBatch(const v1::CreateBatchRequest& request,
                                              const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kChange, &Stub::CreateBatch, request, call);
}

absl::StatusOr<v1::Batch> Client::GetBatch(const std::string& id, const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::GetBatch, For<v1::GetBatchRequest>(id),
                           call);
}

absl::StatusOr<v1::ListBatchesResponse> Client::ListBatches(const v1::ListBatchesRequest& request,
                                                            const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::ListBatches, request, call);
}

absl::StatusOr<v1::Batch> Client::WaitForBatch(const std::string& id, const OnProgress& on_progress,
                                               const CallOptions& call) const {
  const CallLimits limits(call, absl::InfiniteDuration());
  absl::Time heard = absl::Now();
  for (absl::Duration pause = kFirstPoll;; pause = std::min(kSlowestPoll, 2 * pause)) {
    absl::StatusOr<v1::Batch> job =
        GetBatch(id, {std::min(kAnswerTimeout, limits.deadline - absl::Now()), call.stop});
    const absl::Status& status = job.status();
    if (job.ok()) heard = absl::Now();
    const bool away = absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
    if (job.ok() ? job->ended_at() != 0 : !away || absl::Now() - heard > kLongestAbsence) {
      return job;
    }
    SHOAL_RETURN_IF_ERROR(limits.Check());
    if (on_progress && !on_progress(job)) return absl::CancelledError("the wait was cancelled");
    SHOAL_RETURN_IF_ERROR(limits.Pause(pause));
  }
}

absl::Status Client::DownloadResults(const std::string& id, const Sink& sink,
                                     const CallOptions& call) const {
  return Download(*connection_, &Stub::DownloadResults, For<v1::DownloadResultsRequest>(id), sink,
                  call);
}

absl::StatusOr<v1::Batch> Client::CancelBatch(const std::string& id,
                                              const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kChange, &Stub::CancelBatch,
                           For<v1::CancelBatchRequest>(id), call);
}

absl::Status Client::DeleteBatch(const std::string& id, bool with_input_file,
                                 const CallOptions& call) const {
  auto request = For<v1::DeleteBatchRequest>(id);
  request.set_with_input_file(with_input_file);
  return connection_->Call(Connection::Kind::kChange, &Stub::DeleteBatch, request, call).status();
}

}  // namespace shoal
