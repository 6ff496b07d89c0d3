#ifndef NFORGE_SERVER_VALKEY_CONNECTION_POOL_H_
#define NFORGE_SERVER_VALKEY_CONNECTION_POOL_H_

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "host/lock/mutex.h"
#include "server/valkey/connection.h"

namespace nforge::server {

// Connections for any number of threads. Once the server has failed to answer, all calls fail at
// once until a probe succeeds, so an outage costs one timeout and not one for each request.
class ValkeyPool {
 public:
  ValkeyPool(ValkeySettings settings, host::Observer& observer)
      : settings_(std::move(settings)), observer_(observer) {}

  // `bytes` is about how much travels, and extends the timeout. Failures go to the observer.
  absl::StatusOr<ValkeyReplies> Execute(std::span<const ValkeyCommand> commands,
                                        uint64_t bytes = 0);
  // To be called about once a second, by one thread that no request waits for.
  void Probe();

  bool is_up() const { return is_up_; }
  Clock::duration Timeout(uint64_t bytes) const;

 private:
  using Connection = std::unique_ptr<ValkeyConnection>;

  absl::Status CheckSpeed() const;
  absl::StatusOr<ValkeyReplies> Attempt(std::span<const ValkeyCommand> commands, uint64_t bytes);
  absl::StatusOr<ValkeyReplies> AttemptOn(Connection connection,
                                          std::span<const ValkeyCommand> commands, uint64_t bytes);

  const ValkeySettings settings_;
  host::Observer& observer_;
  std::atomic<bool> is_up_ = false;
  // A moving average of round trips, without connecting and transferring.
  std::atomic<double> usual_seconds_ = 0;
  Mutex mutex_;
  std::vector<Connection> idle_ ABSL_GUARDED_BY(mutex_);
  // Closing one can take long, so it is left to Probe.
  std::vector<Connection> broken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_VALKEY_CONNECTION_POOL_H_
