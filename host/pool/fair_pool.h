#ifndef NFORGE_HOST_POOL_FAIR_POOL_H_
#define NFORGE_HOST_POOL_FAIR_POOL_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "host/lock/mutex.h"
#include "host/observer/observer.h"

namespace boost::asio {
class thread_pool;
}

namespace nforge::host {

inline constexpr int kMaxPriority = 100;

// Threads that tenants share. A free thread goes to the tenant with the fewest running tasks, and
// among those to the one whose turn it is. Priority orders a tenant's own tasks. Between
// tenants it at most doubles or halves a share, so nobody can starve another.
//
// Its users bound what they post. The destructor waits for all tasks.
class FairPool {
 public:
  FairPool(std::string_view name, int threads, Observer& observer);
  ~FairPool();

  void Post(const std::string& tenant, int priority, std::function<void()> task);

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

  // It is forgotten while it has no task.
  struct Tenant {
    // Equal priorities stay in their order.
    std::multimap<int, Task, std::greater<>> waiting;
    int running = 0;
    // The cost of the turns that it has had.
    double turns = 0;
  };

  void RunNext();

  const std::string_view name_;
  Observer& observer_;
  mutable Mutex mutex_;
  std::map<std::string, Tenant> tenants_ ABSL_GUARDED_BY(mutex_);
  // The turns of whoever was served last, which is where a newcomer starts.
  double turns_ ABSL_GUARDED_BY(mutex_) = 0;
  Load load_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<boost::asio::thread_pool> threads_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_FAIR_POOL_H_
