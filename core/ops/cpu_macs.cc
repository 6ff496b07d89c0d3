#include "core/ops/cpu_macs.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/graph/aten_names.h"

namespace nforge::core {
namespace {

// Counted from the last. 1 if the shape has no such axis.
int64_t SizeFromEnd(const Shape& shape, int position) {
  return position <= Rank(shape) ? shape[Rank(shape) - position] : 1;
}

}  // namespace

int64_t MacsOfCpuOperator(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const std::span<const NodeId> operands = graph.operands[id];
  if (node.op == kCarriedOp && !node.source_op.empty()) return node.arguments[1].value.integer;
  if (operands.size() < 2 || node.results.empty()) return 0;
  const std::string_view op = AtenName(node.op);
  const auto shape = [&](size_t i) -> const Shape& {
    return graph[operands[std::min(i, operands.size() - 1)]].type().shape;
  };
  const int64_t results = NumElements(node.type().shape);
  const auto per_result = [results](int64_t depth) { return NumElements({results, depth}); };
  // Of an input whose last axis is its features.
  const int64_t rows = Product(shape(0), 0, std::max(Rank(shape(0)) - 1, 0));
  if (absl::StrContains(op, "scaled_dot_product")) {
    return NumElements(
        {rows, SizeFromEnd(shape(1), 2), SizeFromEnd(shape(0), 1) + SizeFromEnd(shape(2), 1)});
  }
  if (op.starts_with("conv")) {
    return NumElements({op.starts_with("conv_transpose") ? NumElements(shape(0)) : results,
                        Product(shape(1), std::min(Rank(shape(1)), 1), Rank(shape(1)))});
  }
  if (op == "inner") return per_result(SizeFromEnd(shape(0), 1));
  if (op == "bilinear") return NumElements({rows, NumElements(shape(2))});
  return 0;
}

}  // namespace nforge::core
