#include "core/frontend/litert/edit_document.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/builtins/subgraph_builder.h"
#include "core/builtins/tidy_subgraph.h"
#include "core/evaluate/fold.h"
#include "core/frontend/spelling/port_changes.h"
#include "core/litert/operator_view.h"

namespace nforge::core::litert {
namespace {

namespace v1 = neutron::v1;
using builtins::SubgraphBuilder;

std::vector<int> FindTensors(const Document::Subgraph& graph, std::string_view flag,
                             const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::vector<int> found;
  for (const std::string& name : names) {
    const auto tensor = std::ranges::find(graph.tensors, name, &Document::Tensor::name);
    Require(tensor != graph.tensors.end() && tensor->data.size() == 0, flag,
            ": no operator computes a tensor named ", Quoted(name));
    found.push_back(static_cast<int>(tensor - graph.tensors.begin()));
  }
  return found;
}

// Adds the operators that compute the model's own input `own`, and returns the new port, or -1.
int ChangeInput(SubgraphBuilder& b, const v1::PortChange& change, int own) {
  const Document::Tensor model = b[own];
  const bool is_quantized = !model.scales.empty();
  const core::TensorType type = {is_quantized ? DataType::kFloat32 : DataTypeOf(model.type),
                                 model.shape};
  if (change.has_value()) {
    Require(!is_quantized, "--port: ", Quoted(change.name()),
            " is quantized, so it cannot be fixed");
    b[own].data =
        evaluate::Compute(
            Builtin::CAST,
            {ir::Constant::Scalar(change.value()).Expanded({NumElements(type.shape)})}, type.type)
            .RowMajor();
    return -1;
  }
  const core::TensorType passed = spelling::ChangedInput(change, type);
  Document::Tensor port = {
      .name = model.name, .type = TensorTypeOf(passed.type), .shape = passed.shape};
  if (Is8Bit(passed.type))
    std::tie(port.scales, port.zero_points) = std::pair(std::vector{1.0F}, std::vector<int64_t>{0});
  b.set_name(model.name);
  const int given = b.AddTensor(port);
  int x = Is8Bit(passed.type) ? b.Add(Builtin::DEQUANTIZE, {given}, {.shape = passed.shape})
                              : b.Cast(given, TensorTypeOf(type.type));
  Permutation order = IdentityPermutation(Rank(type.shape));
  if (change.channels_last()) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  x = b.Transpose(x, order);
  const auto channels = [&](std::vector<double> values) {
    return b.Constant(ir::Constant::FromReals(
        spelling::ShapeOfChannels(change, type.shape, std::ssize(values)), values));
  };
  if (!change.mean().empty())
    x = b.Binary(Builtin::SUB, x, channels({change.mean().begin(), change.mean().end()}));
  std::vector<double> gains;
  for (const double deviation : change.deviation()) gains.push_back(1 / deviation);
  if (!gains.empty()) x = b.Binary(Builtin::MUL, x, channels(gains));
  b[own].name += "_prepared";
  b.AddOperator(is_quantized
                    ? Document::Operator{Builtin::QUANTIZE, {x}, {own}}
                    : Document::Operator{Builtin::RESHAPE, {x, b.Integers(type.shape)}, {own}});
  return given;
}

int ChangeOutput(SubgraphBuilder& b, const v1::PortChange& change, int own) {
  // The same checks as for any other format.
  GraphWriter scratch;
  const DataType type = scratch.type(spelling::ChangeOutput(
      scratch, change, scratch.Input(DataTypeOf(b.type(own)), b.shape(own))));
  Permutation order = IdentityPermutation(Rank(b.shape(own)));
  if (change.channels_last()) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const int y = b.Cast(b.Transpose(own, order), TensorTypeOf(type));
  if (y != own) b[y].name = std::exchange(b[own].name, b[own].name + "_own");
  return y;
}

}  // namespace

void ChangeEdges(Document& document, const v1::CompileOptions& options) {
  Document::Subgraph& graph = document.subgraphs[0];
  const std::vector<int> starts = FindTensors(graph, "--start-at", options.start_at());
  if (!options.stop_at().empty())
    graph.outputs = FindTensors(graph, "--stop-at", options.stop_at());
  std::erase_if(graph.operators, [&starts](const Document::Operator& op) {
    return std::ranges::find_first_of(op.outputs, starts) != op.outputs.end();
  });
  std::vector<bool> has_effects;
  has_effects.reserve(graph.operators.size());
  for (const Document::Operator& op : graph.operators) has_effects.push_back(op.outputs.empty());
  builtins::RemoveUnusedOperators(graph, has_effects);
  std::vector<bool> is_read(graph.tensors.size());
  for (const Document::Operator& op : graph.operators) {
    for (const int id : op.inputs) is_read[std::max(id, 0)] = is_read[std::max(id, 0)] || id >= 0;
  }
  std::erase_if(graph.inputs, [&](int id) {
    return std::ranges::count(starts, id) > 0 ||
           (!is_read[id] && options.start_at_size() + options.stop_at_size() > 0);
  });
  graph.inputs.insert(graph.inputs.end(), starts.begin(), starts.end());

  const auto names = [&graph](const std::vector<int>& ports) {
    std::vector<std::string> all;
    all.reserve(ports.size());
    for (const int id : ports) all.push_back(graph.tensors[id].name);
    return all;
  };
  const spelling::PortChanges changes(options, names(graph.inputs), names(graph.outputs));
  SubgraphBuilder b;
  for (const Document::Tensor& tensor : graph.tensors) b.AddTensor(tensor);
  std::vector<int> inputs, outputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    inputs.push_back(changes.inputs[i] == nullptr
                         ? graph.inputs[i]
                         : ChangeInput(b, *changes.inputs[i], graph.inputs[i]));
  std::erase(inputs, -1);
  for (const Document::Operator& op : graph.operators) b.AddKept(op);
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    outputs.push_back(changes.outputs[i] == nullptr
                          ? graph.outputs[i]
                          : ChangeOutput(b, *changes.outputs[i], graph.outputs[i]));
  std::string name = graph.name;
  graph = std::move(b).Finish(inputs, outputs);
  graph.name = std::move(name);
  std::erase_if(document.signatures,
                [](const Document::Signature& signature) { return signature.subgraph == 0; });
}

}  // namespace nforge::core::litert
