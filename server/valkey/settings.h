#ifndef NFORGE_SERVER_VALKEY_SETTINGS_H_
#define NFORGE_SERVER_VALKEY_SETTINGS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace nforge::server {

struct ValkeyUrl {
  bool tls = false;
  std::string host;
  std::string port = "6379";
  std::string user = "default";
  std::string password;
  int database = 0;
};

// valkey[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or the same with redis. No error quotes it.
absl::StatusOr<ValkeyUrl> ParseValkeyUrl(std::string_view text);

struct ValkeySettings {
  ValkeyUrl url;
  // Both are read for each new connection. Without `ca_file`, the system's roots are trusted.
  std::string password_file;
  std::string ca_file;
  double timeout_seconds = 0.5;
  double lease_seconds = 10;
  // Since an entry was last written or fetched.
  int expiry_seconds = 7 * 24 * 3600;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_VALKEY_SETTINGS_H_
