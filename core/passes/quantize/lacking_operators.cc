#include "core/passes/quantize/lacking_operators.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "core/passes/quantize/averaging.h"
#include "core/passes/quantize/composer.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

std::optional<AveragingConvolution> PlanMean(const ir::Program& program, const ir::Op& op,
                                             const Target& target) {
  return AveragingConvolution::Plan(op, program.shape(op.inputs[0]), program.shape(op.output),
                                    target);
}

bool CanBeSpelled(const ir::Program& program, const ir::Op& op, const Target& target) {
  switch (op.kind) {
    case kExp:
    case kLog:
    case kRsqrt:
    case kHardSwish:
      return true;
    case kMean:
      return PlanMean(program, op, target).has_value();
    case kReduceMax:
      return NumElements(program.shape(op.inputs[0])) <=
             NumElements(program.shape(op.output)) * target.max_window;
    default:
      return false;
  }
}

// The kept elements become the channels, and the others one row that a pool covers.
ir::TensorId MaximumByPool(Composer& c, const ir::Op& op) {
  const Shape in = c.shape(op.inputs[0]), out = c.shape(op.output);
  Permutation order = IdentityPermutation(Rank(in));
  std::ranges::stable_partition(order,
                                [&op](int axis) { return std::ranges::count(op.axes, axis) == 0; });
  const int64_t kept = NumElements(out), length = NumElements(in) / kept;
  const ir::TensorId image = c.Reshape(c.Transpose(op.inputs[0], order), {1, kept, 1, length});
  return c.Reshape(c.Add({.kind = kMaxPool, .inputs = {image}, .window = {.size = {1, length}}},
                         {1, kept, 1, 1}, c.quant(image)),
                   out);
}

}  // namespace

ir::Op AsFunction(ir::Op op) {
  op.function = std::make_shared<const ir::Function>(
      [kind = op.kind](double x) { return ir::Evaluate({.kind = kind}, x); });
  op.kind = kFunction;
  return op;
}

void SpellLackingOperators(ir::Program& program, const Target& target) {
  program.ReplaceOps(
      [&target](const ir::Program& before, const ir::Op& op) {
        return !target.operators.contains(op.kind) && CanBeSpelled(before, op, target);
      },
      [&target](ir::Program& after, const ir::Op& op) {
        Composer c(after, op.source);
        if (op.kind == kReduceMax) return c.Finish(op, MaximumByPool(c, op));
        if (op.kind != kMean)
          return c.Finish(op, c.Add(AsFunction(op), c.shape(op.output), c.quant(op.output)));
        c.Finish(op,
                 PlanMean(after, op, target)->Build(c.builder(), op.inputs[0], c.quant(op.output)));
      });
}

}  // namespace nforge::core
