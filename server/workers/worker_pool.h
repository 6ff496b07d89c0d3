#ifndef SERVER_WORKERS_WORKER_POOL_H_
#define SERVER_WORKERS_WORKER_POOL_H_

#include <condition_variable>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "host/lock/mutex.h"
#include "host/observer/observer.h"
#include "server/workers/channel.h"
#include "server/workers/worker.h"

namespace nforge::server {

// Somewhere to have orders carried out.
class Workplace {
 public:
  struct Outcome {
    absl::StatusOr<Frame> reply;
    // The order ended its worker, and is likely to do so again.
    bool is_harmful = false;
  };

  struct Sender {
    std::string_view tenant;
    // Names the order in the log.
    std::string subject;
    // The order is given up once this returns an error.
    Channel::Check check;
    // It may be null.
    Worker::Pace pace;
  };

  virtual ~Workplace() = default;
  virtual Outcome Do(const Frame& order, const Sender& sender) = 0;
};

struct WorkerLimits {
  // 0 for no limit.
  int64_t memory_bytes = 0;
  // Of one order.
  double seconds = 300;
  bool confined = true;
};

// A fixed number of worker processes, each started before it is needed. One that crashes, runs out
// of memory, takes too long or is no longer waited for is killed and replaced. The last idle
// one is kept for a tenant that has none.
class WorkerPool final : public Workplace {
 public:
  // It waits until one has started. A worker lives no longer than the thread that started it, so
  // the threads that call these methods must last.
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(int count, const WorkerLimits& limits,
                                                           host::Observer& observer);
  ~WorkerPool() override;

  Outcome Do(const Frame& order, const Sender& sender) override;
  // Replaces the workers that have died while idle.
  void Tend();
  // Of all of them.
  uint64_t MemoryBytes() const;

 private:
  class Process;

  WorkerPool(const WorkerLimits& limits, host::Observer& observer);

  absl::StatusOr<Process*> Take(const Sender& sender);
  void GiveBack(Process& process, std::string_view tenant);
  void ReplaceIfDead(Process& process);
  absl::Status MakeReady(Process& process);
  // Nothing if the order is worth another attempt.
  std::optional<Outcome> Exchange(Process& process, const Frame& order, const Sender& sender,
                                  bool is_last);

  const WorkerLimits limits_;
  host::Observer& observer_;
  std::vector<std::unique_ptr<Process>> all_;
  Mutex mutex_;
  std::condition_variable_any freed_;
  // The one that was used last is at the end, since its memory is warm.
  std::vector<Process*> idle_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, int> taken_by_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // SERVER_WORKERS_WORKER_POOL_H_
