#ifndef NFORGE_SERVER_DAEMON_H_
#define NFORGE_SERVER_DAEMON_H_

#include "absl/status/status.h"
#include "server/config.h"

namespace nforge {

// Serves until SIGTERM or SIGINT, then finishes the jobs that it has. A second signal ends them.
absl::Status RunDaemon(const DaemonConfig& config);

}  // namespace nforge

#endif  // NFORGE_SERVER_DAEMON_H_
