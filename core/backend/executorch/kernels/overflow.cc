#include "core/backend/executorch/kernels/overflow.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/strip.h"
#include "core/graph/aten_names.h"
#include "core/ir/constant.h"

namespace nforge::core::cpu {
namespace {

// Far above any activation, and far enough below 2^63 to be divided by a fine scale.
constexpr double kHuge = 1e9;

constexpr auto kHavePoles =
    std::to_array<std::string_view>({"cosh", "exp", "expm1", "log", "log10", "log1p", "log2", "pow",
                                     "reciprocal", "rsqrt", "sinh", "tan"});
constexpr auto kSaturate =
    std::to_array<std::string_view>({"_softmax", "hardsigmoid", "relu6",
                                     "scaled_dot_product_attention", "sigmoid", "softmax", "tanh"});

bool IsHuge(const Node& constant) {
  const TensorType& type = constant.type();
  return IsFloat(type.type) &&
         ir::Constant(type.type, PadToRank(type.shape, 1), SharedBytes::Borrow(constant.data))
                 .RealRange()
                 .magnitude() >= kHuge;
}

}  // namespace

std::vector<bool> FindUnboundedValues(const VerifiedGraph& graph) {
  std::vector<bool> unbounded(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    // Weights are large and are never masks, so they are not looked at.
    const auto may_take_mask = [&graph](NodeId user) {
      return graph.op(user) == nullptr ||
             (graph.op(user)->macs == nullptr && !graph.Is(user, Role::kDequantize));
    };
    if (!node.data.empty())
      unbounded[id] = std::ranges::any_of(graph.users[id], may_take_mask) && IsHuge(node);
    if (node.kind != Node::kCall || node.results.empty() || !IsFloat(node.type().type) ||
        graph.Is(id, Role::kDequantize))
      continue;
    const std::string_view name = absl::StripSuffix(AtenName(node.op), "_");
    if (std::ranges::count(kSaturate, name) > 0) continue;
    const bool divides_by_tensor =
        (name == "div" || name == "floor_divide") && graph.operands[id].size() > 1;
    unbounded[id] =
        divides_by_tensor || std::ranges::count(kHavePoles, name) > 0 ||
        std::ranges::any_of(graph.operands[id],
                            [&](NodeId operand) { return unbounded[operand]; }) ||
        std::ranges::any_of(node.arguments, [](const Argument& argument) {
          return argument.value.kind == Value::kReal && std::abs(argument.value.real) >= kHuge;
        });
  }
  return unbounded;
}

}  // namespace nforge::core::cpu
