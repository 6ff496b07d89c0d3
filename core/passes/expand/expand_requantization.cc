#include <utility>

#include "core/ir/builder.h"
#include "core/passes/expand/expand.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

ir::Op IdentityConvolution(ir::Program& model, ir::TensorId x) {
  const int64_t channels = model.shape(x).back();
  // LiteRT rounds twice when it rescales. Spare bits in the accumulator hide the first time.
  const ir::Quant unit = {1.0F / 64, 0};
  const ir::Constant weights =
      ir::Constant::Scalar(1).Quantized(unit).Reshaped({1, 1, 1, 1}).Expanded({channels, 1, 1, 1});
  const ir::Constant bias = ir::Constant::FromValues<int32_t>(DataType::kInt32, {channels},
                                                              std::vector<int32_t>(channels))
                                .WithQuant({model.quant(x).scale * unit.scale, 0});
  return {
      .kind = kDepthwiseConv,
      .inputs = {x, model.AddConstant(weights.Transposed({1, 2, 3, 0})), model.AddConstant(bias)},
      .filter =
          std::make_shared<const ir::Filter>(ir::Filter{weights, std::vector<double>(channels)})};
}

void Expand(ir::Program& model, const ir::Op& op, const Target& target) {
  const ir::Quant from = model.quant(op.inputs[0]), to = model.quant(op.output);
  const Shape shape = model.shape(op.output);
  const int64_t channels = shape.back() <= target.max_requantized_channels ? shape.back() : 1;
  const bool fits = Rank(shape) == 4 && channels == shape.back();
  const Shape working = fits ? shape : Shape{1, NumElements(shape) / channels, 1, channels};

  ir::Builder builder(model);
  builder.set_source(op.source);
  ir::TensorId x =
      fits ? op.inputs[0] : builder.Add({.kind = kReshape, .inputs = op.inputs}, working, from);
  x = builder.Add(IdentityConvolution(model, x), working, to);
  if (!fits) builder.Add({.kind = kReshape, .inputs = {x}}, shape, to);
  model.ops.back().output = op.output;
}

}  // namespace

void ExpandRequantization(ir::Program& model, const Target& target) {
  model.ReplaceOps(
      [](const ir::Program& program, const ir::Op& op) {
        return op.kind == kRequantize || (op.kind == kLeakyRelu && op.value == 1 &&
                                          program.quant(op.inputs[0]) != program.quant(op.output));
      },
      [&target](ir::Program& program, const ir::Op& op) { Expand(program, op, target); });
}

}  // namespace nforge::core
