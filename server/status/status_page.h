#ifndef NFORGE_SERVER_STATUS_STATUS_PAGE_H_
#define NFORGE_SERVER_STATUS_STATUS_PAGE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/auth/authenticator.h"
#include "server/session/services.h"
#include "server/status/http_server.h"

namespace nforge::server {

// What the daemon's parts are doing at one moment. The metrics' gauges show the same.
struct DaemonState {
  struct Pool {
    std::string_view name;
    host::FairPool::Load load;
    int threads = 0;
  };
  struct Usage {
    std::string_view name;
    int64_t used = 0;
    int64_t limit = 0;
  };

  bool is_stopping = false;
  double seconds_up = 0;
  std::vector<Pool> pools;
  std::vector<Usage> in_flight;
  std::vector<Usage> cache_tiers;
  // Nothing without a shared cache.
  std::optional<bool> is_shared_cache_up;
  uint64_t hits = 0;
  uint64_t misses = 0;
};

// A caller sees its own tenant's jobs, and an administrator those of all.
HttpResponse AnswerStatusRequest(const HttpRequest& request, const Authenticator& authenticator,
                                 const Services& services, const DaemonState& state);

}  // namespace nforge::server

#endif  // NFORGE_SERVER_STATUS_STATUS_PAGE_H_
