#ifndef SERVER_AUTH_TLS_FILES_H_
#define SERVER_AUTH_TLS_FILES_H_

#include <array>
#include <string>

#include "absl/status/statusor.h"
#include "server/auth/authenticator.h"

namespace nforge::server {

// The last set of TLS files that was sound. A renewal replaces them one by one, and a certificate
// that is served with another's key would lock every client out.
class TlsFiles {
 public:
  explicit TlsFiles(const AuthSettings& settings) : given_(settings), served_(settings) {}
  TlsFiles(const TlsFiles&) = delete;
  TlsFiles& operator=(const TlsFiles&) = delete;
  ~TlsFiles();

  // Reads the files, and returns whether they have changed. After an error, which is returned once
  // for each new content, those from before are still served.
  absl::StatusOr<bool> Reload();

  // After the first Reload: the settings with paths that always lead to the sound files.
  const AuthSettings& served() const { return served_; }

 private:
  const AuthSettings given_;
  AuthSettings served_;
  std::string last_seen_;
  // Memory files, for the certificate, the key and the clients' authority.
  std::array<int, 3> copies_ = {-1, -1, -1};
};

}  // namespace nforge::server

#endif  // SERVER_AUTH_TLS_FILES_H_
