#ifndef NFORGE_CORE_EVALUATE_CREW_H_
#define NFORGE_CORE_EVALUATE_CREW_H_

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace nforge::core::evaluate {

// The threads that work on samples, and whoever waits for them.
struct Crew {
  int threads = 1;
  // Told after each piece of work how much of it is done. An error stops the rest. It may be null.
  std::function<absl::Status(int64_t done, int64_t total)> on_progress;
  // How many of the threads may work now. It is asked after each piece. Null for all.
  std::function<int()> share;

  // Calls `work` for each of `count` pieces, on any of the threads, and then `merge` for that piece
  // on the same thread. Merges happen one at a time and in the pieces' order, so that a result does
  // not depend on the number of threads. The first error in that order is returned: a Refusal as
  // INVALID_ARGUMENT.
  using Task = absl::FunctionRef<void(int thread, int64_t piece)>;
  absl::Status Run(int64_t count, Task work, Task merge) const;

  // For pieces that share no result.
  absl::Status Run(int64_t count, Task work) const;
};

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_CREW_H_
