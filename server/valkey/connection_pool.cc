#include "server/valkey/connection_pool.h"

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"

namespace nforge::server {
namespace {

// A link slower than this is not worth using: a client would upload as fast.
constexpr double kLeastBytesPerSecond = 8 << 20;
// Requests wait on threads that hits need too, so the usual round trip must be well under the
// limit.
constexpr double kUsualShareOfTimeout = 0.2;

std::string_view ReasonOf(const absl::Status& error) {
  if (absl::IsDeadlineExceeded(error)) return "slow";
  if (absl::IsResourceExhausted(error)) return "full";
  return absl::IsFailedPrecondition(error) ? "refused" : "unreachable";
}

}  // namespace

Clock::duration ValkeyPool::Timeout(uint64_t bytes) const {
  return Duration(settings_.timeout_seconds + static_cast<double>(bytes) / kLeastBytesPerSecond);
}

absl::StatusOr<ValkeyReplies> ValkeyPool::Execute(std::span<const ValkeyCommand> commands,
                                                  uint64_t bytes) {
  if (!is_up_) return absl::UnavailableError("the shared cache is down");
  absl::StatusOr<ValkeyReplies> replies = Attempt(commands, bytes);
  const absl::Status error = replies.ok() ? CheckSpeed() : replies.status();
  if (error.ok()) return replies;
  observer_.OnSharedCacheError(ReasonOf(error), error.message());
  // A server that is full or read-only still answers lookups.
  if (!absl::IsResourceExhausted(error) && !absl::IsFailedPrecondition(error)) {
    is_up_ = false;
    observer_.OnSharedCacheState(false);
  }
  return replies;
}

absl::Status ValkeyPool::CheckSpeed() const {
  return usual_seconds_ <= kUsualShareOfTimeout * settings_.timeout_seconds
             ? absl::OkStatus()
             : absl::DeadlineExceededError("it usually takes over a fifth of the timeout");
}

void ValkeyPool::Probe() {
  const ValkeyCommand ping = {"PING", "nforged"};
  const absl::Status answered = Attempt(std::span(&ping, 1), 0).status();
  const absl::Status status = answered.ok() ? CheckSpeed() : answered;
  if (!status.ok()) observer_.OnSharedCacheError(ReasonOf(status), status.message());
  is_up_ = status.ok();
  observer_.OnSharedCacheState(status.ok());
  std::vector<Connection> closing, stale;
  const Lock lock(mutex_);
  closing.swap(broken_);
  if (!answered.ok()) stale.swap(idle_);
}

absl::StatusOr<ValkeyReplies> ValkeyPool::Attempt(std::span<const ValkeyCommand> commands,
                                                  uint64_t bytes) try {
  Connection connection;
  if (const Lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (connection) {
    const Clock::time_point start = Clock::now();
    absl::StatusOr<ValkeyReplies> replies = AttemptOn(std::move(connection), commands, bytes);
    const double seconds =
        Seconds(Clock::now() - start) - static_cast<double>(bytes) / kLeastBytesPerSecond;
    // A sample that another thread overwrites is no loss.
    if (replies.ok()) usual_seconds_ = 0.8 * usual_seconds_ + 0.2 * std::max(seconds, 0.0);
    // The server may only have closed a connection that was idle.
    if (!absl::IsUnavailable(replies.status())) return replies;
  }
  NFORGE_ASSIGN_OR_RETURN(connection, ValkeyConnection::Create(settings_));
  return AttemptOn(std::move(connection), commands, bytes);
} catch (const std::exception& error) {
  return absl::UnavailableError(error.what());
}

absl::StatusOr<ValkeyReplies> ValkeyPool::AttemptOn(Connection connection,
                                                    std::span<const ValkeyCommand> commands,
                                                    uint64_t bytes) {
  const Clock::time_point start = Clock::now();
  absl::StatusOr<ValkeyReplies> replies = connection->Execute(commands, Timeout(bytes));
  if (replies.ok()) observer_.OnSharedCacheRoundTrip(Seconds(Clock::now() - start));
  const bool is_usable = replies.ok() || absl::IsResourceExhausted(replies.status());
  const Lock lock(mutex_);
  (is_usable ? idle_ : broken_).push_back(std::move(connection));
  return replies;
}

}  // namespace nforge::server
