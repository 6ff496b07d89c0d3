#ifndef NFORGE_HOST_LOCK_MUTEX_H_
#define NFORGE_HOST_LOCK_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace nforge {

// A mutex that clang's analysis understands. It does not understand libstdc++'s, and
// ThreadSanitizer cannot see into the prebuilt Abseil's.
class ABSL_LOCKABLE Mutex {
 public:
  // For a lambda that runs under the lock, which the analysis cannot tell.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  friend class Lock;

  std::mutex mutex_;
};

// Holds a mutex for a scope. std::condition_variable_any can wait with it.
class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~Lock() ABSL_UNLOCK_FUNCTION() = default;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace nforge

#endif  // NFORGE_HOST_LOCK_MUTEX_H_
