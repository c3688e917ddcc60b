// Streams the answer to a question, and then runs a batch job of one row.
// Usage: [SHOAL_API_KEY=KEY] chat HOST:PORT QUESTION [CA_FILE]

#include <shoal/client.h>

#include <iostream>
#include <string>
#include <utility>

namespace {

absl::Status Ask(const shoal::Client& client, const std::string& question) {
  shoal::v1::ChatRequest request;
  shoal::v1::ChatMessage& message = *request.add_messages();
  message.set_role("user");
  message.set_content(question);
  request.mutable_options()->set_max_tokens(64);
  request.mutable_options()->mutable_sampling()->set_temperature(0);

  const auto print = [](const shoal::v1::GenerateResponse& part) {
    std::cout << part.text() << std::flush;
    return true;  // False would cancel the request.
  };
  const auto reply = client.Chat(request, print, {.timeout = absl::Minutes(2)});
  if (reply.ok()) std::cout << "\n[" << reply->summary().completion_tokens() << " tokens]\n";
  return reply.status();
}

absl::Status RunBatch(const shoal::Client& client) {
  std::string rows = R"({"custom_id": "first", "prompt": "Once upon a time", "max_tokens": 8})";
  const auto file = client.UploadFile("rows.jsonl", [&] { return std::exchange(rows, ""); });
  if (!file.ok()) return file.status();

  shoal::v1::CreateBatchRequest request;
  request.set_input_file_id(file->id());
  const auto job = client.CreateBatch(request);
  if (!job.ok()) return job.status();
  if (const auto ended = client.WaitForBatch(job->id()); !ended.ok()) return ended.status();

  return client.DownloadResults(job->id(), [](absl::string_view lines) {
    std::cout << lines;
    return absl::OkStatus();
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    std::cerr << "Usage: chat HOST:PORT QUESTION [CA_FILE]\n";
    return 2;
  }
  const shoal::Client client(argv[1], {.tls_ca_file = argc == 4 ? argv[3] : ""});
  absl::Status status = Ask(client, argv[2]);
  if (status.ok()) status = RunBatch(client);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
