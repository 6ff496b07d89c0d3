#ifndef NFORGE_HOST_POOL_QUOTA_H_
#define NFORGE_HOST_POOL_QUOTA_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "host/lock/mutex.h"
#include "host/observer/observer.h"

namespace nforge::host {

// Gives its amount back when the last copy is gone.
using Reservation = std::shared_ptr<const void>;

// Bounds something that tenants share. When it is used up, an eighth as much again is open to those
// that hold next to nothing, so that one tenant's flood shuts no other out.
class Quota {
 public:
  // `reason` labels a refusal, and `what` completes "the server has too many".
  Quota(std::string_view reason, std::string_view what, int64_t limit, Observer& observer)
      : reason_(reason), what_(what), limit_(limit), observer_(observer) {}

  // RESOURCE_EXHAUSTED, with a retry delay unless the amount could never fit beside what the same
  // request holds.
  absl::StatusOr<Reservation> Reserve(const std::string& tenant, int64_t amount,
                                      int64_t beside = 0);
  // For what exists already. Others are refused until it is given back.
  Reservation Force(const std::string& tenant, int64_t amount);

  int64_t limit() const { return limit_; }
  int64_t used() const;

 private:
  struct Usage {
    Mutex mutex;
    absl::flat_hash_map<std::string, int64_t> by_tenant ABSL_GUARDED_BY(mutex);
    int64_t total ABSL_GUARDED_BY(mutex) = 0;
  };

  Reservation Take(const std::string& tenant, int64_t amount)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(usage_->mutex);

  const std::string_view reason_;
  const std::string_view what_;
  const int64_t limit_;
  Observer& observer_;
  // A reservation may outlive its quota.
  const std::shared_ptr<Usage> usage_ = std::make_shared<Usage>();
};

// How long a refused caller should wait, if trying again can help.
std::optional<std::chrono::milliseconds> RetryDelay(const absl::Status& status);

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_QUOTA_H_
