#ifndef NFORGE_SERVER_VALKEY_ENTRIES_H_
#define NFORGE_SERVER_VALKEY_ENTRIES_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/cache/shared_tier.h"
#include "server/valkey/connection_pool.h"

namespace nforge::server {

// Larger entries stay with the replica that made them.
inline constexpr uint64_t kMaxSharedEntryBytes = uint64_t{256} << 20;

// Records as Valkey's strings: "nforge:v1:entry:KEY" holds what a file of the disk tier would.
// They travel in pieces, so that no entry holds up the server for long.
class ValkeyEntries {
 public:
  ValkeyEntries(ValkeyPool& pool, int expiry_seconds, host::Observer& observer)
      : pool_(pool), expiry_(std::to_string(expiry_seconds)), observer_(observer) {}

  // A damaged entry is reported and removed.
  std::vector<std::optional<host::Record>> Read(std::span<const host::SharedTier::Wanted> wanted);
  // It appears whole or not at all.
  void Write(const std::string& key, const host::Record& record);
  absl::StatusOr<bool> Remove(const std::string& key);

 private:
  // Empty for a miss.
  absl::StatusOr<std::vector<std::string>> Fetch(std::span<const host::SharedTier::Wanted> wanted);

  ValkeyPool& pool_;
  const std::string expiry_;
  host::Observer& observer_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_VALKEY_ENTRIES_H_
