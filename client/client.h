#ifndef SHOAL_CLIENT_CLIENT_H_
#define SHOAL_CLIENT_CLIENT_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// Talks to a running cluster. Thread-safe; copies share one connection.
class Client {
 public:
  // Returning false cancels the request.
  using OnResponse = std::function<bool(const v1::GenerateResponse&)>;

  // `server` is HOST:PORT. The connection is made by the first call.
  explicit Client(const std::string& server);

  // Each blocks until the reply ends, and returns all its responses merged into one.
  absl::StatusOr<v1::GenerateResponse> Generate(const v1::GenerateRequest& request,
                                                const OnResponse& on_response = nullptr) const;
  absl::StatusOr<v1::GenerateResponse> Chat(const v1::ChatRequest& request,
                                            const OnResponse& on_response = nullptr) const;

  absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request) const;
  absl::StatusOr<v1::DetokenizeResponse> Detokenize(const v1::DetokenizeRequest& request) const;
  absl::StatusOr<v1::ModelInfo> GetModelInfo() const;
  absl::StatusOr<v1::ClusterStatus> GetClusterStatus() const;
  absl::StatusOr<v1::RebalanceResponse> Rebalance() const;
  absl::StatusOr<v1::DrainResponse> Drain(const v1::DrainRequest& request) const;
  absl::StatusOr<v1::UnquarantineResponse> Unquarantine(const v1::UnquarantineRequest& request) const;

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace shoal

#endif  // SHOAL_CLIENT_CLIENT_H_
