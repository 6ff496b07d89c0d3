#ifndef NFORGE_SERVER_SCHEDULER_SCHEDULER_H_
#define NFORGE_SERVER_SCHEDULER_SCHEDULER_H_

#include <functional>
#include <memory>

#include "server/engine/engine.h"
#include "server/scheduler/worker_pool.h"

namespace nforge {

// Runs requests on two pools: one parses, hashes and answers hits, the other compiles. So a hit
// never waits behind a compile.
class Scheduler {
 public:
  struct Request {
    // Parses the request. It runs on a worker.
    std::function<absl::StatusOr<Job>()> load;
    // A request that nobody waits for any more is not started.
    std::function<bool()> is_cancelled;
    // Called exactly once, on any thread. The other two are not called after it.
    std::function<void(absl::StatusOr<CompileResult>)> done;
  };

  Scheduler(const Engine& engine, int workers, int max_waiting)
      : engine_(engine), compilers_(workers, max_waiting), intake_(workers, max_waiting) {}

  void Submit(Request request);

 private:
  struct State;
  using Step = absl::Status (Scheduler::*)(const std::shared_ptr<State>&);

  void Post(WorkerPool& pool, const std::shared_ptr<State>& state, Step step);
  absl::Status LookUp(const std::shared_ptr<State>& state);
  absl::Status Compile(const std::shared_ptr<State>& state);

  const Engine& engine_;
  // In this order, because intake posts to the compilers until it is destroyed.
  WorkerPool compilers_;
  WorkerPool intake_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_SCHEDULER_SCHEDULER_H_
