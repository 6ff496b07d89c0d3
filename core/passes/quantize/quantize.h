#ifndef NFORGE_CORE_PASSES_QUANTIZE_QUANTIZE_H_
#define NFORGE_CORE_PASSES_QUANTIZE_QUANTIZE_H_

#include <vector>

#include "core/ir/program.h"
#include "core/target/rule.h"

namespace nforge::core {

// A tensor that the graph has in float, and that the NPU holds in 8 bits.
struct Rounding {
  NodeId node = kNoNode;
  ir::Quant quant;
  bool constant = false;
};

struct QuantizedProgram {
  ir::Program program;
  std::vector<Rounding> roundings;
  // An operator needed other parameters than the graph has.
  bool requantizes = false;
};

// Gives every tensor of a cluster its parameters. In `sketch` only the inputs and the results of
// kRequantize have them. Wherever it can, an operator rounds straight to the parameters that the
// graph asks for later, so that each value is rounded once, as in PyTorch. The result is valid only
// if nothing was added to `violations`.
QuantizedProgram Quantize(const ir::Program& sketch, const Target& target, RewriteLevel level,
                          std::vector<Violation>& violations);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_QUANTIZE_H_
