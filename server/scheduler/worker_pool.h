#ifndef NFORGE_SERVER_SCHEDULER_WORKER_POOL_H_
#define NFORGE_SERVER_SCHEDULER_WORKER_POOL_H_

#include <atomic>
#include <functional>
#include <memory>

namespace boost::asio {
class thread_pool;
}

namespace nforge {

// Threads with a bounded queue. The destructor waits for all tasks.
class WorkerPool {
 public:
  WorkerPool(int threads, int max_waiting);
  ~WorkerPool();

  // False, without running the task, if the queue is full.
  [[nodiscard]] bool TryPost(std::function<void()> task);

  // Running and waiting.
  int tasks() const { return tasks_; }

 private:
  const int max_tasks_;
  std::atomic<int> tasks_ = 0;
  std::unique_ptr<boost::asio::thread_pool> pool_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_SCHEDULER_WORKER_POOL_H_
