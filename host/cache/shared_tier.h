#ifndef NFORGE_HOST_CACHE_SHARED_TIER_H_
#define NFORGE_HOST_CACHE_SHARED_TIER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/cache/entry.h"

namespace nforge::host {

// While a copy of it is alive, other replicas leave the work on its key to this one.
using Lease = std::shared_ptr<const void>;

// Records that all replicas see. Its methods neither fail nor wait for long: a store that is out of
// order has no records and no leases. It is safe to share between threads.
class SharedTier {
 public:
  struct Wanted {
    std::string key;
    // A larger entry is not fetched.
    uint64_t max_bytes = UINT64_MAX;
  };

  virtual ~SharedTier() = default;

  virtual bool is_up() const = 0;

  // One answer for each key.
  virtual std::vector<std::optional<Record>> Load(std::span<const Wanted> wanted) = 0;
  // Records are written in order. With `wait`, other replicas normally see it on return.
  virtual void Store(const std::string& key, Record record, bool wait) = 0;
  // Only this method reports a failure, because an entry left here would be served again.
  virtual absl::StatusOr<bool> Remove(const std::string& key) = 0;

  // Nothing if another has it. It ends after the records that were stored meanwhile are written.
  virtual std::optional<Lease> TryLease(const std::string& key) = 0;
  virtual bool IsLeased(const std::string& key) = 0;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_SHARED_TIER_H_
