#ifndef NFORGE_HOST_CACHE_CLAIMS_H_
#define NFORGE_HOST_CACHE_CLAIMS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "host/cache/shared_tier.h"
#include "host/lock/mutex.h"

namespace nforge::host {

// Keeps costly work on one cache key from being done twice at once, in this process or on another
// replica. Those who wait hold no thread. It is safe to share between threads.
class Claims {
 public:
  // `shared` may be null.
  explicit Claims(SharedTier* shared) : shared_(shared) {}

  // Nothing if another has it. The lease must not outlive this object.
  std::optional<Lease> Try(const std::string& key);
  // Calls `ready` once, on any thread, when the other has ended. It may have stored nothing.
  void WhenFree(const std::string& key, std::function<void()> ready);
  // Notices which leases other replicas have given up. To be called often.
  void Poll();

 private:
  void Wake(const std::string& key);

  SharedTier* const shared_;
  Mutex mutex_;
  absl::flat_hash_set<std::string> held_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::vector<std::function<void()>>> waiting_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_CLAIMS_H_
