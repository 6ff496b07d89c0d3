#ifndef NFORGE_CORE_PASSES_EXPAND_RAMPS_H_
#define NFORGE_CORE_PASSES_EXPAND_RAMPS_H_

#include <array>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// A function of one 8-bit tensor has 256 values. Straight pieces through them are a sum of ramps,
// which two 1 x 1 convolutions compute: the first makes each ramp by saturating, and the second
// adds them up.
struct Ramps {
  struct Ramp {
    // Stored inputs.
    int from = 0;
    int to = 0;
    int8_t rise = 0;
  };

  // Rises are counted in units, of which this many make a step of the output.
  int units = 1;
  // The result for the lowest input, in units from the zero point.
  int first = 0;
  std::vector<Ramp> ramps;
};

// A function's value for each stored input, in steps of the output from its zero point.
using Steps = std::array<double, 256>;
// They saturate as the output does, and a NaN is 0.
Steps StepsOf(absl::FunctionRef<double(double)> function, ir::Quant input, ir::Quant output);

// The result is the function's, rounded, for each of the 256 inputs. That takes some tens of ramps.
Ramps FitExactRamps(const Steps& steps);
// The result is less than a step from the function. A smooth one takes about eight ramps.
Ramps FitFewRamps(const Steps& steps);

// Adds operators to a laid-out program, of which the last writes `op`'s output from its input.
void BuildRamps(ir::Program& model, const ir::Op& op, const Ramps& fitted, const ScratchGoal& goal);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_EXPAND_RAMPS_H_
