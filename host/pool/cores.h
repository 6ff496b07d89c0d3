#ifndef NFORGE_HOST_POOL_CORES_H_
#define NFORGE_HOST_POOL_CORES_H_

#include <list>

#include "host/lock/mutex.h"

namespace nforge::host {

// Divides a machine's cores among the compiles that run. One without samples takes a core, and
// those with samples share the rest evenly.
class Cores {
 public:
  explicit Cores(int count) : count_(count) {}

  // Held while a compile runs.
  class Seat {
   public:
    Seat(Cores& cores, bool is_parallel);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();

    // At this moment, and at least 1.
    int threads() const;

   private:
    Cores& cores_;
    const bool is_parallel_;
  };

 private:
  const int count_;
  Mutex mutex_;
  // The oldest first.
  std::list<const Seat*> seats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_POOL_CORES_H_
