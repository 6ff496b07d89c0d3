#ifndef NFORGE_CORE_PASSES_EXPAND_RAMPS_H_
#define NFORGE_CORE_PASSES_EXPAND_RAMPS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ir/program.h"

namespace nforge::core {

// A function of one 8-bit tensor has 256 values. Straight pieces through them are a sum of ramps,
// which two 1 x 1 convolutions compute: the first makes each ramp by saturating, and the second
// adds them up.
struct Ramps {
  struct Ramp {
    // Stored inputs.
    int from = 0;
    int to = 0;
    // In quarters of an output step.
    int8_t rise = 0;
  };

  // The result for the lowest input, in quarters of an output step from the zero point.
  int first = 0;
  std::vector<Ramp> ramps;
};

// The result is the function's, rounded, for each of the 256 inputs.
Ramps FitRamps(absl::FunctionRef<double(double)> function, ir::Quant input, ir::Quant output);

// Adds operators to a laid-out program, of which the last writes `op`'s output from its input.
void BuildRamps(ir::Program& model, const ir::Op& op, const Ramps& fitted);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_EXPAND_RAMPS_H_
