#include "core/backend/neutron/known_failures.h"

#include <optional>

#include "core/backend/neutron/converter_versions.h"
#include "core/base/refusal.h"
#include "core/litert/in_float.h"

namespace nforge::core {
namespace {

using litert::Builtin;
using litert::Document;

std::optional<LayerForm> FormOf(const Document::Subgraph& graph, const Document::Operator& op) {
  constexpr std::pair<Builtin, ir::OpKind> kKinds[] = {
      {Builtin::PRELU, ir::OpKind::kPrelu},
      {Builtin::MAXIMUM, ir::OpKind::kMaximum},
      {Builtin::MINIMUM, ir::OpKind::kMinimum},
      {Builtin::CONV_2D, ir::OpKind::kConv},
      {Builtin::TRANSPOSE_CONV, ir::OpKind::kTransposeConv}};
  const auto* kind = std::ranges::find(kKinds, op.code, &std::pair<Builtin, ir::OpKind>::first);
  const size_t data = op.code == Builtin::TRANSPOSE_CONV ? 2 : 0;
  if (kind == std::end(kKinds) || op.outputs.size() != 1 ||
      op.inputs.size() <= std::max<size_t>(data, 1) || op.inputs[data] < 0 || op.inputs[1] < 0 ||
      graph.tensors[op.outputs[0]].type != litert::TensorType::INT8)
    return std::nullopt;
  const Shape &first = graph.tensors[op.inputs[data]].shape,
              &second = graph.tensors[op.inputs[1]].shape;
  LayerForm form = {kind->second, {first, second}, graph.tensors[op.outputs[0]].shape};
  if (!HasFilter(form.kind)) return form;
  if (Rank(first) != 4 || Rank(second) != 4) return std::nullopt;
  const auto& options = op.options.As<litert::TransposeConvOptions>(litert::Options::TransposeConv);
  form.window = {.size = {second[1], second[2]},
                 .stride = {options.stride_h(), options.stride_w()}};
  return form;
}

const Defect* FailureOf(const Document::Subgraph& graph, const Document::Operator& op,
                        const Target& target) {
  const std::optional<LayerForm> form = FormOf(graph, op);
  return form ? target.FindFailure(*form) : nullptr;
}

// `move` is coalesced.
void AddPaddedTranspose(Document::Subgraph& graph, int x, int result, const Transposition& move) {
  const auto list = [&](const Dims& values) { return AddIntegers(graph, values, {Rank(values)}); };
  const auto add = [&](Builtin code, std::vector<int> inputs, const Shape& shape) {
    Document::Tensor step = graph.tensors[result];
    step.shape = shape;
    step.open_shape.clear();
    graph.operators.push_back({code, std::move(inputs), {AddTensor(graph, std::move(step))}});
    return graph.operators.back().outputs[0];
  };
  const int rank = Rank(move.shape);
  Shape padded = move.shape;
  Dims amounts(size_t{2} * rank);
  for (int axis = rank - 2; axis < rank; ++axis) {
    padded[axis] = CeilDiv(padded[axis], kOldFlowLanes) * kOldFlowLanes;
    amounts[2 * axis + 1] = padded[axis] - move.shape[axis];
  }
  const Shape moved = Permute(move.shape, move.permutation);
  x = add(Builtin::RESHAPE, {x, list(move.shape)}, move.shape);
  x = add(Builtin::PAD, {x, AddIntegers(graph, amounts, {rank, 2})}, padded);
  x = add(Builtin::TRANSPOSE, {x, list(move.permutation)}, Permute(padded, move.permutation));
  x = add(Builtin::SLICE, {x, list(Dims(rank)), list(moved)}, moved);
  graph.operators.push_back(
      {Builtin::RESHAPE, {x, list(Shape(graph.tensors[result].shape))}, {result}});
}

}  // namespace

std::vector<KnownFailure> FindKnownFailures(const Document& document, const Target& target) {
  std::vector<KnownFailure> found;
  for (const Document::Subgraph& graph : document.subgraphs) {
    for (const Document::Operator& op : graph.operators) {
      if (const Defect* defect = FailureOf(graph, op, target))
        found.push_back({defect, graph.tensors[op.outputs[0]].name});
    }
  }
  return found;
}

void HideKnownFailures(Document& document, const Target& target) {
  for (Document::Subgraph& graph : document.subgraphs) {
    for (Document::Operator& op : std::exchange(graph.operators, {})) {
      if (FailureOf(graph, op, target) != nullptr) {
        AddInFloat(graph, std::move(op));
      } else {
        graph.operators.push_back(std::move(op));
      }
    }
  }
}

void PadTransposesForOldFlow(Document& document) {
  for (Document::Subgraph& graph : document.subgraphs) {
    for (Document::Operator& op : std::exchange(graph.operators, {})) {
      const bool is_transpose = op.code == Builtin::TRANSPOSE && op.inputs.size() == 2 &&
                                op.outputs.size() == 1 && std::ranges::min(op.inputs) >= 0 &&
                                graph.tensors[op.inputs[0]].type == litert::TensorType::INT8;
      const std::optional<Transposition> move =
          is_transpose ? MiscompiledTransposition(graph.tensors[op.inputs[0]].shape,
                                                  graph.tensors[op.inputs[1]].data.view())
                       : std::nullopt;
      if (move) {
        AddPaddedTranspose(graph, op.inputs[0], op.outputs[0], *move);
      } else {
        graph.operators.push_back(std::move(op));
      }
    }
  }
}

}  // namespace nforge::core
