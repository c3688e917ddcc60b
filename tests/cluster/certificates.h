#ifndef SHOAL_TESTS_CLUSTER_CERTIFICATES_H_
#define SHOAL_TESTS_CLUSTER_CERTIFICATES_H_

#include <string>

#include "tests/cluster/harness.h"

namespace shoal {

// A certificate authority, made by the commands that docs/security.md gives.
class TestAuthority {
 public:
  TestAuthority() { Make("ca", {}); }

  std::string ca() const { return certificate("ca"); }
  std::string certificate(const std::string& name) const { return dir_.Path(name + ".pem"); }
  std::string key(const std::string& name) const { return dir_.Path(name + ".key"); }

  // The flags of a process with a new certificate. `host` is as DNS:NAME or IP:ADDRESS.
  Words Issue(const std::string& name, const std::string& host) const {
    Make(name, {"-CA", ca(), "-CAkey", key("ca"), "-addext", "basicConstraints=CA:FALSE", "-addext",
                "subjectAltName=" + host});
    return {"--tls-cert", certificate(name), "--tls-key", key(name)};
  }

 private:
  void Make(const std::string& name, const Words& flags) const {
    Program openssl(Words{"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                          "ec_paramgen_curve:P-256", "-noenc", "-days", "2", "-subj", "/CN=" + name,
                          "-keyout", key(name), "-out", certificate(name)} +
                    flags);
    EXPECT_EQ(openssl.ExitCode(), 0) << openssl.log();
  }

  TempDir dir_;
};

}  // namespace shoal

#endif  // SHOAL_TESTS_CLUSTER_CERTIFICATES_H_
