#include "core/passes/expand/expand.h"
#include "core/passes/expand/ramps.h"

namespace nforge::core {

void ExpandFunctions(ir::Program& model) {
  model.ReplaceOps(
      [](const ir::Program&, const ir::Op& op) { return op.kind == ir::OpKind::kFunction; },
      [](ir::Program& program, const ir::Op& op) {
        const Steps steps =
            StepsOf(*op.function, program.quant(op.inputs[0]), program.quant(op.output));
        const Ramps exact = FitExactRamps(steps);
        const int64_t bytes = NumElements(program.shape(op.output)) * std::ssize(exact.ramps);
        BuildRamps(program, op, bytes <= kRampBytes / 4 ? exact : FitFewRamps(steps));
      });
}

}  // namespace nforge::core
