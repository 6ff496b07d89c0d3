#include "core/quantizer/rounding_plan.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/refusal.h"
#include "core/builtins/float_call.h"
#include "core/quantizer/model/lift.h"
#include "core/quantizer/placement.h"
#include "core/quantizer/ranges.h"

namespace nforge::core::quantizer {
namespace {

namespace v1 = neutron::v1;

// No sample can show that a term is a mask, so its constant must.
bool MakesMask(const ir::Program& program, const Op& op) {
  constexpr double kMaskConstant = -1e3;
  const auto pair = WithConstant(program, op);
  return pair && program.constant(pair->second)->RealRange().lo <= kMaskConstant;
}

Placement Place(const Calibrated& calibrated) {
  const ir::Program& program = calibrated.model.program;
  Placement in_float;
  std::vector<bool> is_masked(program.tensors.size());
  for (const Op& op : program.ops) {
    const bool reads_mask =
        std::ranges::any_of(op.inputs, [&](TensorId id) { return is_masked[id]; });
    const bool passes_on =
        SelectsValues(op.kind) || op.kind == kAdd || op.kind == kSub || op.kind == kMul;
    is_masked[op.output] = MakesMask(program, op) || (reads_mask && passes_on);
    in_float.push_back(reads_mask || is_masked[op.output]);
  }
  CompletePlacement(calibrated, in_float);
  return in_float;
}

QuantizerKind KindOf(const VerifiedGraph& graph, NodeId id) {
  return graph.op(id) == nullptr ? QuantizerKind::kNone : graph.op(id)->quantizer_kind;
}

// A ReLU is fused into the operator before it, so what it cuts off costs no steps.
bool IsFusedWithReader(const VerifiedGraph& graph, NodeId id) {
  const QuantizerKind kind = KindOf(graph, id);
  return (kind == QuantizerKind::kFilter || kind == QuantizerKind::kProduct) &&
         !graph.is_output[id] && graph.users[id].size() == 1 &&
         KindOf(graph, graph.users[id][0]) == QuantizerKind::kClamps;
}

}  // namespace

absl::StatusOr<v1::RoundingPlan> PlanRounding(FloatModel model) try {
  const std::vector<TensorId> tensors = LiftGraph(model, Attention::kWhole);
  Calibrated calibrated = {std::move(model)};
  const VerifiedGraph& graph = calibrated.model.graph;
  const ir::Program& program = calibrated.model.program;
  calibrated.chains = FindChains(calibrated.model);
  calibrated.roundings = FindRoundings(calibrated.model, calibrated.chains);
  calibrated.statistics.extremes.resize(program.tensors.size());
  const Placement in_float = Place(calibrated);
  const std::vector<Binding> bindings = FindBindings(calibrated, in_float);

  std::vector<bool> is_on_npu(program.tensors.size()), has_weights(graph.size()),
      is_opaque(graph.size());
  for (size_t position = 0; position < program.ops.size(); ++position) {
    const Op& op = program.ops[position];
    is_opaque[op.source] = is_opaque[op.source] || (op.kind == kOpaque && !IsCast(op));
    if (in_float[position]) continue;
    is_on_npu[op.output] = true;
    for (const TensorId input : op.inputs) is_on_npu[input] = true;
    has_weights[op.source] = has_weights[op.source] || IsLayer(op);
  }

  v1::RoundingPlan plan;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const QuantizerKind kind = KindOf(graph, id);
    if (has_weights[id] && graph[id].leader == kNoNode &&
        (kind == QuantizerKind::kFilter || kind == QuantizerKind::kProduct))
      plan.add_layers(graph[id].name);
    if (is_opaque[id] &&
        !builtins::WhyNoKernel(graph, id, calibrated.model.constants, builtins::Runtime::kEvaluator)
             .empty())
      plan.add_without_kernel(graph[id].name);
    const TensorId tensor = tensors[id];
    if (tensor < 0 || !is_on_npu[tensor] || calibrated.roundings[tensor] == Rounding::kNone ||
        calibrated.roundings[tensor] == Rounding::kInside || IsFusedWithReader(graph, id))
      continue;
    v1::RoundingPlan::Tensor& entry = *plan.add_tensors();
    entry.set_node(graph[id].name);
    entry.set_set(bindings[tensor].set);
    entry.set_symmetric(bindings[tensor].is_symmetric);
    if (const std::optional<ir::Quant>& quant = bindings[tensor].dictated) {
      entry.mutable_quantization()->set_scale(quant->scale);
      entry.mutable_quantization()->set_zero_point(quant->zero_point);
    }
  }
  return plan;
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

}  // namespace nforge::core::quantizer
