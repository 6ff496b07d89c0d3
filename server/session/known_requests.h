#ifndef NFORGE_SERVER_SESSION_KNOWN_REQUESTS_H_
#define NFORGE_SERVER_SESSION_KNOWN_REQUESTS_H_

#include <optional>
#include <string>
#include <string_view>

#include "host/cache/memory_cache.h"
#include "host/engine/engine.h"
#include "server/session/reply.h"

namespace nforge::server {

// A Start that has been a hit gives the same key and origins when it comes again, so its file need
// not be fetched, parsed and hashed. The result itself is always looked up.
class KnownRequests {
 public:
  // Empty for a Start that is never answered from the cache alone.
  static std::string NameOf(std::string_view tenant, const neutron::v1::Start& start);

  void Remember(std::string_view name, const neutron::v1::Graph& graph,
                neutron::v1::Report& report);
  // With kMemory, only if that takes microseconds.
  std::optional<Reply> Answer(const host::Engine& engine, std::string_view tenant,
                              std::string_view name, host::Reach reach);

 private:
  // Without artifacts. `stored` is the serialized report that the cache has now.
  std::optional<Reply> ReplyTo(std::string_view name, std::string_view stored,
                               std::string_view origins);

  host::Observer silent_;
  host::MemoryCache memory_{int64_t{16} << 20, [](std::string_view) { return false; }, silent_};
  // The last reply to each with a small report, whose parsing is much of such a hit's time.
  host::MemoryCache replies_{int64_t{8} << 20, [](std::string_view) { return false; }, silent_};
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SESSION_KNOWN_REQUESTS_H_
