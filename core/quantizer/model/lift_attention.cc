#include <algorithm>
#include <cmath>

#include "core/base/refusal.h"
#include "core/builtins/argument_of.h"
#include "core/graph/aten_names.h"
#include "core/ir/mask.h"
#include "core/ops/lowering.h"
#include "core/quantizer/model/lift.h"

namespace nforge::core::quantizer {
namespace {

// Repeats each of a key's or a value's heads for a group of the query's.
TensorId WithHeads(ir::Builder& b, TensorId x, const Shape& query) {
  Shape own = b.shape(x);
  if (Rank(own) < 3 || Rank(query) < 3 || query.end()[-3] % own.end()[-3] != 0) return x;
  const int axis = Rank(own) - 2;
  Shape grouped = own;
  grouped.insert(grouped.begin() + axis, 1);
  x = b.Tile(b.Reshape(x, grouped), axis, query.end()[-3] / own[axis - 1]);
  own[axis - 1] = query.end()[-3];
  return b.Reshape(x, own);
}

TensorId AddTo(ir::Builder& b, TensorId scores, TensorId term) {
  Require(Broadcast(b.shape(scores), b.shape(term)).has_value(),
          "its mask does not fit its scores");
  return b.Binary(kAdd, scores, term);
}

TensorId SpellAttention(const Call& call, Lifting& lifting) {
  ir::Builder& b = lifting.builder();
  const TensorId query = lifting.Real(call.Get("query"));
  TensorId key = lifting.Real(call.Get("key")), value = lifting.Real(call.Get("value"));
  if (call.Bool("enable_gqa")) {
    key = WithHeads(b, key, b.shape(query));
    value = WithHeads(b, value, b.shape(query));
  }
  Permutation swapped = IdentityPermutation(Rank(b.shape(key)));
  Require(Rank(swapped) >= 2, "its key is no matrix");
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  const double scale = call.Real("scale", 1 / std::sqrt(b.shape(key).back()));
  const TensorId scaled = b.Scale(query, scale);
  TensorId scores = MultiplyMatrices(b, scaled, b.Transpose(key, swapped));
  const Shape all = b.shape(scores), matrix(all.end() - 2, all.end());
  if (call.Bool("is_causal")) {
    CostLimit::Use(NumElements(matrix), sizeof(float));
    std::vector<float> mask(NumElements(matrix));
    for (int64_t i = 0; i < std::ssize(mask); ++i)
      mask[i] = i % matrix[1] > i / matrix[1] ? kMaskedScore : 0;
    scores = AddTo(b, scores, b.program().AddConstant(FloatConstant(matrix, mask)));
  }
  if (call.Has("attn_mask")) {
    const NodeId mask = call.Get("attn_mask").node();
    scores = AddTo(b, scores,
                   call.graph()[mask].type().type == DataType::kBool
                       ? lifting.AddedMask(mask, false)
                       : lifting.Real(call.Get("attn_mask")));
  }
  return MultiplyMatrices(b, b.Softmax(scores, Rank(b.shape(scores)) - 1), value);
}

bool IsSoftmax(const Node& node) {
  return AtenName(node.op) == "softmax" || AtenName(node.op) == "_softmax";
}

// Whether only a softmax reads a node, perhaps after views, further masks and a scale.
bool LeadsToSoftmax(const VerifiedGraph& graph, NodeId id) {
  constexpr std::string_view kSteps[] = {"add",   "masked_fill", "masked_fill_",
                                         "where", "mul",         "div"};
  for (int steps = 0; steps < 8; ++steps) {
    NodeId next = kNoNode;
    for (const NodeId user : graph.users[id]) {
      // PyTorch's safe softmax compares the scores with minus infinity.
      if (graph.Is(user, Role::kAssertion) || AtenName(graph[user].op) == "eq") continue;
      if (next != kNoNode) return false;
      next = user;
    }
    if (next == kNoNode || graph.is_output[id]) return false;
    if (IsSoftmax(graph[next])) return true;
    const bool moves = graph.op(next) != nullptr && graph.op(next)->lower == LowerAsView;
    if (!moves && std::ranges::count(kSteps, AtenName(graph[next].op)) == 0) return false;
    id = next;
  }
  return false;
}

std::optional<double> NumberOf(const FloatModel& model, const Value& value) {
  if (value.is_number()) return value.real;
  if (value.kind != Value::kNode) return std::nullopt;
  if (AtenName(model.graph[value.node()].op) == "full_like")
    return builtins::ArgumentOf(model.graph[value.node()], "fill_value").real;
  if (!model.constants.Has(value.node())) return std::nullopt;
  const Interval range = model.constants.Get(value.node())->RealRange();
  return range.lo == range.hi ? std::optional(range.lo) : std::nullopt;
}

// Exporters follow a softmax with zeros for the rows that are masked throughout.
bool GuardsSoftmax(const VerifiedGraph& graph, NodeId flags, const Value& kept) {
  if (kept.kind != Value::kNode || !IsSoftmax(graph[kept.node()]) || graph.operands[flags].empty())
    return false;
  const NodeId tested = graph.operands[flags][0];
  return AtenName(graph[flags].op) == "ne"
             ? tested == kept.node() && graph.operands[flags].back() == tested
             : AtenName(graph[flags].op) == "logical_not" && AtenName(graph[tested].op) == "any";
}

}  // namespace

std::vector<TensorId> LiftAttention(const FloatModel& model, NodeId id, Lifting& lifting) {
  const VerifiedGraph& graph = model.graph;
  const Node& node = graph[id];
  const std::string_view name = AtenName(node.op);
  if (!IsFloat(node.type().type)) return {};
  if (name == "scaled_dot_product_attention" && graph.call(id).Real("dropout_p") == 0)
    return {SpellAttention(graph.call(id), lifting)};
  const bool fills = name == "masked_fill" || name == "masked_fill_";
  const Value& flags = builtins::ArgumentOf(node, fills ? "mask" : "condition");
  if ((!fills && name != "where") || flags.kind != Value::kNode) return {};
  const Value &if_set = builtins::ArgumentOf(node, fills ? "value" : "self"),
              &if_clear = builtins::ArgumentOf(node, fills ? "self" : "other");
  if (NumberOf(model, if_set) == 0 && GuardsSoftmax(graph, flags.node(), if_clear))
    return {lifting.Real(if_clear)};
  for (const bool hides : {true, false}) {
    const Value& scores = hides ? if_clear : if_set;
    if (NumberOf(model, hides ? if_set : if_clear).value_or(0) <= -ir::kMaskDepth &&
        !NumberOf(model, scores) && LeadsToSoftmax(graph, id)) {
      const TensorId kept = lifting.Real(scores);
      return {AddTo(lifting.builder(), kept, lifting.AddedMask(flags.node(), hides))};
    }
  }
  return {};
}

}  // namespace nforge::core::quantizer
