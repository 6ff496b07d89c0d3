#ifndef NFORGE_SERVER_STATUS_HTTP_SERVER_H_
#define NFORGE_SERVER_STATUS_HTTP_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/auth/authenticator.h"

namespace nforge::server {

struct HttpRequest {
  // Without the query.
  std::string path;
  std::string host;
  std::string authorization;
  // From a client's certificate that TLS has verified.
  std::string certificate_name;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  // Of a 200. Any other is plain text.
  std::string_view type = "text/html";
};

// Answers GET and HEAD on one thread of its own, with TLS if `auth` has it. Connections are limited
// in time, and past a number, a new one ends the oldest. So idle ones keep nobody out.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // `what` and `flag` are for the error.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(std::string_view what,
                                                           std::string_view flag,
                                                           const std::string& address,
                                                           const AuthSettings& auth,
                                                           Handler handler);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_STATUS_HTTP_SERVER_H_
