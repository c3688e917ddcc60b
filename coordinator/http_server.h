#ifndef SHOAL_COORDINATOR_HTTP_SERVER_H_
#define SHOAL_COORDINATOR_HTTP_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/address.h"

namespace shoal {

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

// Answers GET and HEAD on one thread, until destroyed.
class HttpServer {
 public:
  // By path. A handler must not block.
  using Routes = std::map<std::string, std::function<HttpResponse()>>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address, Routes routes);

  virtual ~HttpServer() = default;
  virtual const Address& address() const = 0;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_HTTP_SERVER_H_
