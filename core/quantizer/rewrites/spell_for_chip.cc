#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {

void SpellForChip(FloatModel& model, const Target& target) {
  std::vector<bool> is_in_function(model.program.ops.size());
  for (const Chain& chain : FindChains(model)) {
    for (const int position : chain.ops) is_in_function[position] = chain.is_one_function;
  }
  Rewrite(model, [&](ir::Builder& b, const Op& op, int position) {
    if (!IsPointwise(op.kind) || target.operators.contains(op.kind) || is_in_function[position] ||
        model.notes(op.output).in_float)
      return -1;
    const TensorId x = op.inputs.front(), y = op.inputs.back();
    const auto minus = [&b](TensorId first, TensorId second) {
      return b.Binary(kSub, first, second);
    };
    switch (op.kind) {
      case kMaximum:
        return b.Binary(kAdd, y, b.Clamp(minus(x, y), ir::kRelu));
      case kMinimum:
        return minus(x, b.Clamp(minus(x, y), ir::kRelu));
      case kHardSwish: {
        const TensorId gate = b.Clamp(b.Binary(kAdd, x, b.Scalar(3)), ir::kRelu6);
        return b.Scale(b.Binary(kMul, x, gate), 1.0 / 6);
      }
      default:
        // The graph spells the functions that the chip lacks as ones that the compiler builds.
        return -1;
    }
  });
}

}  // namespace nforge::core::quantizer
