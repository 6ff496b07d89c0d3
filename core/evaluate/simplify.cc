#include "core/evaluate/simplify.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "core/evaluate/kernels/kernel.h"
#include "core/ir/program.h"

namespace nforge::core::evaluate {
namespace {

// Of an operator that only clamps its first operand.
std::optional<ir::Interval> ClampOf(const Document::Subgraph& graph, const Document::Operator& op) {
  if (op.inputs.empty() || op.inputs[0] < 0 || op.outputs.size() != 1) return std::nullopt;
  if (op.code == Builtin::RELU) return ir::kRelu;
  if (op.code == Builtin::RELU6) return ir::Interval{0, 6};
  if ((op.code != Builtin::MAXIMUM && op.code != Builtin::MINIMUM) || op.inputs.size() != 2 ||
      op.inputs[1] < 0)
    return std::nullopt;
  const Document::Tensor& other = graph.tensors[op.inputs[1]];
  float bound = 0;
  if (other.type != TensorType::FLOAT32 || other.data.size() != sizeof bound) return std::nullopt;
  std::memcpy(&bound, other.data.data(), sizeof bound);
  return op.code == Builtin::MAXIMUM ? ir::Interval{bound, ir::kInfinity}
                                     : ir::Interval{-ir::kInfinity, bound};
}

}  // namespace

std::vector<ir::Interval> FuseClamps(Document::Subgraph& graph, const std::vector<bool>& observed) {
  using enum Builtin;
  constexpr Builtin kClamping[] = {
      CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV, FULLY_CONNECTED, ADD, SUB, MUL};
  std::vector<int> readers(graph.tensors.size()), writer(graph.tensors.size(), -1);
  for (const int id : graph.outputs) ++readers[id];
  for (const Document::Operator& op : graph.operators) {
    for (const int id : op.inputs) {
      if (id >= 0) ++readers[id];
    }
  }
  std::vector<ir::Interval> fused;
  for (Document::Operator& op : std::exchange(graph.operators, {})) {
    if (const std::optional<ir::Interval> bounds = ClampOf(graph, op)) {
      const int x = op.inputs[0], y = op.outputs[0];
      if (writer[x] >= 0 && readers[x] == 1 && !observed[x] &&
          graph.tensors[x].shape == graph.tensors[y].shape &&
          graph.tensors[y].type == TensorType::FLOAT32) {
        graph.operators[writer[y] = writer[x]].outputs = {y};
        fused[writer[y]] = bounds->Clamp(fused[writer[y]]);
        continue;
      }
    }
    if (std::ranges::count(kClamping, op.code) > 0 && op.outputs.size() == 1 &&
        graph.tensors[op.outputs[0]].type == TensorType::FLOAT32)
      writer[op.outputs[0]] = static_cast<int>(fused.size());
    graph.operators.push_back(std::move(op));
    fused.emplace_back();
  }
  return fused;
}

}  // namespace nforge::core::evaluate
