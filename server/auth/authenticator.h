#ifndef NFORGE_SERVER_AUTH_AUTHENTICATOR_H_
#define NFORGE_SERVER_AUTH_AUTHENTICATOR_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "host/lock/mutex.h"

namespace nforge::server {

struct AuthSettings {
  std::string certificate_file;
  std::string key_file;
  // If set, every client needs a certificate that this has signed.
  std::string client_ca_file;
  // If set, every call needs a token.
  std::string token_file;
  std::vector<std::string> administrators;

  bool uses_tls() const { return !certificate_file.empty(); }
  bool authenticates() const { return !client_ca_file.empty() || !token_file.empty(); }
};

struct Caller {
  std::string tenant;
  bool is_administrator = false;
};

// Tells whose a call is. No error of it ever quotes a token.
class Authenticator {
 public:
  struct Credentials {
    // The values of the metadata "authorization" and "nforge-tenant".
    std::string_view authorization;
    std::string_view claimed_tenant;
    // From a certificate that TLS has verified.
    std::string_view certificate_name;
  };

  explicit Authenticator(AuthSettings settings) : settings_(std::move(settings)) {}

  // Reads the token file, and returns whether it has changed. After an error, which is returned
  // once for each new content, the tokens are those from before.
  absl::StatusOr<bool> Reload();

  // A token decides the tenant, or else a certificate. Where neither is needed, every caller is
  // trusted: it may name its tenant, and is an administrator.
  absl::StatusOr<Caller> Identify(const Credentials& credentials,
                                  std::string_view default_tenant) const;

 private:
  const AuthSettings settings_;
  std::string last_seen_;
  bool is_pipe_ = false;
  mutable Mutex mutex_;
  // By the token's SHA-256, so that the time of a lookup tells nothing of a token.
  absl::flat_hash_map<std::string, std::string> tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_AUTH_AUTHENTICATOR_H_
