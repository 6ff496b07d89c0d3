#include <algorithm>

#include "core/frontend/onnx/source_node.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

// One direction of an LSTM or a GRU, unrolled into linear layers and gates.
class Direction {
 public:
  Direction(const SourceNode& node, int index)
      : g_(node.g()), node_(node), index_(index), is_lstm_(node.Is("LSTM")) {
    const Shape in = node.ShapeOf(0), recurrent = node.ShapeOf(2);
    Require(Rank(in) == 3 && Rank(recurrent) == 3, "its input and its weights need three axes");
    size_ = recurrent[2];
    const int64_t rows = (is_lstm_ ? 4 : 3) * size_;
    const Ref biases = node.Has(3) ? Own(3, {2 * rows}) : Ref();
    inputs_ = Linear(g_, node.In(0), Own(1, {rows, in[2]}),
                     biases ? Slice(g_, biases, 0, 0, rows) : Ref());
    weights_ = Own(2, {rows, size_});
    if (biases) bias_ = Slice(g_, biases, 0, rows, rows);
    const auto first = [&](int input) {
      return node.Has(input) ? Own(input, {in[1], size_})
                             : Expand(g_, g_.Scalar(0), {in[1], size_});
    };
    hidden = first(5);
    if (is_lstm_) cell = first(6);
  }

  void Step(int64_t time) {
    const Shape all = g_.shape(inputs_);
    const Ref input = Reshape(g_, Slice(g_, inputs_, 0, time, 1), {all[1], all[2]});
    is_lstm_ ? StepLstm(input) : StepGru(input);
  }

  Ref hidden;
  Ref cell;

 private:
  Ref Own(int input, const Shape& shape) {
    return Reshape(g_, Slice(g_, node_.In(input), 0, index_, 1), shape);
  }
  Ref Gate(Ref x, int64_t number, int axis = 1) {
    return x ? Slice(g_, x, axis, number * size_, size_) : x;
  }
  Ref Add(Ref a, Ref b) { return Binary(g_, "add.Tensor", a, b); }
  Ref Mul(Ref a, Ref b) { return Binary(g_, "mul.Tensor", a, b); }
  Ref Sigmoid(Ref x) { return Unary(g_, "sigmoid", x); }
  Ref Tanh(Ref x) { return Unary(g_, "tanh", x); }

  // The gates are input, output, forget and cell.
  void StepLstm(Ref input) {
    const Ref gates = Add(input, Linear(g_, hidden, weights_, bias_));
    const Ref kept = Mul(Sigmoid(Gate(gates, 2)), cell), admitted = Sigmoid(Gate(gates, 0));
    cell = Add(kept, Mul(admitted, Tanh(Gate(gates, 3))));
    const Ref shown = Sigmoid(Gate(gates, 1));
    hidden = Mul(shown, Tanh(cell));
  }

  // The gates are update, reset and candidate.
  void StepGru(Ref input) {
    const Ref own = Linear(g_, hidden, weights_, bias_), gates = Add(input, own);
    const Ref update = Sigmoid(Gate(gates, 0)), reset = Sigmoid(Gate(gates, 1));
    Ref recalled;
    if (node_.Int("linear_before_reset", 0) != 0) {
      recalled = Mul(reset, Gate(own, 2));
    } else {
      const Ref weights = Gate(weights_, 2, 0), bias = Gate(bias_, 2, 0);
      recalled = Linear(g_, Mul(reset, hidden), weights, bias);
    }
    const Ref candidate = Tanh(Add(Gate(input, 2), recalled));
    hidden = Add(candidate, Mul(update, Binary(g_, "sub.Tensor", hidden, candidate)));
  }

  GraphWriter& g_;
  const SourceNode& node_;
  const int index_;
  const bool is_lstm_;
  int64_t size_ = 0;
  Ref inputs_;
  Ref weights_;
  Ref bias_;
};

void RequireDefaults(const SourceNode& node) {
  Require(node.Int("layout", 0) == 0 && node.Int("input_forget", 0) == 0 &&
              node.Attribute("clip") == nullptr && !node.Has(7),
          "it has peepholes, a clip, coupled gates or the batch first");
  if (const AttributeProto* activations = node.Attribute("activations")) {
    for (int i = 0; i < activations->strings_size(); ++i)
      Require(activations->strings(i) == (i % (node.Is("LSTM") ? 3 : 2) == 0 ? "Sigmoid" : "Tanh"),
              "it has other activations than the usual");
  }
  Require(!node.ShapeOf(0).empty(), "its input is no sequence");
  for (const int64_t length : node.Ints(4))
    Require(length == node.ShapeOf(0)[0], "its sequences differ in length");
}

void TranslateRecurrent(SourceNode& node) {
  GraphWriter& g = node.g();
  RequireDefaults(node);
  const std::string_view direction = node.Text("direction", "forward");
  const int64_t steps = node.ShapeOf(0)[0];
  const auto raised = [&g](Ref x, int rank) { return Reshape(g, x, PadToRank(g.shape(x), rank)); };
  std::vector<Ref> sequences, hiddens, cells;
  for (int index = 0; index < (direction == "bidirectional" ? 2 : 1); ++index) {
    Direction layer(node, index);
    const bool is_backward = index == 1 || direction == "reverse";
    std::vector<Ref> results;
    for (int64_t step = 0; step < steps; ++step) {
      layer.Step(is_backward ? steps - 1 - step : step);
      results.push_back(raised(layer.hidden, 4));
    }
    if (is_backward) std::ranges::reverse(results);
    sequences.push_back(Concat(g, results, 0));
    hiddens.push_back(raised(layer.hidden, 3));
    if (layer.cell) cells.push_back(raised(layer.cell, 3));
  }
  node.Out(Concat(g, sequences, 1));
  node.Out(Concat(g, hiddens, 0));
  if (!cells.empty()) node.Out(Concat(g, cells, 0));
}

constexpr Translator kRecurrentOperators[] = {{"LSTM GRU", TranslateRecurrent}};

}  // namespace

std::span<const Translator> RecurrentOperators() { return kRecurrentOperators; }

}  // namespace nforge::core::onnx
