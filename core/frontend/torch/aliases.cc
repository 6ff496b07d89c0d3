#include "core/frontend/torch/aliases.h"

#include <algorithm>
#include <optional>

#include "core/graph/aten_names.h"

namespace nforge::core {
namespace {

const Value* FindArgument(const Node& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments, name, &Argument::name);
  return found == call.arguments.end() ? nullptr : &found->value;
}

int ClampedAxis(int64_t axis, int rank) {
  return static_cast<int>(
      std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, std::max(rank - 1, 0)));
}

Dims OwnStrides(const TensorType& type) {
  if (type.dim_order.empty()) return ContiguousStrides(type.shape);
  return Permute(ContiguousStrides(Permute(type.shape, type.dim_order)), Inverse(type.dim_order));
}

// The strides of a view's result. Nothing if PyTorch copies instead.
std::optional<Dims> ViewStrides(const Node& view, const TensorType& base, Dims strides) {
  const std::string_view op = AtenName(view.op);
  const TensorType& out = view.type();
  const int rank = Rank(base.shape);
  // `contiguous` is recorded only where it copies.
  if (op == "contiguous" || out.type != base.type) return std::nullopt;
  if (op == "to" && (IntArgument(view, "copy") != 0 || out.dim_order != base.dim_order))
    return std::nullopt;
  if (const Permutation order = AxisOrderOf(view); Rank(order) == rank && Rank(out.shape) == rank)
    return Permute(strides, order);
  if ((op == "select" || op == "unbind") && Rank(out.shape) == rank - 1) {
    strides.erase(strides.begin() + AxisArgument(view, "dim", rank));
    return strides;
  }
  if (op.starts_with("expand") && Rank(out.shape) >= rank) {
    strides.insert(strides.begin(), Rank(out.shape) - rank, 0);
    const Shape padded = PadToRank(base.shape, Rank(out.shape));
    for (int axis = 0; axis < Rank(padded); ++axis) strides[axis] *= padded[axis] == 1 ? 0 : 1;
    return strides;
  }
  if (MayCopyToReshape(view.op)) return ReshapedStrides(base.shape, strides, out.shape);
  if (NumElements(out.shape) == NumElements(base.shape))
    return ReshapedStrides(base.shape, strides, out.shape).value_or(OwnStrides(out));
  if (Rank(out.shape) != rank) return OwnStrides(out);
  // A slice, or the parts of a split.
  int64_t& stride = strides[AxisArgument(view, "dim", rank)];
  stride = NumElements({stride, std::max<int64_t>(IntArgument(view, "step"), 1)});
  return strides;
}

}  // namespace

Aliases::Aliases(const Graph& graph) : parent(graph.size(), kNoNode), root(graph.size()) {
  // Of each node's first result. The other parts of a split have the same.
  std::vector<Dims> strides(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    root[id] = id;
    if (node.results.empty()) continue;
    NodeId first = graph.operands[id].empty() ? kNoNode : graph.operands[id][0];
    // A graph file may give the arguments in any order.
    for (const Argument& argument : graph[id].arguments) {
      if (argument.name == "self" && argument.value.kind == Value::kNode)
        first = argument.value.node();
    }
    std::optional<Dims> shared;
    if (first != kNoNode && IsAtenView(node.op)) {
      shared = ViewStrides(node, graph[first].type(), strides[first]);
    } else if (first != kNoNode &&
               (IsAtenInPlace(node.op) || (node.op == "getitem" && parent[first] != kNoNode))) {
      shared = strides[first];
    }
    if (shared) {
      parent[id] = first;
      root[id] = root[first];
    }
    const bool fits = shared && shared->size() == node.type().shape.size();
    strides[id] = fits ? *std::move(shared) : OwnStrides(node.type());
  }
}

int64_t IntArgument(const Node& call, std::string_view name, int64_t if_absent) {
  const Value* value = FindArgument(call, name);
  return value != nullptr && value->is_number() ? value->integer : if_absent;
}

int AxisArgument(const Node& call, std::string_view name, int rank) {
  return ClampedAxis(IntArgument(call, name), rank);
}

Permutation AxisOrderOf(const Node& call) {
  const std::string_view op = AtenName(call.op);
  const int rank = Rank(call.type().shape);
  Permutation order = IdentityPermutation(rank);
  if (op == "t" || op == "numpy_T") {
    std::ranges::reverse(order);
  } else if (op == "transpose" && rank > 0) {
    std::swap(order[AxisArgument(call, "dim0", rank)], order[AxisArgument(call, "dim1", rank)]);
  } else {
    order.clear();
    const Value* dims = op == "permute" ? FindArgument(call, "dims") : nullptr;
    for (const Value& axis : dims != nullptr ? dims->items : std::span<const Value>())
      order.push_back(ClampedAxis(axis.integer, rank));
  }
  return Rank(order) == rank && IsPermutation(order) ? order : Permutation{};
}

}  // namespace nforge::core
