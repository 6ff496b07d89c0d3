#include "server/valkey/valkey_tier.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <utility>

#include "core/base/status_macros.h"
#include "host/lock/mutex.h"
#include "host/pool/ticker.h"
#include "server/valkey/entries.h"
#include "server/valkey/leases.h"

namespace nforge::server {
namespace {

// Records that wait to be written are held beyond every other limit.
constexpr uint64_t kMaxBacklogBytes = kMaxSharedEntryBytes;
constexpr uint64_t kLeastRecordBytes = 4096;
constexpr auto kFlushAtExit = std::chrono::seconds(5);

class ValkeyTier final : public host::SharedTier {
 public:
  ValkeyTier(const ValkeySettings& settings, host::Observer& observer)
      : observer_(observer),
        pool_(settings, observer),
        entries_(pool_, settings.expiry_seconds, observer),
        leases_(pool_, settings.lease_seconds) {
    // So that the first request finds it connected.
    pool_.Probe();
    upkeep_.emplace(Duration(std::min(1.0, settings.lease_seconds / 4)), [this] {
      pool_.Probe();
      leases_.RenewAll();
    });
    writer_ = std::jthread(std::bind_front(&ValkeyTier::WriteBacklog, this));
  }

  ~ValkeyTier() override {
    Lock lock(mutex_);
    WaitFor(queued_, kFlushAtExit, lock);
    backlog_.clear();
  }

  bool is_up() const override { return pool_.is_up(); }

  std::vector<std::optional<host::Record>> Load(std::span<const Wanted> wanted) override {
    return entries_.Read(wanted);
  }

  void Store(const std::string& key, host::Record record, bool wait) override {
    if (!pool_.is_up()) return;
    const uint64_t bytes = std::max(host::EntryBytes(record), kLeastRecordBytes);
    Lock lock(mutex_);
    // What others may be waiting for has room of its own.
    if (bytes > kMaxSharedEntryBytes ||
        backlog_bytes_ + bytes > (wait ? 2 : 1) * kMaxBacklogBytes) {
      return observer_.OnSharedCacheError(bytes > kMaxSharedEntryBytes ? "too_large" : "backlog",
                                          "an entry stays with this replica");
    }
    const uint64_t number =
        Enqueue({[this, key, record = std::move(record)] { entries_.Write(key, record); }, bytes});
    if (wait) WaitFor(number, pool_.Timeout(0), lock);
  }

  absl::StatusOr<bool> Remove(const std::string& key) override {
    {
      // It may still be waiting to be written.
      Lock lock(mutex_);
      WaitFor(queued_, pool_.Timeout(0), lock);
    }
    return entries_.Remove(key);
  }

  std::optional<host::Lease> TryLease(const std::string& key) override {
    const std::optional<std::string> token = leases_.Take(key);
    observer_.OnLease(token ? "taken" : "awaited");
    if (!token) return std::nullopt;
    return host::Lease(this, [this, token = *token](const void*) {
      const Lock lock(mutex_);
      Enqueue({[this, token] { leases_.GiveUp(token); }});
    });
  }

  bool IsLeased(const std::string& key) override { return leases_.IsTaken(key); }

 private:
  struct Change {
    std::function<void()> apply;
    uint64_t bytes = 0;
  };

  // Returns what `done_` will be once it is applied.
  uint64_t Enqueue(Change change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    backlog_bytes_ += change.bytes;
    backlog_.push_back(std::move(change));
    changed_.notify_all();
    return ++queued_;
  }

  void WaitFor(uint64_t number, Clock::duration longest, Lock& lock)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    changed_.wait_for(lock, longest, [&] {
      mutex_.AssertHeld();
      return done_ >= number;
    });
  }

  void WriteBacklog(const std::stop_token& stop) {
    Lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] {
      mutex_.AssertHeld();
      return !backlog_.empty();
    })) {
      Change change = std::move(backlog_.front());
      backlog_.pop_front();
      lock.unlock();
      std::exchange(change.apply, {})();
      lock.lock();
      backlog_bytes_ -= change.bytes;
      ++done_;
      changed_.notify_all();
    }
  }

  host::Observer& observer_;
  ValkeyPool pool_;
  ValkeyEntries entries_;
  ValkeyLeases leases_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Change> backlog_ ABSL_GUARDED_BY(mutex_);
  uint64_t backlog_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t queued_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
  // Last, since their threads use the rest.
  std::optional<host::Ticker> upkeep_;
  std::jthread writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<host::SharedTier>> OpenValkeyTier(const ValkeySettings& settings,
                                                                 host::Observer& observer) {
  NFORGE_RETURN_IF_ERROR(ValkeyConnection::Create(settings).status());
  return std::make_unique<ValkeyTier>(settings, observer);
}

}  // namespace nforge::server
