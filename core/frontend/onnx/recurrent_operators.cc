#include <algorithm>
#include <vector>

#include "core/base/refusal.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/spelling/recurrent.h"

namespace nforge::core::onnx {
namespace {

using spelling::Recurrence;
using spelling::Term;

Recurrence::Kind KindOf(const SourceNode& node, int direction) {
  const int each = node.Is("LSTM") ? 3 : (node.Is("GRU") ? 2 : 1);
  const AttributeProto* given = node.Attribute("activations");
  const auto is = [&](int i, std::string_view name) {
    return given == nullptr || direction * each + i >= given->strings_size() ||
           given->strings(direction * each + i) == name;
  };
  if (each == 1 && !is(0, "Tanh") && is(0, "Relu")) return Recurrence::kRelu;
  for (int i = 0; i < each; ++i)
    Require(is(i, i == 0 && each > 1 ? "Sigmoid" : "Tanh"),
            "it has other activations than the usual");
  return each == 3 ? Recurrence::kLstm : (each == 2 ? Recurrence::kGru : Recurrence::kTanh);
}

Recurrence ReadDirection(const SourceNode& node, int index) {
  // One direction's part of an input, without that axis.
  const auto own = [&](int input, int axis = 0) {
    if (!node.Has(input) ||
        (input > 3 && node.IsKnown(input) && node.Known(input).RealRange().magnitude() == 0))
      return Term();
    const Term part = node.Needed(input).Sliced(axis, index, 1);
    Shape shape = part.shape();
    shape.erase(shape.begin() + axis);
    return part.Viewed(shape);
  };
  Recurrence layer = {KindOf(node, index), own(1), own(2)};
  Require(layer.of_input && layer.of_state, "it lacks its weights");
  const int64_t rows = layer.of_input.size(0);
  if (const Term biases = own(3)) {
    layer.input_bias = biases.Sliced(0, 0, rows);
    layer.state_bias = biases.Sliced(0, rows, rows);
  }
  // ONNX has the gates as input, output, forget and cell, or as update, reset and candidate.
  layer.gates = node.Is("LSTM") ? std::array{0, 2, 3, 1} : std::array{1, 0, 2, 0};
  layer.resets_first = node.Int("linear_before_reset", 0) == 0;
  layer.gate_limit = node.Real("clip", ir::kInfinity);
  if (const Term peepholes = own(7)) {
    const auto part = [&](int gate) { return peepholes.Sliced(0, gate * rows / 4, rows / 4); };
    layer.peepholes = {part(0), part(2), part(1)};
  }
  layer.is_reversed = index == 1 || node.Text("direction", "") == "reverse";
  const int layout = static_cast<int>(node.Int("layout", 0));
  layer.hidden = own(5, layout);
  layer.cell = own(6, layout);
  return layer;
}

void TranslateRecurrent(SourceNode& node) {
  Require(node.Int("input_forget", 0) == 0, "it has coupled gates");
  const bool is_batch_first = node.Int("layout", 0) != 0;
  const Term x = node.Needed(0).Moved(is_batch_first ? 1 : 0, 0);
  for (const int64_t length : node.Ints(4))
    Require(length == x.size(0), "its sequences differ in length");
  std::vector<Term> sequences, hiddens, cells;
  for (int index = 0; index < (node.Text("direction", "") == "bidirectional" ? 2 : 1); ++index) {
    Recurrence layer = ReadDirection(node, index);
    const Term y = spelling::Unroll(x, layer);
    sequences.push_back(y.Viewed({y.size(0), 1, y.size(1), y.size(2)}));
    hiddens.push_back(layer.hidden.Viewed({1, y.size(1), y.size(2)}));
    if (layer.cell) cells.push_back(layer.cell.Viewed(hiddens[0].shape()));
  }
  node.Out(spelling::Joined(sequences, 1).Moved(2, is_batch_first ? 0 : 2));
  node.Out(spelling::Joined(hiddens, 0).Moved(1, is_batch_first ? 0 : 1));
  if (!cells.empty()) node.Out(spelling::Joined(cells, 0).Moved(1, is_batch_first ? 0 : 1));
}

constexpr Translator kRecurrentOperators[] = {{"LSTM GRU RNN", TranslateRecurrent}};

}  // namespace

std::span<const Translator> RecurrentOperators() { return kRecurrentOperators; }

}  // namespace nforge::core::onnx
