#ifndef NFORGE_CORE_EVALUATE_EXECUTABLE_H_
#define NFORGE_CORE_EVALUATE_EXECUTABLE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/litert/document.h"

namespace nforge::core::evaluate {

// A LiteRT model that is ready to run: its shapes are resolved, its weights packed and its memory
// planned. It does not change, so any number of Runners can share it.
class Executable {
 public:
  struct Step {
    Document::Operator op;
    // Null for an operator that uses a variable or calls a subgraph.
    Kernel kernel;
    // The variable of a VAR_HANDLE, or the routines that the operator calls.
    std::vector<int> targets;
  };

  // One use of a subgraph.
  struct Routine {
    // It has the subgraph's tensors under their own numbers, and may have more.
    Document::Subgraph graph;
    std::vector<Step> steps;
    // Where each tensor lies in the routine's memory. A constant or an unused tensor has -1.
    std::vector<int64_t> offsets;
    int64_t bytes = 0;
  };

  // The tensors of the first subgraph that are marked in `observed` are shown to a Runner's
  // observer. FAILED_PRECONDITION names an operator that cannot be run.
  static absl::StatusOr<Executable> Prepare(const Document& document,
                                            std::vector<bool> observed = {});

  const Document::Subgraph& graph() const { return routines_[0].graph; }
  const Document::Tensor& input(size_t index) const {
    return graph().tensors[graph().inputs[index]];
  }
  const Document::Tensor& output(size_t index) const {
    return graph().tensors[graph().outputs[index]];
  }

  // Whether a run depends on those before it.
  bool has_state() const { return has_state_; }

  // A rough cost of one run: its multiply-accumulates, and a few for each element that it writes.
  int64_t work() const { return work_; }

  // The memory that each Runner takes.
  int64_t runner_bytes() const;

 private:
  friend class Runner;
  class Planner;

  // The first is the model. Routines are added while others are being planned.
  std::deque<Routine> routines_;
  std::vector<bool> observed_;
  std::vector<std::string> variables_;
  int64_t scratch_bytes_ = 0;
  int64_t work_ = 0;
  bool has_state_ = false;
};

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_EXECUTABLE_H_
