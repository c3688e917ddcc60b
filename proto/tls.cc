#include "proto/tls.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/file.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

constexpr size_t kMaxFileBytes = 4 << 20;
constexpr absl::Duration kDiagnosisTimeout = absl::Seconds(1);

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(kFree), kFree>>;
using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

Bio Reading(absl::string_view pem) {
  pem = absl::StripPrefix(pem, "\xEF\xBB\xBF");
  return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

std::string Drain(BIO* bio) {
  std::string bytes(BIO_ctrl_pending(bio), '\0');
  BIO_read(bio, bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

// Without this, OpenSSL would ask on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

// None if any is damaged.
std::vector<Certificate> ParseCertificates(const std::string& pem) {
  const Bio bio = Reading(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(bio.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  ERR_clear_error();
  return certificates;
}

Key ParseKey(const std::string& pem) {
  Key key(PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, NoPassword, nullptr));
  ERR_clear_error();
  return key;
}

std::string PemOf(X509* certificate) {
  const Bio bio(BIO_new(BIO_s_mem()));
  PEM_write_bio_X509(bio.get(), certificate);
  return Drain(bio.get());
}

void Trust(X509_STORE* store, const std::string& roots) {
  if (roots.empty()) X509_STORE_set_default_paths(store);
  for (const Certificate& root : ParseCertificates(roots)) X509_STORE_add_cert(store, root.get());
}

std::string NamesIn(X509* certificate) {
  const int index = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1);
  const Bio bio(BIO_new(BIO_s_mem()));
  if (index >= 0) {
    X509V3_EXT_print(bio.get(), X509_get_ext(certificate, index), 0, 0);
  } else {
    X509_NAME_print_ex(bio.get(), X509_get_subject_name(certificate), 0, XN_FLAG_ONELINE);
  }
  return Drain(bio.get());
}

// A client's handshake. It moves the bytes itself, since OpenSSL's own writes may raise SIGPIPE.
class Probe {
 public:
  enum class Outcome : uint8_t { kDone, kBroken, kHungUp, kSilent };

  explicit Probe(const CallerTls& tls) {
    Trust(SSL_CTX_get_cert_store(context_.get()), tls.roots);
    ssl_.reset(SSL_new(context_.get()));
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
    SSL_set_alpn_protos(ssl_.get(), kHttp2.data(), kHttp2.size());
    const std::vector<Certificate> chain = ParseCertificates(tls.identity.chain);
    if (chain.empty()) return;
    SSL_use_certificate(ssl_.get(), chain[0].get());
    SSL_use_PrivateKey(ssl_.get(), ParseKey(tls.identity.key).get());
    for (size_t i = 1; i < chain.size(); ++i) SSL_add1_chain_cert(ssl_.get(), chain[i].get());
  }

  Outcome ShakeHands(const Address& server) {
    if (!Connect(server)) return Outcome::kSilent;
    SSL_set_tlsext_host_name(ssl_.get(), server.host.c_str());
    return Drive(SSL_connect);
  }

  // A gRPC server speaks first, unless it has turned the client's certificate down.
  Outcome AwaitGreeting() {
    return Drive([](SSL* ssl) {
      char byte = 0;
      return SSL_read(ssl, &byte, 1);
    });
  }

  SSL* ssl() const { return ssl_.get(); }

 private:
  bool Connect(const Address& server) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(server.host.c_str(), absl::StrCat(server.port).c_str(), &hints, &found) != 0) {
      return false;
    }
    const Owned<addrinfo, freeaddrinfo> owner(found);
    for (const addrinfo* info = found; info != nullptr; info = info->ai_next) {
      socket_ = UniqueFd(socket(info->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
      if (connect(socket_.get(), info->ai_addr, info->ai_addrlen) != 0 && errno != EINPROGRESS) {
        continue;
      }
      if (Await(POLLOUT) == POLLOUT) return true;
    }
    return false;
  }

  int Await(int16_t event) const {
    pollfd wanted{socket_.get(), event};
    const int64_t left = absl::ToInt64Milliseconds(deadline_ - absl::Now());
    return left > 0 && poll(&wanted, 1, static_cast<int>(left)) > 0 ? wanted.revents : 0;
  }

  Outcome Drive(int (*step)(SSL*)) {
    for (std::array<char, 4096> buffer{};;) {
      const int error = SSL_get_error(ssl_.get(), step(ssl_.get()));
      const std::string output = Drain(SSL_get_wbio(ssl_.get()));
      send(socket_.get(), output.data(), output.size(), MSG_NOSIGNAL);
      if (error == SSL_ERROR_NONE) return Outcome::kDone;
      if (error != SSL_ERROR_WANT_READ) return Outcome::kBroken;
      if (Await(POLLIN) == 0) return Outcome::kSilent;
      const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
      if (count <= 0) return Outcome::kHungUp;
      BIO_write(SSL_get_rbio(ssl_.get()), buffer.data(), static_cast<int>(count));
    }
  }

  const absl::Time deadline_ = absl::Now() + kDiagnosisTimeout;
  const Owned<SSL_CTX, SSL_CTX_free> context_{SSL_CTX_new(TLS_client_method())};
  Owned<SSL, SSL_free> ssl_;
  UniqueFd socket_;
};

// Empty if nothing is wrong with it.
std::string FaultOfCertificate(SSL* ssl, const std::string& host, const CallerTls& tls) {
  X509* certificate = SSL_get0_peer_certificate(ssl);
  if (certificate == nullptr) return "it has no certificate";
  if (!tls.pinned.empty()) {
    return PemOf(certificate) == tls.pinned ? "" : "its certificate is not the pinned one";
  }
  if (const auto result = SSL_get_verify_result(ssl); result != X509_V_OK) {
    return absl::StrCat("its certificate is not trusted (", X509_verify_cert_error_string(result),
                        "); give the authority that signed it as --tls-ca FILE");
  }
  if (!tls.check_name || X509_check_ip_asc(certificate, host.c_str(), 0) == 1 ||
      X509_check_host(certificate, host.data(), host.size(), 0, nullptr) == 1) {
    return "";
  }
  return absl::StrCat("its certificate is for ", NamesIn(certificate), ", not for ", host);
}

std::string FaultOf(const Address& server, const std::optional<CallerTls>& tls) {
  Probe probe(tls.value_or(CallerTls()));
  const Probe::Outcome handshake = probe.ShakeHands(server);
  if (tls && handshake == Probe::Outcome::kBroken &&
      ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER) {
    return "it does not use TLS, and this side does";
  }
  if (handshake != Probe::Outcome::kDone) return "";
  if (!tls) return "it uses TLS; give --tls-ca FILE, or --tls to trust the system's authorities";
  std::string fault = FaultOfCertificate(probe.ssl(), server.host, *tls);
  if (!fault.empty() || tls->identity.empty()) return fault;
  const Probe::Outcome greeting = probe.AwaitGreeting();
  return greeting == Probe::Outcome::kBroken || greeting == Probe::Outcome::kHungUp
             ? "it turned this side's certificate down; its --cluster-ca must have signed that"
             : "";
}

}  // namespace

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  std::string pem;
  for (const Certificate& certificate : ParseCertificates(text)) pem += PemOf(certificate.get());
  if (pem.empty()) return absl::InvalidArgumentError(path + " is not a file of PEM certificates");
  return pem;
}

absl::StatusOr<std::optional<CallerTls>> ReadTrust(bool system_roots, const std::string& ca_path,
                                                   const std::string& pin_path) {
  if (!ca_path.empty() && !pin_path.empty()) {
    return absl::InvalidArgumentError("trust an authority or a pinned certificate, not both");
  }
  std::optional<CallerTls> tls;
  if (system_roots) tls.emplace();
  if (!ca_path.empty()) {
    SHOAL_ASSIGN_OR_RETURN(tls.emplace().roots, ReadCertificates(ca_path));
  }
  if (!pin_path.empty()) {
    SHOAL_ASSIGN_OR_RETURN(const std::string chain, ReadCertificates(pin_path));
    tls.emplace().pinned = PemOf(ParseCertificates(chain)[0].get());
  }
  return tls;
}

absl::StatusOr<TlsIdentity> ReadIdentity(const std::string& certificate_path,
                                         const std::string& key_path) {
  SHOAL_ASSIGN_OR_RETURN(std::string chain, ReadCertificates(certificate_path));
  SHOAL_ASSIGN_OR_RETURN(const std::string key_text, ReadFile(key_path, kMaxFileBytes));
  const Key key = ParseKey(key_text);
  if (!key) {
    return absl::InvalidArgumentError(key_path + " is not a PEM private key with no passphrase");
  }
  const Certificate own = std::move(ParseCertificates(chain)[0]);
  if (EVP_PKEY_eq(X509_get0_pubkey(own.get()), key.get()) != 1) {
    ERR_clear_error();
    return absl::InvalidArgumentError(
        absl::StrCat(key_path, " is not the key of the first certificate in ", certificate_path));
  }
  if (X509_cmp_current_time(X509_get0_notAfter(own.get())) < 0) {
    return absl::InvalidArgumentError(certificate_path + " has expired");
  }
  if (X509_cmp_current_time(X509_get0_notBefore(own.get())) > 0) {
    return absl::InvalidArgumentError(certificate_path + " is not valid yet; check the clock");
  }
  const Bio bio(BIO_new(BIO_s_mem()));
  PEM_write_bio_PrivateKey(bio.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  return TlsIdentity{std::move(chain), Drain(bio.get())};
}

absl::Status CheckMember(const TlsIdentity& identity, const std::string& roots) {
  const Owned<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  Trust(store.get(), roots);
  const std::vector<Certificate> chain = ParseCertificates(identity.chain);
  STACK_OF(X509)* intermediates = sk_X509_new_null();
  const absl::Cleanup release = [intermediates] { sk_X509_free(intermediates); };
  for (const Certificate& certificate : chain) sk_X509_push(intermediates, certificate.get());
  for (const int purpose : {X509_PURPOSE_SSL_CLIENT, X509_PURPOSE_SSL_SERVER}) {
    const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
    X509_STORE_CTX_init(check.get(), store.get(), chain[0].get(), intermediates);
    X509_STORE_CTX_set_purpose(check.get(), purpose);
    if (X509_verify_cert(check.get()) != 1) {
      ERR_clear_error();
      return absl::InvalidArgumentError(
          X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
    }
  }
  return absl::OkStatus();
}

absl::Status DiagnoseTls(const Address& server, const std::optional<CallerTls>& tls) {
  const std::string fault = FaultOf(server, tls);
  ERR_clear_error();
  return fault.empty() ? absl::OkStatus() : absl::FailedPreconditionError(fault);
}

}  // namespace shoal
