#include <map>

#include "core/passes/expand/expand.h"
#include "core/passes/expand/ramps.h"

namespace nforge::core {
namespace {

Steps StepsOfFunction(const ir::Program& model, const ir::Op& op) {
  return StepsOf(*op.function, model.quant(op.inputs[0]), model.quant(op.output));
}

}  // namespace

void CountRamps(ir::Program& model) {
  constexpr int64_t kMaxExactBytes = 32 << 10;
  for (ir::Op& op : model.ops) {
    if (op.kind != ir::OpKind::kFunction || op.value != 0) continue;
    const Steps steps = StepsOfFunction(model, op);
    const int64_t exact = std::ssize(FitExactRamps(steps).ramps);
    const bool is_small = NumElements(model.shape(op.output)) * exact <= kMaxExactBytes;
    op.value = static_cast<double>(is_small ? exact : std::ssize(FitFewRamps(steps).ramps));
  }
}

void ExpandFunctions(ir::Program& model, const ScratchGoal& goal) {
  // The strips of a function share its ramps.
  std::map<std::pair<Steps, double>, Ramps> known;
  model.ReplaceOps(
      [](const ir::Program&, const ir::Op& op) { return op.kind == ir::OpKind::kFunction; },
      [&](ir::Program& program, const ir::Op& op) {
        const Steps steps = StepsOfFunction(program, op);
        const auto [entry, is_new] = known.try_emplace({steps, op.value});
        Ramps& fitted = entry->second;
        if (is_new) {
          fitted = FitExactRamps(steps);
          if (op.value < static_cast<double>(fitted.ramps.size())) fitted = FitFewRamps(steps);
        }
        BuildRamps(program, op, fitted, goal);
      });
}

}  // namespace nforge::core
