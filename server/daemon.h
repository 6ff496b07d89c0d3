#ifndef NFORGE_SERVER_DAEMON_H_
#define NFORGE_SERVER_DAEMON_H_

#include "absl/status/status.h"
#include "server/config.h"

namespace nforge::server {

// Serves until SIGTERM or SIGINT, then finishes the jobs that it has. A second signal ends them.
absl::Status RunDaemon(const DaemonConfig& config);

}  // namespace nforge::server

#endif  // NFORGE_SERVER_DAEMON_H_
