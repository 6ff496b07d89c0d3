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

// The product of the axes that a two-operand equation sums over.
int64_t EinsumDepth(std::string_view equation, const Shape& first) {
  const std::string text = absl::StrReplaceAll(equation, {{" ", ""}});
  const std::vector<std::string_view> sides = absl::StrSplit(text, "->");
  const std::vector<std::string_view> terms = absl::StrSplit(sides[0], ',');
  const size_t dots = std::min(terms[0].find("..."), terms[0].size());
  int64_t depth = 1;
  for (size_t i = 0; i < terms[0].size(); ++i) {
    const char letter = terms[0][i];
    if (letter == '.' || !absl::StrContains(terms.back(), letter) ||
        (sides.size() > 1 && absl::StrContains(sides[1], letter)))
      continue;
    const int from_end = static_cast<int>(i < dots ? first.size() - i : terms[0].size() - i);
    depth = NumElements({depth, from_end > 0 ? SizeFromEnd(first, from_end) : 1});
  }
  return depth;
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
  if (IsRecurrentLayer(node.op)) {
    // Each step applies every matrix once. A cell's states come before those, and have rank 2 too.
    size_t first = op.starts_with("lstm") ? 3 : 2;
    int64_t weights = 0;
    for (; first < operands.size(); ++first)
      weights += Rank(shape(first)) == 2 ? NumElements(shape(first)) : 0;
    return NumElements({rows, weights});
  }
  if (op.starts_with("conv")) {
    return NumElements({op.starts_with("conv_transpose") ? NumElements(shape(0)) : results,
                        Product(shape(1), std::min(Rank(shape(1)), 1), Rank(shape(1)))});
  }
  if (op == "baddbmm" || op == "addmv") return per_result(SizeFromEnd(shape(1), 1));
  if (op == "addbmm")
    return per_result(NumElements({SizeFromEnd(shape(1), 3), SizeFromEnd(shape(1), 1)}));
  if (op == "mv" || op == "dot" || op == "inner") return per_result(SizeFromEnd(shape(0), 1));
  if (op == "bilinear") return NumElements({rows, NumElements(shape(2))});
  if (op == "einsum" && operands.size() == 2 && !node.arguments.empty())
    return per_result(EinsumDepth(node.arguments[0].value.text, shape(0)));
  return 0;
}

}  // namespace nforge::core
