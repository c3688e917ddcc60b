#include "coordinator/batch/sweeper.h"

#include <algorithm>
#include <vector>

#include "common/rounding.h"

namespace shoal::batch {
namespace {

constexpr int64_t kRowsPerChunk = 16;

bool SweepFile(Sqlite& sql, int64_t step) {
  const int64_t file = sql.Number(
      "SELECT number FROM files f WHERE state = 'deleted' AND NOT EXISTS "
      "(SELECT 1 FROM batches WHERE input_file_id = f.id AND status = 'validating')");
  if (file == 0) return false;
  const int64_t freed =
      sql.Run(
          "DELETE FROM chunks WHERE rowid IN "
          "(SELECT rowid FROM chunks WHERE file = ?1 ORDER BY start DESC LIMIT ?2)",
          {file, CeilDiv(step, kRowsPerChunk)}) +
      sql.Run(
          "DELETE FROM rows WHERE rowid IN (SELECT r.rowid FROM files f JOIN rows r "
          "ON r.batch = f.batch AND r.state = f.row_state WHERE f.number = ?1 LIMIT ?2)",
          {file, step});
  if (freed == 0) sql.Run("DELETE FROM files WHERE number = ?1", {file});
  return true;
}

bool SweepJob(Sqlite& sql, int64_t step) {
  const int64_t job = sql.Number("SELECT number FROM batches WHERE status = 'deleted'");
  if (job == 0) return false;
  if (sql.Run("DELETE FROM rows WHERE rowid IN (SELECT rowid FROM rows WHERE batch = ?1 LIMIT ?2)",
              {job, step}) == 0) {
    sql.Run("DELETE FROM metadata WHERE batch = ?1", {job});
    sql.Run("DELETE FROM batches WHERE number = ?1", {job});
  }
  return true;
}

void ApplyRetention(Sqlite& sql, const std::string& model_digest, int64_t cutoff) {
  sql.Run(
      "UPDATE batches SET status = 'deleted' WHERE model_digest = ?1 AND status != 'deleted' "
      "AND ended_at != 0 AND ended_at < ?2",
      {model_digest, cutoff});
  sql.Run(
      "UPDATE files SET state = 'deleted' WHERE state = 'ready' "
      "AND batch IN (SELECT number FROM batches WHERE status = 'deleted')");
  sql.Run(
      "UPDATE files SET state = 'deleted' WHERE state = 'ready' AND batch = 0 "
      "AND model_digest = ?1 AND created_at < ?2 "
      "AND id NOT IN (SELECT input_file_id FROM batches WHERE status != 'deleted')",
      {model_digest, cutoff});
}

}  // namespace

absl::Status Sweeper::Expire(absl::Time now) {
  return store_.Write([&](Sqlite& sql) {
    std::vector<int64_t> abandoned;
    for (auto file = sql.Query("SELECT number FROM files WHERE state = 'uploading'");
         file.Next();) {
      if (!store_.IsClaimed(Table::kFiles, file.Number(0))) abandoned.push_back(file.Number(0));
    }
    for (const int64_t file : abandoned) {
      sql.Run("UPDATE files SET state = 'deleted' WHERE number = ?1", {file});
    }
    sql.Run(
        "UPDATE files SET state = 'deleted' WHERE state = 'ready' AND expires_at != 0 "
        "AND expires_at < ?1",
        {absl::ToUnixSeconds(now)});
    if (retention_ != absl::InfiniteDuration()) {
      ApplyRetention(sql, store_.model().digest, absl::ToUnixSeconds(now - retention_));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> Sweeper::Step() {
  bool found = false;
  absl::Status status = store_.Write([&](Sqlite& sql) {
    found = SweepFile(sql, step_) || SweepJob(sql, step_);
    return absl::OkStatus();
  });
  if (absl::IsResourceExhausted(status) && step_ > 1) {
    step_ = std::max<int64_t>(1, step_ / 4);
    return true;
  }
  if (!status.ok()) return status;
  step_ = std::min(kLargestStep, 2 * step_);
  return found;
}

}  // namespace shoal::batch
