#include "coordinator/http_server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <thread>

#include "common/status_macros.h"

namespace shoal {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Tcp = asio::ip::tcp;

constexpr std::chrono::seconds kIdleTimeout(30);
constexpr std::chrono::milliseconds kAcceptPause(100);

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Tcp::socket socket, const HttpServer::Routes& routes)
      : stream_(std::move(socket)), routes_(routes) {}

  void Read() {
    request_ = {};
    stream_.expires_after(kIdleTimeout);
    http::async_read(stream_, buffer_, request_,
                     [self = shared_from_this()](error_code error, size_t) {
                       if (!error) self->Write();
                     });
  }

 private:
  HttpResponse Route() const {
    const std::string target(request_.target());
    const auto route = routes_.find(target.substr(0, target.find('?')));
    if (route == routes_.end()) return {404, "no such route\n"};
    if (request_.method() != http::verb::get && request_.method() != http::verb::head) {
      return {405, "use GET\n"};
    }
    return route->second();
  }

  void Write() {
    HttpResponse answer = Route();
    response_ = {static_cast<http::status>(answer.status), request_.version(),
                 std::move(answer.body)};
    response_.set(http::field::content_type, answer.content_type);
    response_.keep_alive(request_.keep_alive());
    response_.prepare_payload();
    if (request_.method() == http::verb::head) response_.body().clear();
    http::async_write(stream_, response_, [self = shared_from_this()](error_code error, size_t) {
      if (!error && self->response_.keep_alive()) self->Read();
    });
  }

  boost::beast::tcp_stream stream_;
  const HttpServer::Routes& routes_;
  boost::beast::flat_buffer buffer_;
  http::request<http::string_body> request_;
  http::response<http::string_body> response_;
};

class BeastServer final : public HttpServer {
 public:
  BeastServer(Address address, Routes routes)
      : address_(std::move(address)), routes_(std::move(routes)) {}
  ~BeastServer() override { io_.stop(); }

  const Address& address() const override { return address_; }

  absl::Status Serve() {
    SHOAL_RETURN_IF_ERROR(CheckCanListen(address_));
    error_code error;
    for (const auto& entry :
         Tcp::resolver(io_).resolve(address_.host, std::to_string(address_.port), error)) {
      acceptor_ = Tcp::acceptor(io_);
      // NOLINTBEGIN(bugprone-unused-return-value): each returns the `error` that it also sets.
      acceptor_.open(entry.endpoint().protocol(), error);
      if (!error) acceptor_.set_option(Tcp::acceptor::reuse_address(true), error);
      if (!error) acceptor_.bind(entry.endpoint(), error);
      if (!error) acceptor_.listen(Tcp::acceptor::max_listen_connections, error);
      // NOLINTEND(bugprone-unused-return-value)
      if (!error) address_.port = acceptor_.local_endpoint(error).port();
      if (!error) break;
    }
    if (error) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", address_.ToString(), ": ", error.message()));
    }
    Accept();
    thread_ = std::jthread([this] { io_.run(); });
    return absl::OkStatus();
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](error_code error, Tcp::socket socket) {
      if (!error) std::make_shared<Connection>(std::move(socket), routes_)->Read();
      // Out of descriptors, accepting again at once would spin.
      pause_.expires_after(error ? kAcceptPause : kAcceptPause.zero());
      pause_.async_wait([this](error_code) { Accept(); });
    });
  }

  Address address_;
  Routes routes_;
  asio::io_context io_{1};
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address,
                                                              Routes routes) {
  auto server = std::make_unique<BeastServer>(address, std::move(routes));
  SHOAL_RETURN_IF_ERROR(server->Serve());
  return server;
}

}  // namespace shoal
