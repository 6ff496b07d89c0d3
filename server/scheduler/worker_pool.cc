#include "server/scheduler/worker_pool.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <utility>

namespace nforge {

WorkerPool::WorkerPool(int threads, int max_waiting)
    : max_tasks_(threads + max_waiting),
      pool_(std::make_unique<boost::asio::thread_pool>(threads)) {}

WorkerPool::~WorkerPool() { pool_->join(); }

bool WorkerPool::TryPost(std::function<void()> task) {
  if (++tasks_ > max_tasks_) {
    --tasks_;
    return false;
  }
  boost::asio::post(*pool_, [this, task = std::move(task)] {
    task();
    --tasks_;
  });
  return true;
}

}  // namespace nforge
