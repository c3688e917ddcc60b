#include "worker/weights/tensor_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <span>
#include <system_error>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "common/rounding.h"
#include "common/status_macros.h"
#include "kernels/api/wrong_result.h"
#include "kernels/self_test/checksum.h"
#include "model/memory/footprint.h"
#include "worker/weights/tensor_conversion.h"

namespace shoal {
namespace {

constexpr absl::Duration kProgressPeriod = absl::Milliseconds(50);

}  // namespace

absl::StatusOr<std::unique_ptr<TensorReader>> TensorReader::Start(WeightSource& source,
                                                                  Device& device,
                                                                  LoadProgress progress) {
  auto reader = absl::WrapUnique(new TensorReader(source, device, std::move(progress)));
  try {
    for (int i = 0; i < ReaderThreads(device.info().threads); ++i) {
      reader->threads_.emplace_back([self = reader.get(), i] { self->Work(i); });
    }
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start threads to read weights: ", error.what()));
  }
  return reader;
}

TensorReader::~TensorReader() {
  const absl::MutexLock lock(&mutex_);
  stopping_ = true;
}

absl::Status TensorReader::Reserve(size_t tensors, size_t buffer_bytes) {
  jobs_.reserve(tensors);
  if (buffer_bytes <= buffer_bytes_) return absl::OkStatus();
  buffers_ = Allocation();
  buffer_bytes_ = 0;
  SHOAL_ASSIGN_OR_RETURN(buffers_, device_.AllocateStaging(threads_.size() * buffer_bytes));
  buffer_bytes_ = buffer_bytes;
  return absl::OkStatus();
}

void TensorReader::Add(const TensorRef& tensor, std::byte* to, Receipt& receipt, bool is_vector) {
  const bool follows = !jobs_.empty() && jobs_.back().receipt == &receipt;
  if (!follows) receipt = {};
  const uint64_t ordinal = follows ? jobs_.back().ordinal + 1 : 0;
  jobs_.push_back({tensor, to, &receipt, ordinal, is_vector});
  if (to == nullptr) return;
  const size_t bytes =
      is_vector ? tensor.cols * sizeof(float)
                : RoundUp(tensor.rows, kRowGroup) * FileRowBytes(tensor.type, tensor.cols);
  receipt.seals.push_back({static_cast<size_t>(to - (jobs_.end() - 1 - ordinal)->to), bytes, 0});
}

void TensorReader::Add(std::span<const Parameter> parameters, std::byte* memory, Receipt& receipt) {
  for (const auto& [tensor, offset, is_vector] : parameters) {
    Add(tensor, memory != nullptr ? memory + offset : nullptr, receipt, is_vector);
  }
}

absl::Status TensorReader::Read(uint64_t progress_bytes) {
  size_t buffer_bytes = 0;
  double total = 0;
  for (const Job& job : jobs_) {
    buffer_bytes = std::max(buffer_bytes, ReadBufferOf(job.tensor).bytes());
    total += FileBytes(job.tensor, job.tensor.rows);
  }
  absl::Status status = Reserve(0, buffer_bytes);

  mutex_.Lock();
  status_ = status;
  open_jobs_ = jobs_.size();
  next_job_ = next_row_ = copied_ = 0;
  while (
      !mutex_.AwaitWithTimeout(absl::Condition(this, &TensorReader::Finished), kProgressPeriod)) {
    const auto share = static_cast<uint64_t>(copied_ / total * progress_bytes);
    mutex_.Unlock();
    status = Report(progress_bytes_ + share);
    mutex_.Lock();
    status_.Update(status);
  }
  open_jobs_ = 0;
  bytes_read_ += copied_;
  status = status_;
  mutex_.Unlock();

  if (status.ok() && checksummer_ && !jobs_.empty()) status = CheckDevice();
  jobs_.clear();
  progress_bytes_ += progress_bytes;
  return status.ok() ? Report(progress_bytes_) : status;
}

absl::Status TensorReader::Verify() {
  SHOAL_ASSIGN_OR_RETURN(checksummer_, Checksummer::Create(device_));
  return absl::OkStatus();
}

absl::Status TensorReader::CheckDevice() {
  uint64_t expected = 0;
  for (const Job& job : jobs_) {
    if (job.to == nullptr) continue;
    const Receipt::Seal& seal = job.receipt->seals[job.ordinal];
    checksummer_->Add({job.to, seal.bytes});
    expected += seal.checksum;
  }
  SHOAL_ASSIGN_OR_RETURN(const uint64_t found, checksummer_->Take());
  if (found == expected) return absl::OkStatus();
  return WrongResultError("weights: its memory does not hold what was just loaded");
}

absl::Status TensorReader::Report(uint64_t bytes) const {
  if (progress_ && !progress_(bytes)) return absl::CancelledError("loading was cancelled");
  return absl::OkStatus();
}

void TensorReader::Work(int thread) {
  const absl::MutexLock lock(&mutex_);
  while (true) {
    mutex_.Await(absl::Condition(this, &TensorReader::WakesThread));
    if (stopping_) return;
    const Chunk chunk = Claim();
    ++busy_;
    mutex_.Unlock();
    const absl::StatusOr<Shares> shares = Copy(chunk, buffers_.data() + thread * buffer_bytes_);
    mutex_.Lock();
    --busy_;
    status_.Update(shares.status());
    // Sums, so the order in which the threads finish does not matter.
    if (const Job& job = *chunk.job; shares.ok()) {
      job.receipt->digest += shares->digest;
      if (job.to != nullptr) job.receipt->seals[job.ordinal].checksum += shares->checksum;
    }
    copied_ += FileBytes(chunk.job->tensor, chunk.rows);
  }
}

TensorReader::Chunk TensorReader::Claim() {
  const Job& job = jobs_[next_job_];
  const Chunk chunk{&job, next_row_,
                    std::min(ReadBufferOf(job.tensor).rows, job.tensor.rows - next_row_)};
  next_row_ += chunk.rows;
  if (next_row_ == job.tensor.rows) {
    ++next_job_;
    next_row_ = 0;
  }
  return chunk;
}

absl::StatusOr<TensorReader::Shares> TensorReader::Copy(const Chunk& chunk, std::byte* buffer) {
  const Job& job = *chunk.job;
  const TensorRef& tensor = job.tensor;
  std::span rows(buffer, FileBytes(tensor, chunk.rows));
  SHOAL_RETURN_IF_ERROR(ReadStoredRows(source_, tensor, chunk.first_row, chunk.rows, rows));
  const uint64_t digest =
      XXH3_64bits_withSeed(rows.data(), rows.size(), job.ordinal << 32 | chunk.first_row);
  if (job.to == nullptr) return Shares{digest};

  const ReadBuffer sizes = ReadBufferOf(tensor);
  auto* floats = reinterpret_cast<float*>(buffer + sizes.stored);
  if (job.is_vector) {
    const std::span<const float> values = ConvertVector(tensor, buffer, floats);
    const absl::MutexLock lock(&device_mutex_);
    device_.Upload(std::as_bytes(values), job.to);
    SHOAL_RETURN_IF_ERROR(device_.Wait(device_.Record(), kDeviceTimeout));
    return Shares{digest, ChecksumOf(std::as_bytes(values), 0)};
  }
  if (sizes.converted > 0) {
    rows = {buffer + sizes.stored + sizes.floats,
            chunk.rows * FileRowBytes(tensor.type, tensor.cols)};
    ConvertRows(tensor, chunk.rows, buffer, floats, rows.data());
  }
  SHOAL_ASSIGN_OR_RETURN(
      const uint64_t checksum,
      device_.LoadRows({tensor.type, tensor.rows, tensor.cols, job.to}, chunk.first_row, rows));
  return Shares{digest, checksum};
}

}  // namespace shoal
