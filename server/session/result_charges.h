#ifndef NFORGE_SERVER_SESSION_RESULT_CHARGES_H_
#define NFORGE_SERVER_SESSION_RESULT_CHARGES_H_

#include <list>
#include <memory>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/driver/result.h"
#include "host/lock/mutex.h"
#include "host/pool/quota.h"

namespace nforge::server {

int64_t ArtifactBytes(std::span<const Artifact> artifacts);

// Counts results against the quota of bytes in flight.
class ResultCharges {
 public:
  static constexpr auto kHoldFor = std::chrono::minutes(10);

  explicit ResultCharges(host::Quota& bytes) : bytes_(bytes) {}

  // For a result's artifacts while they are sent. All calls that send the same memory share it.
  host::Reservation Charge(const std::string& tenant, std::span<const Artifact> artifacts);

  // A result exists before it can be refused, so results may take the quota past its limit. Beyond
  // half as much again, no more are held.
  bool IsFull() const { return bytes_.used() - bytes_.limit() > bytes_.limit() / 2; }
  // Keeps a job's result alive for a while, where the cache has no room for it.
  void Hold(const std::string& tenant, const CompileResult& result, SharedBytes pin);

  void DropOld();

 private:
  struct Held {
    SharedBytes pin;
    host::Reservation charge;
    Clock::time_point since;
  };

  host::Quota& bytes_;
  Mutex mutex_;
  absl::flat_hash_map<const void*, std::weak_ptr<const void>> charges_ ABSL_GUARDED_BY(mutex_);
  // The oldest first.
  std::list<Held> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SESSION_RESULT_CHARGES_H_
