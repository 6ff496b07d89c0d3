#include "core/passes/expand/expand.h"

namespace nforge::core {

using enum ir::OpKind;

void ExpandClamp(ir::Program& program, const ir::Op& clamp) {
  const ir::Quant quant = program.quant(clamp.output);
  const Shape shape = program.shape(clamp.output);
  const auto limit = [&](ir::OpKind kind, ir::TensorId x, double bound) {
    const ir::Constant constant =
        ir::Constant::Scalar(bound).Quantized(quant).Reshaped(Shape(shape.size(), 1));
    return program.AddOp(
        {.kind = kind, .inputs = {x, program.AddConstant(constant)}, .source = clamp.source}, shape,
        quant);
  };
  const bool has_upper = quant.Stored(clamp.bounds.hi) < 127;
  ir::TensorId x = clamp.inputs[0];
  if (quant.Stored(clamp.bounds.lo) > -128 || !has_upper) x = limit(kMaximum, x, clamp.bounds.lo);
  if (has_upper) limit(kMinimum, x, clamp.bounds.hi);
  program.ops.back().output = clamp.output;
}

void ExpandClamps(ir::Program& program) {
  program.ReplaceOps(
      [](const ir::Program&, const ir::Op& op) {
        return op.kind == kClamp && !ir::IsReluLike(op.bounds);
      },
      ExpandClamp);
}

}  // namespace nforge::core
