#include "core/evaluate/simplify.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "core/evaluate/fold.h"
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

std::vector<int> CountReaders(const Document::Subgraph& graph) {
  std::vector<int> readers(graph.tensors.size());
  for (const int id : graph.outputs) ++readers[id];
  for (const Document::Operator& op : graph.operators) {
    for (const int id : op.inputs) {
      if (id >= 0) ++readers[id];
    }
  }
  return readers;
}

// Whether it is an int8 convolution whose 1 × 1 filter has one channel on this axis.
bool IsPointwiseWithOne(const Document::Subgraph& graph, const Document::Operator& op, int axis) {
  if (op.code != Builtin::CONV_2D || op.inputs.size() < 2 || op.inputs[0] < 0 || op.inputs[1] < 0 ||
      op.outputs.size() != 1)
    return false;
  const Shape& filter = graph.tensors[op.inputs[1]].shape;
  return graph.tensors[op.inputs[0]].type == TensorType::INT8 &&
         graph.tensors[op.outputs[0]].type == TensorType::INT8 && Rank(filter) == 4 &&
         filter[1] == 1 && filter[2] == 1 && filter[axis] == 1;
}

// The pair's own kernels fill it, so that it has their bits. Nothing if they have a stride, or
// operands that are not constant.
std::optional<Document::Tensor> TableOf(const Document::Subgraph& graph,
                                        const Document::Operator& first,
                                        const Document::Operator& second) {
  Document::Subgraph trial = {.operators = {first, second}};
  std::map<int, int> numbers;
  for (Document::Operator& op : trial.operators) {
    for (std::vector<int>* ids : {&op.inputs, &op.outputs}) {
      for (int& id : *ids) {
        if (id < 0) continue;
        const auto [entry, is_new] = numbers.emplace(id, numbers.size());
        if (is_new) trial.tensors.push_back(graph.tensors[id]);
        id = entry->second;
      }
    }
  }
  std::string all(kTableSize, '\0');
  std::iota(reinterpret_cast<uint8_t*>(all.data()),
            reinterpret_cast<uint8_t*>(all.data()) + kTableSize, 0);
  trial.tensors[0].shape = {1, 16, 16, 1};
  trial.tensors[0].data = SharedBytes(std::move(all));
  ResolveShapes(trial, Folding::kAllConstants);
  const Document::Tensor& table = trial.tensors[numbers[second.outputs[0]]];
  return trial.operators.empty() && table.data.size() == kTableSize ? std::optional(table)
                                                                    : std::nullopt;
}

}  // namespace

void TabulateFunctions(Document::Subgraph& graph, const std::vector<bool>& observed) {
  const std::vector<int> readers = CountReaders(graph);
  // By its result, the position of a convolution that may be the first of a pair.
  std::vector<int> spreader(readers.size(), -1);
  std::vector<Document::Operator>& kept = graph.operators;
  for (Document::Operator& op : std::exchange(kept, {})) {
    if (IsPointwiseWithOne(graph, op, /*axis=*/0) && spreader[op.inputs[0]] >= 0) {
      Document::Operator& first = kept[spreader[op.inputs[0]]];
      if (std::optional<Document::Tensor> table = TableOf(graph, first, op)) {
        first = {.inputs = {first.inputs[0], static_cast<int>(graph.tensors.size())},
                 .outputs = op.outputs,
                 .custom_code = std::string(kTableOperator)};
        graph.tensors.push_back(*std::move(table));
        continue;
      }
    }
    if (IsPointwiseWithOne(graph, op, /*axis=*/3) && readers[op.outputs[0]] == 1 &&
        !observed[op.outputs[0]]) {
      const Shape& in = graph.tensors[op.inputs[0]].shape;
      if (Rank(in) == 4 && in[3] == 1 && NumElements(in) > kTableSize)
        spreader[op.outputs[0]] = static_cast<int>(kept.size());
    }
    kept.push_back(std::move(op));
  }
}

std::vector<ir::Interval> FuseClamps(Document::Subgraph& graph, const std::vector<bool>& observed) {
  using enum Builtin;
  constexpr Builtin kClamping[] = {
      CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV, FULLY_CONNECTED, ADD, SUB, MUL};
  const std::vector<int> readers = CountReaders(graph);
  std::vector<int> writer(readers.size(), -1);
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
