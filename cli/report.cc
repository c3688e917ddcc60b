#include "cli/report.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/logger.h"
#include "common/size.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

using Row = std::vector<std::string>;

Row RowOf(const v1::WorkerStatus& worker) {
  const auto size = [](uint64_t bytes) { return bytes == 0 ? "-" : FormatSize(bytes); };
  const std::string links =
      absl::StrJoin(worker.links(), ", ", [](std::string* out, const v1::LinkStatus& link) {
        absl::StrAppend(out, link.peer(), " (", link.kind(), ")");
      });
  return {Printable(worker.name()),
          worker.state(),
          Printable(absl::StrCat(worker.device(), " ", worker.kernels(), " x", worker.threads())),
          worker.layers() == 0
              ? "-"
              : absl::StrCat(worker.first_layer(), "-", worker.first_layer() + worker.layers() - 1),
          worker.experts() == 0 ? "-" : absl::StrCat(worker.experts()),
          size(worker.weights_bytes()),
          size(worker.kv_bytes()),
          size(worker.scratch_bytes()),
          links.empty() ? "-" : Printable(links)};
}

std::string Table(const std::vector<Row>& rows) {
  std::vector<int> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&table, "%-*s  ", widths[i], row[i]);
    absl::StripTrailingAsciiWhitespace(&table);
    table += '\n';
  }
  return table;
}

}  // namespace

absl::Status PrintCluster(const Client& client, std::ostream& out) {
  SHOAL_ASSIGN_OR_RETURN(const v1::ModelInfo model, client.GetModelInfo());
  SHOAL_ASSIGN_OR_RETURN(const v1::ClusterStatus status, client.GetClusterStatus());
  std::string text = absl::StrFormat("%s: %s, %d layers", Printable(model.name()),
                                     model.architecture(), model.layers());
  if (model.experts() > 0) {
    absl::StrAppendFormat(&text, ", %d of %d experts a token", model.experts_per_token(),
                          model.experts());
  }
  absl::StrAppendFormat(&text, "; context %d of the model's %d\n", model.context(),
                        model.max_context());
  std::vector<Row> rows = {
      {"WORKER", "STATE", "DEVICE", "LAYERS", "EXPERTS", "WEIGHTS", "KV", "SCRATCH", "SENDS TO"}};
  for (const v1::WorkerStatus& worker : status.workers()) rows.push_back(RowOf(worker));
  if (rows.size() > 1) text += Table(rows);
  if (status.ready()) {
    absl::StrAppendFormat(
        &text, "Ready: %d requests running, %d waiting; %d of %d tokens of %s KV in use\n",
        status.running_requests(), status.waiting_requests(), status.kv_tokens_used(),
        status.kv_tokens(), model.kv_type());
  } else {
    absl::StrAppend(&text, "Not ready: ", Printable(status.detail()), "\n");
  }
  out << text;
  return absl::OkStatus();
}

std::string DescribeSummary(const v1::Summary& summary) {
  std::string line = absl::StrFormat("prompt: %d tokens", summary.prompt_tokens());
  if (summary.cached_tokens() > 0)
    absl::StrAppendFormat(&line, " (%d cached)", summary.cached_tokens());
  if (summary.completion_tokens() > 0) {
    absl::StrAppendFormat(&line, " in %.2f s", summary.first_token_seconds());
  }
  absl::StrAppendFormat(&line, "; reply: %d tokens", summary.completion_tokens());
  if (summary.completion_tokens() > 1) {
    absl::StrAppendFormat(&line, " at %.1f tokens/s",
                          (summary.completion_tokens() - 1) /
                              (summary.total_seconds() - summary.first_token_seconds()));
  }
  if (summary.finish_reason() == v1::FINISH_REASON_MAX_TOKENS) line += "; cut off by --max-tokens";
  if (summary.finish_reason() == v1::FINISH_REASON_CONTEXT_FULL)
    line += "; cut off: the context is full";
  return line;
}

}  // namespace shoal
