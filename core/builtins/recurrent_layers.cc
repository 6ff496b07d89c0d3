#include "core/builtins/recurrent_layers.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/builtins/argument_of.h"
#include "core/graph/aten_names.h"

namespace nforge::core::builtins {
namespace {

using ir::TensorId;
using enum ir::OpKind;

// Nothing has checked the call's arguments.
class Unroller {
 public:
  Unroller(std::string_view name, ir::Builder& builder,
           absl::FunctionRef<TensorId(NodeId)> tensor_of)
      : tensor_of_(tensor_of),
        b_(builder),
        is_lstm_(name.starts_with("lstm")),
        is_gru_(name.starts_with("gru")),
        is_relu_(name.starts_with("rnn_relu")) {}

  std::vector<TensorId> Cell(const Node& call) {
    const Value parameters[] = {ArgumentOf(call, "w_ih"), ArgumentOf(call, "w_hh"),
                                ArgumentOf(call, "b_ih"), ArgumentOf(call, "b_hh")};
    const Weights weights = ReadWeights(parameters);
    std::vector<TensorId> state = FirstState(call);
    Step(Apply(weights.of_input, TensorOf(ArgumentOf(call, "input"))), weights, state);
    return state;
  }

  std::vector<TensorId> Layers(const Node& call) {
    const Permutation order =
        ArgumentOf(call, "batch_first").integer != 0 ? Permutation{1, 0, 2} : Permutation{0, 1, 2};
    const int64_t directions = ArgumentOf(call, "bidirectional").integer != 0 ? 2 : 1,
                  layers = ArgumentOf(call, "num_layers").integer;
    const std::span<const Value> parameters = ArgumentOf(call, "params").items;
    const int64_t each = ArgumentOf(call, "has_biases").integer != 0 ? 4 : 2;
    Require(layers > 0 && layers <= std::ssize(parameters) &&
                std::ssize(parameters) == layers * directions * each,
            "it has a projection, or the wrong number of weights");
    Require(ArgumentOf(call, "train").integer == 0 || ArgumentOf(call, "dropout").real == 0,
            "it has dropout. Call model.eval() before exporting");
    TensorId x = TensorOf(ArgumentOf(call, "input"));
    const std::vector<TensorId> first = FirstState(call);
    Require(Rank(b_.shape(x)) == 3 && std::ranges::all_of(first,
                                                          [&](TensorId part) {
                                                            return Rank(b_.shape(part)) == 3 &&
                                                                   b_.shape(part)[0] ==
                                                                       layers * directions;
                                                          }),
            "its input or its state has the wrong shape");
    x = b_.Transpose(x, order);
    std::vector<std::vector<TensorId>> last(first.size());
    for (int64_t layer = 0; layer < layers; ++layer) {
      std::vector<TensorId> passes;
      for (int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
        std::vector<TensorId> state;
        state.reserve(first.size());
        for (const TensorId part : first)
          state.push_back(
              b_.Reshape(b_.Slice(part, 0, index, 1), {b_.shape(part)[1], b_.shape(part)[2]}));
        passes.push_back(Pass(x, ReadWeights(parameters.subspan(index * each, each)),
                              index % directions == 1, state));
        for (size_t i = 0; i < state.size(); ++i) last[i].push_back(AsOneStep(state[i]));
      }
      x = b_.Concat(passes, 2);
    }
    std::vector<TensorId> results = {b_.Transpose(x, order)};
    for (const std::vector<TensorId>& parts : last) results.push_back(b_.Concat(parts, 0));
    return results;
  }

 private:
  struct Weights {
    std::shared_ptr<const ir::Filter> of_input, of_state;
  };

  TensorId TensorOf(const Value& value) {
    Require(value.kind == Value::kNode, "it lacks an operand");
    return tensor_of_(value.node());
  }

  std::vector<TensorId> FirstState(const Node& call) {
    const Value& given = ArgumentOf(call, "hx");
    if (!is_lstm_) return {TensorOf(given)};
    Require(given.items.size() == 2, "its state is no pair");
    return {TensorOf(given.items[0]), TensorOf(given.items[1])};
  }

  Weights ReadWeights(std::span<const Value> parameters) {
    const auto constant = [&](size_t index) {
      const ir::Constant* known = b_.constant(TensorOf(parameters[index]));
      if (known == nullptr) Refuse("its weights are no constants");
      return *known;
    };
    const auto filter = [&](size_t index) {
      ir::Filter result = {constant(index)};
      const bool has_bias = parameters.size() > 2 && parameters[index + 2].kind != Value::kNone;
      result.bias =
          has_bias ? constant(index + 2).Reals() : std::vector<double>(result.weights.shape()[0]);
      Require(
          Rank(result.weights.shape()) == 2 && std::ssize(result.bias) == result.weights.shape()[0],
          "its weights have the wrong shape");
      return std::make_shared<const ir::Filter>(std::move(result));
    };
    return {filter(0), filter(1)};
  }

  TensorId Apply(const std::shared_ptr<const ir::Filter>& filter, TensorId x) {
    const Shape in = b_.shape(x);
    Require(Rank(in) == 2 && in[1] == filter->weights.shape()[1],
            "its weights do not fit its input or its state");
    if (b_.constant(x) == nullptr)
      return b_.Add({.kind = kFullyConnected, .inputs = {x}, .filter = filter},
                    {in[0], std::ssize(filter->bias)});
    // The first state is often a constant.
    const TensorId terms = b_.Binary(kMul, b_.Reshape(x, {in[0], 1, in[1]}),
                                     b_.program().AddConstant(filter->weights));
    const std::vector<double> products = b_.constant(terms)->Reals();
    std::vector<double> sums(in[0] * filter->bias.size());
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = std::accumulate(&products[i * in[1]], &products[i * in[1]] + in[1],
                                filter->bias[i % filter->bias.size()]);
    return b_.program().AddConstant(
        ir::Constant::FromReals({in[0], std::ssize(filter->bias)}, sums));
  }

  TensorId AsOneStep(TensorId x) { return b_.Reshape(x, PadToRank(b_.shape(x), 3)); }

  // x is [steps, batch, features].
  TensorId Pass(TensorId x, const Weights& weights, bool is_reversed,
                std::vector<TensorId>& state) {
    const Shape in = b_.shape(x);
    const TensorId of_inputs = Apply(weights.of_input, b_.Reshape(x, {in[0] * in[1], in[2]}));
    CostLimit::Keep(in[0], sizeof(TensorId));
    std::vector<TensorId> outputs(in[0]);
    for (int64_t i = 0; i < in[0]; ++i) {
      const int64_t step = is_reversed ? in[0] - 1 - i : i;
      Step(b_.Slice(of_inputs, 0, step * in[1], in[1]), weights, state);
      outputs[step] = AsOneStep(state[0]);
    }
    return b_.Concat(outputs, 0);
  }

  void Step(TensorId of_input, const Weights& weights, std::vector<TensorId>& state) {
    const TensorId of_state = Apply(weights.of_state, state[0]);
    const int64_t size = b_.shape(state[0])[1];
    Require(b_.shape(of_input) == b_.shape(of_state) &&
                b_.shape(of_state)[1] == size * (is_lstm_ ? 4 : (is_gru_ ? 3 : 1)) &&
                b_.shape(state.back()) == b_.shape(state[0]),
            "its weights do not fit its state");
    const auto part = [&](TensorId x, int index, int count = 1) {
      return b_.Slice(x, 1, index * size, count * size);
    };
    if (is_gru_) {
      const TensorId of_both = part(of_input, 0, 2);
      const TensorId gates = b_.Unary(kSigmoid, b_.Binary(kAdd, of_both, part(of_state, 0, 2))),
                     reset = part(gates, 0);
      const TensorId remembered = b_.Binary(kMul, reset, part(of_state, 2));
      const TensorId fresh = b_.Unary(kTanh, b_.Binary(kAdd, part(of_input, 2), remembered)),
                     change = b_.Binary(kSub, state[0], fresh);
      state[0] = b_.Binary(kAdd, fresh, b_.Binary(kMul, part(gates, 1), change));
      return;
    }
    const TensorId sums = b_.Binary(kAdd, of_input, of_state);
    if (!is_lstm_) {
      state[0] = is_relu_ ? b_.Clamp(sums, ir::kRelu) : b_.Unary(kTanh, sums);
      return;
    }
    const auto gated = [&](int gate, TensorId x) {
      return b_.Binary(kMul, b_.Unary(kSigmoid, part(sums, gate)), x);
    };
    const TensorId kept = gated(1, state[1]);
    state[1] = b_.Binary(kAdd, kept, gated(0, b_.Unary(kTanh, part(sums, 2))));
    state[0] = gated(3, b_.Unary(kTanh, state[1]));
  }

  absl::FunctionRef<TensorId(NodeId)> tensor_of_;
  ir::Builder& b_;
  const bool is_lstm_, is_gru_, is_relu_;
};

}  // namespace

std::vector<TensorId> UnrollRecurrent(const Node& call, ir::Builder& builder,
                                      absl::FunctionRef<TensorId(NodeId)> tensor_of) {
  constexpr std::string_view kCells[] = {"lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"};
  const std::string_view name = AtenName(call.op);
  if (std::ranges::count(kCells, name) > 0) return Unroller(name, builder, tensor_of).Cell(call);
  return IsRecurrentLayer(call.op) ? Unroller(name, builder, tensor_of).Layers(call)
                                   : std::vector<TensorId>();
}

}  // namespace nforge::core::builtins
