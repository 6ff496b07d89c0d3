#ifndef SERVER_WORKERS_WORKER_POOL_H_
#define SERVER_WORKERS_WORKER_POOL_H_

#include <condition_variable>
#include <memory>
#include <optional>
#include <vector>

#include "host/lock/mutex.h"
#include "host/observer/observer.h"
#include "server/workers/channel.h"

namespace nforge::server {

// Somewhere to have orders carried out.
class Workplace {
 public:
  struct Outcome {
    absl::StatusOr<Frame> reply;
    // The order ended its worker, and is likely to do so again.
    bool is_harmful = false;
  };

  virtual ~Workplace() = default;
  // `subject` names the order in the log. It gives up once `check` returns an error.
  virtual Outcome Do(const Frame& order, std::string_view subject, const Channel::Check& check) = 0;
};

struct WorkerLimits {
  // 0 for no limit.
  int64_t memory_bytes = 0;
  // Of one order.
  double seconds = 300;
  bool confined = true;
};

// A fixed number of worker processes, each started before it is needed. One that crashes, runs out
// of memory, takes too long or is no longer waited for is killed and replaced.
class WorkerPool final : public Workplace {
 public:
  // It waits until one has started. A worker lives no longer than the thread that started it, so
  // the threads that call these methods must last.
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(int count, const WorkerLimits& limits,
                                                           host::Observer& observer);
  ~WorkerPool() override;

  Outcome Do(const Frame& order, std::string_view subject, const Channel::Check& check) override;
  // Replaces the workers that have died while idle.
  void Tend();

 private:
  class Process;

  WorkerPool(const WorkerLimits& limits, host::Observer& observer);

  absl::StatusOr<std::unique_ptr<Process>> Take(const Channel::Check& check);
  void GiveBack(std::unique_ptr<Process> process);
  void ReplaceIfDead(Process& process);
  absl::Status MakeReady(Process& process);
  // Nothing if the order is worth another attempt.
  std::optional<Outcome> Exchange(Process& process, const Frame& order, std::string_view subject,
                                  const Channel::Check& check, bool is_last);

  const WorkerLimits limits_;
  host::Observer& observer_;
  Mutex mutex_;
  std::condition_variable_any freed_;
  // The one that was used last is at the end, since its memory is warm.
  std::vector<std::unique_ptr<Process>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::server

#endif  // SERVER_WORKERS_WORKER_POOL_H_
