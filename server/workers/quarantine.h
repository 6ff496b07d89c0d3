#ifndef SERVER_WORKERS_QUARANTINE_H_
#define SERVER_WORKERS_QUARANTINE_H_

#include <deque>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "host/lock/mutex.h"
#include "host/observer/observer.h"

namespace nforge::server {

// The models that have just ended a worker, so that a client which tries again ends no other.
class Quarantine {
 public:
  Quarantine(double seconds, host::Observer& observer)
      : duration_(Duration(seconds)), observer_(observer) {}

  void Add(std::string key, const absl::Status& error);
  // The earlier error, while it lasts.
  absl::Status Check(const std::string& key);
  bool empty();

 private:
  struct Entry {
    absl::Status error;
    Clock::time_point until;
  };

  void DropOld() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Clock::duration duration_;
  host::Observer& observer_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // The oldest first.
  std::deque<std::string> order_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // SERVER_WORKERS_QUARANTINE_H_
