#include "core/evaluate/fold.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/litert/costs.h"
#include "core/litert/shapes.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;

// False if there is no kernel. Otherwise the operator's results have their data.
bool RunOnConstants(Document::Subgraph& graph, const Document::Operator& op) {
  // The kernel gets a numbering of its own, so that its cost does not grow with the graph.
  Document::Operator local = {.inputs = op.inputs, .outputs = op.outputs};
  Preparation preparation(graph, op);
  for (const int id : op.outputs) CostLimit::Keep(BytesOf(graph.tensors[id]));
  const Kernel kernel = PrepareKernel(preparation);
  if (!kernel) return false;
  CostLimit::Use(litert::MacsOf(graph, op) + preparation.scratch_bytes());
  std::vector<std::string> buffers;
  for (std::vector<int>* ids : {&local.inputs, &local.outputs}) {
    for (int& id : *ids) {
      if (id < 0) continue;
      const Document::Tensor& tensor =
          graph.tensors[std::exchange(id, static_cast<int>(buffers.size()))];
      const int64_t bytes = op.code == SHAPE && ids == &local.inputs ? 0 : BytesOf(tensor);
      CostLimit::Use(bytes);
      buffers.emplace_back(tensor.data.view()).resize(bytes + kSlackBytes);
    }
  }
  std::vector<char*> places;
  places.reserve(buffers.size());
  for (std::string& buffer : buffers) places.push_back(buffer.data());
  std::string scratch(preparation.scratch_bytes(), '\0');
  kernel({places, local, scratch.data()});
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    Document::Tensor& result = graph.tensors[op.outputs[i]];
    result.data = SharedBytes(std::move(buffers[local.outputs[i]])).Slice(0, BytesOf(result));
  }
  return true;
}

class ShapeResolver {
 public:
  ShapeResolver(Document::Subgraph& graph, Folding folding)
      : graph_(graph),
        folding_(folding),
        is_unsure_(graph.tensors.size()),
        is_size_(graph.tensors.size()),
        is_seen_(graph.tensors.size()) {}

  std::vector<bool> Run() && {
    for (const int id : graph_.inputs) is_seen_[id] = true;
    for (Document::Operator& op : std::exchange(graph_.operators, {})) {
      for (const int id : op.inputs) {
        if (id >= 0) is_seen_[id] = true;
      }
      // A shape that an earlier operator has relied on must stay.
      const bool is_first_writer =
          std::ranges::none_of(op.outputs, [this](int id) { return Claim(id); });
      if (!is_first_writer || !Infer(op)) {
        Trust(op);
      } else if (Fold(op)) {
        continue;
      }
      graph_.operators.push_back(std::move(op));
    }
    for (const int id : graph_.inputs) graph_.tensors[id].open_shape.clear();
    return std::move(is_unsure_);
  }

 private:
  // Whether the tensor was in use already.
  bool Claim(int id) {
    const bool was_seen = is_seen_[id] || graph_.tensors[id].data.size() > 0;
    is_seen_[id] = true;
    return was_seen;
  }

  template <typename Predicate>
  bool AnyInput(const Document::Operator& op, Predicate holds) const {
    return std::ranges::any_of(op.inputs, [&](int id) { return id >= 0 && holds(id); });
  }

  bool Infer(const Document::Operator& op) try {
    if (AnyInput(op, [this](int id) {
          return is_unsure_[id] || !litert::IsPlausible(graph_.tensors[id].shape);
        }))
      return false;
    // A custom operator stays as the file has it, since only the board's kernel knows it.
    const std::optional<std::vector<Shape>> shapes = litert::InferShapes({graph_, op});
    if (!shapes || shapes->size() != op.outputs.size() ||
        !std::ranges::all_of(*shapes, litert::IsPlausible))
      return false;
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      graph_.tensors[op.outputs[i]].shape = (*shapes)[i];
      graph_.tensors[op.outputs[i]].open_shape.clear();
    }
    return true;
  } catch (const Refusal&) {
    // Whatever translates or runs the operator says what is wrong with it.
    return false;
  }

  // Without a rule, the file's shapes hold unless it marks more than the batch as open.
  void Trust(const Document::Operator& op) {
    constexpr Builtin kSizedByData[] = {
        WHERE, UNIQUE, NON_MAX_SUPPRESSION_V4, NON_MAX_SUPPRESSION_V5, RANGE, IF, WHILE};
    const bool has_open_batch = std::ranges::any_of(graph_.inputs, [this](int id) {
      return std::ranges::count(graph_.tensors[id].open_shape, -1) > 0;
    });
    const bool is_unsure = AnyInput(op, [this](int id) { return is_unsure_[id]; }) ||
                           std::ranges::count(kSizedByData, op.code) > 0;
    for (const int id : op.outputs) {
      const Document::Tensor& tensor = graph_.tensors[id];
      const std::span open = tensor.open_shape;
      is_unsure_[id] =
          is_unsure || (op.code == CUSTOM && tensor.shape.empty()) ||
          std::ranges::count(open.subspan(has_open_batch && !open.empty() ? 1 : 0), -1) > 0;
    }
  }

  bool Fold(const Document::Operator& op) try {
    if (op.outputs.empty() || HasEffects(graph_, op) ||
        (op.code != SHAPE &&
         AnyInput(op, [this](int id) { return graph_.tensors[id].data.size() == 0; })) ||
        std::ranges::any_of(op.outputs,
                            [this](int id) { return NumElements(graph_.tensors[id].shape) == 0; }))
      return false;
    const litert::OperatorView view(graph_, op);
    if (op.code == DEQUANTIZE && view.output().type == TensorType::FLOAT32 &&
        (folding_ == Folding::kAllConstants || view.input(0).type == TensorType::FLOAT16)) {
      graph_.tensors[op.outputs[0]].data =
          ir::Constant::FromReals(view.output().shape, litert::ConstantOf(view.input(0)).Reals())
              .RowMajor();
      return true;
    }
    const bool is_size = op.code == SHAPE || AnyInput(op, [this](int id) { return is_size_[id]; });
    if (!is_size && folding_ == Folding::kSizes) return false;
    for (const int id : op.inputs) {
      if (id >= 0 && op.code != SHAPE) litert::ConstantOf(graph_.tensors[id]);
    }
    for (const int id : op.outputs) is_size_[id] = is_size;
    return RunOnConstants(graph_, op);
  } catch (const Refusal&) {
    return false;
  }

  Document::Subgraph& graph_;
  const Folding folding_;
  std::vector<bool> is_unsure_, is_size_, is_seen_;
};

}  // namespace

ir::Constant Compute(Builtin code, const std::vector<ir::Constant>& operands, DataType result,
                     Document::OptionsTable options) {
  Document::Subgraph graph;
  Document::Operator op = {code, {}, {static_cast<int>(operands.size())}, std::move(options)};
  for (const ir::Constant& operand : operands) {
    op.inputs.push_back(static_cast<int>(graph.tensors.size()));
    graph.tensors.push_back({.type = litert::TensorTypeOf(operand.type()),
                             .shape = operand.shape(),
                             .data = operand.RowMajor()});
  }
  graph.tensors.push_back({.type = litert::TensorTypeOf(result)});
  const std::optional<std::vector<Shape>> shapes = litert::InferShapes({graph, op});
  if (!shapes || !litert::IsPlausible(shapes->at(0))) Refuse("its result has no valid shape");
  graph.tensors.back().shape = shapes->at(0);
  Require(RunOnConstants(graph, op), "it cannot be computed on ", Name(operands[0].type()));
  return {result, shapes->at(0), graph.tensors.back().data};
}

std::vector<bool> ResolveShapes(Document::Subgraph& graph, Folding folding) {
  return ShapeResolver(graph, folding).Run();
}

bool HasEffects(const Document::Subgraph& graph, const Document::Operator& op) {
  constexpr Builtin kUnknown[] = {
      CUSTOM, CALL, CALL_ONCE, IF, WHILE, RANDOM_UNIFORM, RANDOM_STANDARD_NORMAL, MULTINOMIAL};
  return op.outputs.empty() || std::ranges::count(kUnknown, op.code) > 0 ||
         std::ranges::any_of(op.inputs, [&graph](int id) {
           return id >= 0 &&
                  (graph.tensors[id].is_variable || graph.tensors[id].type == TensorType::RESOURCE);
         });
}

}  // namespace nforge::core::evaluate
