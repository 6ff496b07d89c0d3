#include "core/builtins/folded_constants.h"

#include "core/base/refusal.h"
#include "core/builtins/float_call.h"
#include "core/evaluate/fold.h"
#include "core/litert/operator_view.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

// Folding works on real values, which is right for a float result. An integer result must be the
// stored values themselves.
bool Represents(const ir::Constant* constant, const TensorType& type) {
  return constant != nullptr && (IsFloat(type.type) || (constant->type() == type.type &&
                                                        constant->quantization() == nullptr));
}

// Some kernels compute on integers in float.
void RequireExactInFloat(const ir::Constant& value, DataType type) {
  Require(IsFloat(type) || value.RealRange().magnitude() < 0x1p24, "an integer is too large");
}

}  // namespace

FoldedConstants::FoldedConstants(const VerifiedGraph& graph, const Target& target)
    : first_result_(graph.size(), -1) {
  // Only partitions use the values, and folding checks limits that only an NPU has.
  if (!target.has_npu()) return;
  // A small graph can describe huge constants, by expanding for instance. Past these limits, which
  // grow with the weights that were really sent, they are left to the CPU.
  int64_t largest = int64_t{1} << 24;
  for (const Node& node : graph.nodes) largest += std::ssize(node.data);
  int64_t budget = 16 * largest;

  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.is_static || node.results.empty()) continue;
    int64_t elements = 0;
    bool empty = false;
    for (const TensorType& result : node.results) {
      elements += NumElements(result.shape);
      empty |= NumElements(result.shape) == 0;
    }
    if (empty) continue;
    if (node.kind == Node::kConstant) {
      first_result_[id] = static_cast<int>(values_.size());
      values_.push_back(std::make_shared<const ir::Constant>(
          node.type().type, PadToRank(node.type().shape, 1), SharedBytes::Borrow(node.data)));
    } else if (elements <= std::min(largest, budget) &&
               std::ranges::all_of(graph.operands[id],
                                   [this](NodeId operand) { return Has(operand); })) {
      // A dequantize only labels the values, however many layers have one of their own.
      if (!graph.Is(id, Role::kDequantize)) budget -= elements;
      if (graph.op(id) != nullptr) Fold(graph, target, id);
      if (!Has(id)) Evaluate(graph, id);
    }
  }
}

void FoldedConstants::Fold(const VerifiedGraph& graph, const Target& target, NodeId id) {
  if (graph.Is(id, Role::kGetItem)) {
    first_result_[id] =
        first_result_[graph.operands[id][0]] + static_cast<int>(graph.call(id).Int("index"));
    return;
  }
  ir::Program scratch;
  scratch.tensors.reserve(6);
  ir::Builder builder(scratch);
  std::vector<Violation> violations;
  const auto tensor_of = [&](NodeId operand) { return scratch.AddConstant(Get(operand)); };
  const Lowering::Context context = {target, RewriteLevel::kAll, builder, violations, tensor_of};
  Lowering call(graph.call(id), context);
  graph.op(id)->lower(call);
  if (call.failed()) return;
  for (size_t i = 0; i < call.results().size(); ++i) {
    if (call.results()[i] < 0 ||
        !Represents(scratch.constant(call.results()[i]), graph[id].results[i]))
      return;
  }
  first_result_[id] = static_cast<int>(values_.size());
  for (const ir::TensorId result : call.results())
    values_.push_back(scratch.tensors[result].constant);
}

void FoldedConstants::Evaluate(const VerifiedGraph& graph, NodeId id) try {
  const Node& node = graph[id];
  // Narrower floats would round at each step. Quantized weights must stay as the graph has them.
  if (node.results.size() != 1 ||
      (IsFloat(node.type().type) && node.type().type != DataType::kFloat32) ||
      graph.Is(id, Role::kQuantize) || graph.Is(id, Role::kDequantize) ||
      graph.Is(id, Role::kGetItem))
    return;
  builtins::SubgraphBuilder builder(builtins::Runtime::kEvaluator);
  const auto tensor_of = [&](NodeId operand) {
    const TensorType& type = graph[operand].type();
    RequireExactInFloat(*Get(operand), type.type);
    return builder.Cast(builder.Reshape(builder.Constant(*Get(operand)), type.shape),
                        builtins::HeldType(type.type));
  };
  const int result = builtins::BuildFloatCall(graph, id, *this, builder, tensor_of)[0];
  if (result < 0) return;
  litert::Document::Subgraph computed = std::move(builder).Finish({}, {result});
  evaluate::ResolveShapes(computed, evaluate::Folding::kAllConstants);
  ir::Constant value = litert::ConstantOf(computed.tensors[computed.outputs[0]])
                           .Reshaped(PadToRank(node.type().shape, 1));
  RequireExactInFloat(value, node.type().type);
  if (node.type().type == DataType::kInt64)
    value = evaluate::Compute(litert::Builtin::CAST, {value}, DataType::kInt64);
  first_result_[id] = static_cast<int>(values_.size());
  values_.push_back(std::make_shared<const ir::Constant>(std::move(value)));
} catch (const Refusal&) {
  // The call is left to the CPU.
  return;
}

}  // namespace nforge::core
