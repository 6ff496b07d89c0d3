#ifndef NFORGE_SERVER_VALKEY_VALKEY_TIER_H_
#define NFORGE_SERVER_VALKEY_VALKEY_TIER_H_

#include <memory>

#include "host/cache/shared_tier.h"
#include "host/observer/observer.h"
#include "server/valkey/settings.h"

namespace nforge::server {

// Fails only for a file of the settings. A server that cannot be reached is tried again each
// second.
absl::StatusOr<std::unique_ptr<host::SharedTier>> OpenValkeyTier(const ValkeySettings& settings,
                                                                 host::Observer& observer);

}  // namespace nforge::server

#endif  // NFORGE_SERVER_VALKEY_VALKEY_TIER_H_
