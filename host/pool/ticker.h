#ifndef NFORGE_HOST_POOL_TICKER_H_
#define NFORGE_HOST_POOL_TICKER_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "host/observer/observer.h"

namespace nforge::host {

// Calls a function on a thread of its own, after each pause, until it is destroyed.
class Ticker {
 public:
  Ticker(Clock::duration pause, std::function<void()> tick)
      : thread_([pause, tick = std::move(tick)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any stopped;
          while (!stopped.wait_for(lock, stop, pause, [&stop] { return stop.stop_requested(); }))
            tick();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_TICKER_H_
