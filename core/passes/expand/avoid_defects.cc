#include "core/ir/builder.h"
#include "core/passes/expand/expand.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

// Each half is rescaled as PRELU's kernel does it. One of them is 0, so their sum is exact.
void AsSumOfHalves(ir::Program& model, const Op& op) {
  const TensorId x = op.inputs[0];
  const Shape in = model.shape(x), out = model.shape(op.output);
  const ir::Quant from = model.quant(x), to = model.quant(op.output);
  ir::Builder builder(model);
  builder.set_source(op.source);
  const TensorId zero =
      model.AddConstant(ir::Constant::Scalar(0).Quantized(from).Reshaped(Shape(in.size(), 1)));
  const TensorId below = builder.Add({.kind = kMinimum, .inputs = {x, zero}}, in, from);
  const TensorId sloped = builder.Add({.kind = kMul, .inputs = {below, op.inputs[1]}}, out, to);
  const TensorId above = builder.Add({.kind = kClamp, .inputs = {x}, .bounds = ir::kRelu}, in, to);
  model.ops.push_back(
      {.kind = kAdd, .inputs = {above, sloped}, .output = op.output, .source = op.source});
}

void WithoutBroadcast(ir::Program& model, Op op) {
  const Shape out = model.shape(op.output);
  ir::Builder builder(model);
  builder.set_source(op.source);
  for (TensorId& input : op.inputs) {
    const size_t first_new = model.tensors.size();
    const ir::Quant quant = model.quant(input);
    if (model.shape(input) != out) input = builder.Expand(input, out);
    for (size_t id = first_new; id < model.tensors.size(); ++id) model.tensors[id].quant = quant;
  }
  model.ops.push_back(std::move(op));
}

}  // namespace

void AvoidDefects(ir::Program& model, const Target& target) {
  model.ReplaceOps(
      [&target](const ir::Program& program, const Op& op) {
        return IsBinary(op.kind) && target.FindFailure(LayerForm::Of(program, op)) != nullptr;
      },
      [](ir::Program& program, const Op& op) {
        op.kind == kPrelu ? AsSumOfHalves(program, op) : WithoutBroadcast(program, op);
      });
}

}  // namespace nforge::core
