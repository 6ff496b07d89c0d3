#include <map>
#include <numbers>
#include <utility>

#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {

void JoinHardSwishes(FloatModel& model) {
  std::map<TensorId, TensorId> sources;
  for (const Chain& chain : FindChains(model)) {
    if (chain.ops.size() > 1 && GateOf(model.program, chain) == Gate::kHardSigmoid)
      sources[chain.result] = chain.source;
  }
  Rewrite(model, [&sources](ir::Builder& b, const Op& op, int) {
    return sources.contains(op.output) ? b.Unary(kHardSwish, sources[op.output]) : -1;
  });
}

TensorId SpellGate(FloatModel& model, ir::Builder& b, Gate gate, TensorId x, int axis,
                   std::vector<double> divisors) {
  if (gate == Gate::kHardSigmoid) {
    for (double& gain : divisors) gain /= 6;
    const TensorId clamped =
        b.Clamp(ApplyGains(b, x, axis, divisors, std::vector(divisors.size(), 0.5)), ir::kRelu0To1);
    model.notes(clamped).within = ir::kRelu0To1;
    return clamped;
  }
  x = ApplyGains(b, x, axis, divisors);
  if (gate == Gate::kSigmoid) return b.Unary(kSigmoid, x);
  const TensorId odd = b.Apply(ErrorFunction, b.Scale(x, 1 / std::numbers::sqrt2));
  const TensorId result = b.Scale(b.Binary(kAdd, odd, b.Scalar(1)), 0.5);
  model.notes(result).within = ir::kRelu0To1;
  return result;
}

}  // namespace nforge::core::quantizer
