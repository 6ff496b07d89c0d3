#ifndef NFORGE_SERVER_DAEMON_H_
#define NFORGE_SERVER_DAEMON_H_

#include <string>

#include "absl/status/status.h"

namespace nforge {

struct DaemonConfig {
  std::string listen = "127.0.0.1:7411";
  // Empty switches the metrics off.
  std::string metrics = "127.0.0.1:7412";
  std::string cache_dir;
  int workers = 1;
  int max_queue = 1024;
};

// Serves until SIGTERM or SIGINT, then finishes the requests that it has.
absl::Status RunDaemon(const DaemonConfig& config);

}  // namespace nforge

#endif  // NFORGE_SERVER_DAEMON_H_
