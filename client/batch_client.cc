#include "client/batch_client.h"

#include <grpcpp/channel.h>

#include <algorithm>

#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "proto/transport.h"
#include "shoal/v1/batch.grpc.pb.h"

namespace shoal {
namespace {

using Stub = v1::Batches::Stub;

constexpr std::chrono::seconds kUnaryTimeout(30);
constexpr absl::Duration kFirstPoll = absl::Milliseconds(20);
constexpr absl::Duration kSlowestPoll = absl::Milliseconds(250);

// Protocol Buffers would refuse invalid text with no word of why. No id has U+FFFD in it.
template <typename Request>
Request For(const std::string& id) {
  Request request;
  request.set_id(ToValidUtf8(id));
  return request;
}

}  // namespace

class BatchClient::Connection {
 public:
  explicit Connection(const std::string& server)
      : server_(server), channel_(ConnectTo(server)), stub_(channel_) {}

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kUnaryTimeout);
    absl::StatusOr<Response> response = Response();
    const grpc::Status status = (stub_.*method)(&context, request, &*response);
    return status.ok() ? response : Explain(status);
  }

  absl::StatusOr<v1::StoredFile> Upload(v1::UploadFileRequest piece, const Source& source) {
    grpc::ClientContext context;
    v1::StoredFile file;
    const auto writer = stub_.UploadFile(&context, &file);
    absl::Status read;
    while (!piece.last()) {
      absl::StatusOr<std::string> data = source();
      read = data.status();
      if (!read.ok()) break;
      piece.set_last(data->empty());
      piece.set_data(*std::move(data));
      if (!writer->Write(piece)) break;
    }
    writer->WritesDone();
    const grpc::Status status = writer->Finish();
    SHOAL_RETURN_IF_ERROR(read);
    SHOAL_RETURN_IF_ERROR(Explain(status));
    return file;
  }

  template <typename Method, typename Request>
  absl::Status Download(Method method, const Request& request, const Sink& sink) {
    grpc::ClientContext context;
    const auto reader = (stub_.*method)(&context, request);
    absl::Status written;
    for (v1::FileChunk chunk; reader->Read(&chunk);) {
      if (written.ok()) written = sink(chunk.data());
      if (!written.ok()) context.TryCancel();
    }
    written.Update(Explain(reader->Finish()));
    return written;
  }

 private:
  absl::Status Explain(const grpc::Status& status) const {
    const bool unreachable = status.error_code() == grpc::StatusCode::UNAVAILABLE &&
                             channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY;
    return unreachable ? WithContext(FromGrpc(status), "cannot reach a cluster at " + server_)
                       : FromGrpc(status);
  }

  std::string server_;
  std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
};

BatchClient::BatchClient(const std::string& server)
    : connection_(std::make_shared<Connection>(server)) {}

absl::StatusOr<v1::StoredFile> BatchClient::UploadFile(const std::string& filename,
                                                       const Source& source,
                                                       int64_t expires_after_seconds) const {
  v1::UploadFileRequest first;
  first.set_filename(ToValidUtf8(filename));
  first.set_expires_after_seconds(expires_after_seconds);
  return connection_->Upload(std::move(first), source);
}

absl::StatusOr<v1::StoredFile> BatchClient::GetFile(const std::string& id) const {
  return connection_->Call(&Stub::GetFile, For<v1::GetFileRequest>(id));
}

absl::StatusOr<v1::ListFilesResponse> BatchClient::ListFiles(
    const v1::ListFilesRequest& request) const {
  return connection_->Call(&Stub::ListFiles, request);
}

absl::Status BatchClient::DownloadFile(const std::string& id, const Sink& sink) const {
  return connection_->Download(&Stub::DownloadFile, For<v1::DownloadFileRequest>(id), sink);
}

absl::Status BatchClient::DeleteFile(const std::string& id) const {
  return connection_->Call(&Stub::DeleteFile, For<v1::DeleteFileRequest>(id)).status();
}

absl::StatusOr<v1::Batch> BatchClient::CreateBatch(const v1::CreateBatchRequest& request) const {
  for (const auto& [key, value] : request.metadata()) {
    if (!IsValidUtf8(key) || !IsValidUtf8(value)) {
      return absl::InvalidArgumentError("the metadata is not valid UTF-8");
    }
  }
  return connection_->Call(&Stub::CreateBatch, request);
}

absl::StatusOr<v1::Batch> BatchClient::GetBatch(const std::string& id) const {
  return connection_->Call(&Stub::GetBatch, For<v1::GetBatchRequest>(id));
}

absl::StatusOr<v1::ListBatchesResponse> BatchClient::ListBatches(
    const v1::ListBatchesRequest& request) const {
  return connection_->Call(&Stub::ListBatches, request);
}

absl::Status BatchClient::DownloadResults(const std::string& id, const Sink& sink) const {
  return connection_->Download(&Stub::DownloadResults, For<v1::DownloadResultsRequest>(id), sink);
}

absl::StatusOr<v1::Batch> BatchClient::CancelBatch(const std::string& id) const {
  return connection_->Call(&Stub::CancelBatch, For<v1::CancelBatchRequest>(id));
}

absl::Status BatchClient::DeleteBatch(const std::string& id, bool with_input_file) const {
  auto request = For<v1::DeleteBatchRequest>(id);
  request.set_with_input_file(with_input_file);
  return connection_->Call(&Stub::DeleteBatch, request).status();
}

absl::StatusOr<v1::Batch> BatchClient::Wait(const std::string& id, const OnProgress& on_progress,
                                            absl::Duration patience) const {
  absl::Time heard = absl::Now();
  for (absl::Duration pause = kFirstPoll;; pause = std::min(kSlowestPoll, 2 * pause)) {
    absl::StatusOr<v1::Batch> job = GetBatch(id);
    const absl::Status& status = job.status();
    if (job.ok()) heard = absl::Now();
    const bool away = absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
                      absl::IsCancelled(status);
    if (job.ok() ? job->ended_at() != 0 : !away || absl::Now() - heard > patience) return job;
    if (on_progress && !on_progress(job)) return absl::CancelledError("the wait was cancelled");
    absl::SleepFor(pause);
  }
}

}  // namespace shoal
