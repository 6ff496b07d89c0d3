#ifndef NFORGE_HOST_ENGINE_TASK_H_
#define NFORGE_HOST_ENGINE_TASK_H_

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "core/driver/result.h"

namespace nforge::host {

// Work that holds a thread only while it computes. Destroying it cancels what it waits for.
class Task {
 public:
  virtual ~Task() = default;

  // Returns the result, or nothing if it must wait. It gives up once `check` returns an error.
  virtual absl::StatusOr<std::optional<CompileResult>> Run(
      const std::function<absl::Status()>& check) = 0;

  // After a Run without a result: calls `ready` once, on any thread, when Run can go on.
  virtual void WhenReady(std::function<void()> ready) = 0;
  // While it waits: a job of this priority waits for it too.
  virtual void Raise(int /*priority*/) {}
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_ENGINE_TASK_H_
