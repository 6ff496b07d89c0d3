#ifndef NFORGE_HOST_ENGINE_TASK_H_
#define NFORGE_HOST_ENGINE_TASK_H_

#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/driver/result.h"

namespace nforge::host {

// Work that holds a thread only while it computes. Destroying it cancels what it waits for.
class Task {
 public:
  virtual ~Task() = default;

  using Progress = std::function<void(std::string_view)>;

  // Returns the result, or nothing if it must wait. It gives up once `check` returns an error.
  // `progress` may be null, and is called on any thread, one at a time.
  virtual absl::StatusOr<std::optional<CompileResult>> Run(
      const std::function<absl::Status()>& check, const Progress& progress) = 0;

  // It runs samples, and so takes seconds where others take milliseconds.
  virtual bool is_long() const { return false; }
  // After a Run without a result: whether it is the converter that it waits for.
  virtual bool converts() const { return true; }
  // After a Run without a result: calls `ready` once, on any thread, when Run can go on.
  virtual void WhenReady(std::function<void()> ready) = 0;
  // While it waits: a job of this priority waits for it too.
  virtual void Raise(int /*priority*/) {}
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_ENGINE_TASK_H_
