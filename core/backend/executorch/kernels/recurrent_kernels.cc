// One step of an RNN, GRU or LSTM, from its linear layers and gates.

#include <optional>

#include "core/backend/executorch/kernels/kernel.h"
#include "core/graph/aten_names.h"

namespace nforge::core::cpu {
namespace {

// The two linear layers of a cell, each of shape [batch, gates x width].
struct Projections {
  ValueId of_input;
  ValueId of_state;
  int64_t width;
};

std::optional<Projections> Project(KernelCall& call, ValueId state, int gates) {
  Assembler& a = call.assembler();
  const Shape held = a.TypeOf(state).shape;
  if (Rank(held) != 2 || Rank(call.in()) != 2 || call.in()[0] != held[0] ||
      call.ShapeOf("w_ih") != Shape{gates * held[1], call.in()[1]} ||
      call.ShapeOf("w_hh") != Shape{gates * held[1], held[1]}) {
    call.Refuse("its weights do not fit its input and its state");
    return std::nullopt;
  }
  const auto linear = [&](ValueId x, std::string_view weight, std::string_view bias) {
    const ValueId y = TimesTransposed(a, x, call.Arg(weight));
    return call.Has(bias) ? a.Map("add.out", {y, call.Arg(bias), a.Int(1)}) : y;
  };
  return Projections{linear(call.In(), "w_ih", "b_ih"), linear(state, "w_hh", "b_hh"), held[1]};
}

ValueId Sum(Assembler& a, ValueId x, ValueId y) { return a.Map("add.out", {x, y, a.Int(1)}); }

void PlainCell(KernelCall& call) {
  Assembler& a = call.assembler();
  const std::optional<Projections> p = Project(call, call.Arg("hx"), 1);
  if (!p) return;
  const bool is_tanh = AtenName(call.node().op) == "rnn_tanh_cell";
  call.Result(a.Map(is_tanh ? "tanh.out" : "relu.out", {Sum(a, p->of_input, p->of_state)}));
}

void GruCell(KernelCall& call) {
  Assembler& a = call.assembler();
  const ValueId state = call.Arg("hx");
  const std::optional<Projections> p = Project(call, state, 3);
  if (!p) return;
  const auto part = [&](ValueId x, int gate) { return a.Sliced(x, 1, gate * p->width, p->width); };
  const ValueId gates = a.Map("sigmoid.out", {Sum(a, p->of_input, p->of_state)});
  const ValueId reset = a.Map("mul.out", {part(gates, 0), part(p->of_state, 2)});
  const ValueId fresh = a.Map("tanh.out", {Sum(a, part(p->of_input, 2), reset)});
  const ValueId change = a.Map("sub.out", {state, fresh, a.Int(1)});
  call.Result(Sum(a, fresh, a.Map("mul.out", {change, part(gates, 1)})));
}

void LstmCell(KernelCall& call) {
  Assembler& a = call.assembler();
  const std::span<const Value> states = call.Get("hx").items;
  if (states.size() != 2 || call.node().results.size() != 2)
    return call.Refuse("it does not have two states");
  const std::optional<Projections> p = Project(call, call.Arg(states[0]), 4);
  if (!p) return;
  const ValueId sums = Sum(a, p->of_input, p->of_state);
  const auto gate = [&](std::string_view kernel, int index) {
    return a.Map(kernel, {a.Sliced(sums, 1, index * p->width, p->width)});
  };
  const ValueId added = a.Map("mul.out", {gate("sigmoid.out", 0), gate("tanh.out", 2)});
  const ValueId cell =
      Sum(a, added, a.Map("mul.out", {gate("sigmoid.out", 1), call.Arg(states[1])}));
  call.Result(a.Map("mul.out", {gate("sigmoid.out", 3), a.Map("tanh.out", {cell})}));
  call.Result(cell);
}

}  // namespace

std::vector<Kernel> RecurrentKernels() {
  constexpr std::string_view kCell =
      "Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None";
  return {
      {"rnn_tanh_cell.default rnn_relu_cell.default", kCell, "", PlainCell},
      {"gru_cell.default", kCell, "", GruCell},
      {"lstm_cell.default",
       "Tensor input, Tensor[] hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None",
       "", LstmCell},
  };
}

}  // namespace nforge::core::cpu
