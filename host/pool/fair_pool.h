#ifndef NFORGE_HOST_POOL_FAIR_POOL_H_
#define NFORGE_HOST_POOL_FAIR_POOL_H_

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "host/lock/mutex.h"
#include "host/observer/observer.h"
#include "host/pool/tenant_limit.h"

namespace boost::asio {
class thread_pool;
}

namespace nforge::host {

inline constexpr int kMaxPriority = 100;

// Threads that tenants share. A free thread goes to the tenant with the fewest running tasks, and
// among those to the one whose turn it is. Priority orders a tenant's own tasks. Between
// tenants it at most doubles or halves a share, so nobody can starve another.
//
// While all threads are busy, a spare one takes a short task of a tenant that runs none. All but
// the last also take a long task of a tenant that runs nothing, if another has several threads.
//
// Its users bound what they post. The destructor waits for all tasks.
class FairPool {
 public:
  struct Size {
    int threads = 1;
    int spare_threads = 0;
    TenantLimit tasks_of_tenant;
  };
  enum Length : uint8_t { kShort, kLong };

  FairPool(std::string_view name, Size size, Observer& observer);
  ~FairPool();

  void Post(const std::string& tenant, int priority, std::function<void()> task,
            Length length = kShort);

  struct Load {
    int running = 0;
    int waiting = 0;
  };
  Load load() const;

 private:
  struct Task {
    std::function<void()> run;
    Clock::time_point posted;
  };

  // Equal priorities stay in their order.
  using Queue = std::multimap<int, Task, std::greater<>>;

  // It is forgotten while it has no task. The arrays are by Length.
  struct Tenant {
    std::array<Queue, 2> waiting;
    std::array<int, 2> running = {};
    int on_spares = 0;
    int64_t limit = 0;
    // The cost of the turns that it has had.
    double turns = 0;

    int all_running() const { return running[kShort] + running[kLong]; }
    bool is_waiting() const { return !waiting[kShort].empty() || !waiting[kLong].empty(); }
  };
  using Tenants = std::map<std::string, Tenant>;

  // The queue whose first task could start now, if any.
  std::optional<Length> NextOf(const Tenant& tenant, bool has_room_for_long) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool StartNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run(Task& task, Tenants::iterator owner, Length length, bool is_spare);
  bool is_full() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return load_.running - spares_running_ == size_.threads;
  }

  const std::string_view name_;
  const Size size_;
  Observer& observer_;
  mutable Mutex mutex_;
  Tenants tenants_ ABSL_GUARDED_BY(mutex_);
  // The turns of whoever was served last, which is where a newcomer starts.
  double turns_ ABSL_GUARDED_BY(mutex_) = 0;
  Load load_ ABSL_GUARDED_BY(mutex_);
  int spares_running_ ABSL_GUARDED_BY(mutex_) = 0;
  std::unique_ptr<boost::asio::thread_pool> threads_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_FAIR_POOL_H_
