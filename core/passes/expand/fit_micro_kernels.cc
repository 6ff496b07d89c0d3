#include "core/passes/expand/expand.h"
#include "core/passes/expand/ramps.h"

namespace nforge::core {
namespace {

using ir::Op;
using enum ir::OpKind;

void SpellOutClamp(ir::Program& model, Op clamp) {
  const ir::Quant quant = model.quant(clamp.output);
  if (model.quant(clamp.inputs[0]) != quant)
    clamp.inputs = {
        model.AddOp({.kind = kRequantize, .inputs = clamp.inputs, .source = clamp.source},
                    model.shape(clamp.output), quant)};
  if (clamp.bounds != ir::kRelu6) return ExpandClamp(model, clamp);
  model.ops.push_back(std::move(clamp));
}

bool LacksKernel(const ir::Program& model, const Op& op) {
  if (op.kind == kConcat) return op.inputs.size() > kMaxMicroJoined;
  const bool rescales = model.quant(op.inputs[0]) != model.quant(op.output);
  // What replaces it would round otherwise than the source's own kernel.
  if (op.is_verbatim && (rescales || op.kind != kClamp)) return false;
  // TFLite Micro's RELU6 ignores its result's parameters.
  if (op.kind == kClamp) return op.bounds == ir::kRelu6 ? rescales : op.bounds != ir::kRelu;
  return op.kind == kExp || op.kind == kLog;
}

void Replace(ir::Program& model, const Op& op) {
  if (op.kind == kConcat) return JoinInGroups(model, op);
  if (op.kind == kClamp) return SpellOutClamp(model, op);
  Op function = op;
  function.kind = kFunction;
  // Below zero, LiteRT's LOG gives its lowest result.
  function.function = std::make_shared<const ir::Function>([kind = op.kind](double x) {
    return kind == kLog ? std::log(std::max(x, 0.0)) : std::exp(x);
  });
  const Steps steps =
      StepsOf(*function.function, model.quant(op.inputs[0]), model.quant(op.output));
  function.value = static_cast<double>(FitExactRamps(steps).ramps.size());
  model.ops.push_back(std::move(function));
}

}  // namespace

void JoinInGroups(ir::Program& model, const Op& op) {
  const int64_t axis = op.axes[0];
  Op join = op;
  while (join.inputs.size() > kMaxMicroJoined) {
    const auto parts = std::exchange(join.inputs, {});
    for (size_t first = 0; first < parts.size(); first += kMaxMicroJoined) {
      const auto group =
          std::span(parts).subspan(first, std::min(kMaxMicroJoined, parts.size() - first));
      Shape shape = model.shape(op.output);
      shape[axis] = 0;
      for (const ir::TensorId part : group) shape[axis] += model.shape(part)[axis];
      const Op inner = {.kind = kConcat,
                        .inputs = {group.begin(), group.end()},
                        .source = op.source,
                        .axes = op.axes};
      join.inputs.push_back(group.size() == 1 ? group[0]
                                              : model.AddOp(inner, shape, model.quant(op.output)));
    }
  }
  model.ops.push_back(std::move(join));
}

void FitMicroKernels(ir::Program& model) { model.ReplaceOps(LacksKernel, Replace); }

}  // namespace nforge::core
