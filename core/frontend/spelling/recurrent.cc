#include "core/frontend/spelling/recurrent.h"

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/frontend/translation/layers.h"

namespace nforge::core::spelling {
namespace {

constexpr int64_t kMaxSteps = 1 << 14;

Term Apply(const Term& x, const Term& weights, const Term& bias) {
  return x.With(Linear(x.g(), x.ref(), weights.ref(), bias.ref()));
}

Term Plus(const Term& a, const Term& b) { return a && b ? a + b : (a ? a : b); }

// A state of zeros is absent, so that the first step computes nothing from it.
class Steps {
 public:
  explicit Steps(Recurrence& layer)
      : layer_(layer),
        units_(layer.of_input.size(0) /
               (layer.kind == Recurrence::kLstm ? 4 : (layer.kind == Recurrence::kGru ? 3 : 1))) {}

  void Next(const Term& of_input) {
    if (layer_.kind == Recurrence::kGru) return NextOfGru(of_input);
    const Term sums =
        layer_.hidden ? of_input + Apply(layer_.hidden, layer_.of_state, {}) : of_input;
    if (layer_.kind == Recurrence::kLstm) return NextOfLstm(sums);
    layer_.hidden = layer_.kind == Recurrence::kTanh ? Limited(sums).Apply("tanh")
                                                     : Limited(sums).Clamped(0, ir::kInfinity);
  }

 private:
  Term Gate(const Term& x, int gate, int64_t axis = -1) const {
    return x ? x.Sliced(axis, layer_.gates[gate] * units_, units_) : x;
  }
  Term Limited(const Term& x) const { return x.Clamped(-layer_.gate_limit, layer_.gate_limit); }

  void NextOfLstm(const Term& sums) {
    Term& cell = layer_.cell;
    const auto gate = [&](int number, const Term& peephole) {
      const Term own = Gate(sums, number);
      return Limited(peephole && cell ? own + cell * peephole : own).Apply("sigmoid");
    };
    const Term admitted = gate(0, layer_.peepholes[0]),
               kept = cell ? gate(1, layer_.peepholes[1]) * cell : Term();
    cell = Plus(kept, admitted * Limited(Gate(sums, 2)).Apply("tanh"))
               .Clamped(-layer_.cell_limit, layer_.cell_limit);
    const Term shown = gate(3, layer_.peepholes[2]);
    layer_.hidden = shown * cell.Apply("tanh");
    if (layer_.projection) layer_.hidden = Apply(layer_.hidden, layer_.projection, {});
  }

  void NextOfGru(const Term& of_input) {
    Term& hidden = layer_.hidden;
    const Term own = hidden ? Apply(hidden, layer_.of_state, layer_.state_bias) : layer_.state_bias;
    const auto gate = [&](int number) {
      const Term first = Gate(of_input, number);
      return Limited(Plus(first, Gate(own, number))).Apply("sigmoid");
    };
    const Term reset = gate(0), update = gate(1);
    Term recalled = Gate(own, 2);
    if (layer_.resets_first && hidden) {
      if (!candidate_weights_) candidate_weights_ = Gate(layer_.of_state, 2, 0);
      recalled = Apply(reset * hidden, candidate_weights_, Gate(layer_.state_bias, 2));
    } else if (!layer_.resets_first && recalled) {
      recalled = reset * recalled;
    }
    const Term candidate = Limited(Plus(Gate(of_input, 2), recalled)).Apply("tanh");
    hidden = hidden ? candidate + update * (hidden - candidate) : candidate - update * candidate;
  }

  Recurrence& layer_;
  const int64_t units_;
  Term candidate_weights_;
};

}  // namespace

Term Unroll(const Term& x, Recurrence& layer) {
  Require(x.rank() == 3 && layer.of_input.rank() == 2 && layer.of_state.rank() == 2 &&
              layer.of_input.size(0) == layer.of_state.size(0),
          "its weights do not fit its input");
  const int64_t count = x.size(0), batch = x.size(1);
  Require(count <= kMaxSteps, "it would unroll into ", count, " steps, and the limit is ",
          kMaxSteps, ". Give it a shorter sequence in each call, and pass its state");
  const Term bias =
      layer.kind == Recurrence::kGru ? layer.input_bias : Plus(layer.input_bias, layer.state_bias);
  const Term of_inputs = Apply(x.Viewed({count * batch, x.size(2)}), layer.of_input, bias);
  Steps steps(layer);
  std::vector<Term> results(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t step = layer.is_reversed ? count - 1 - i : i;
    steps.Next(of_inputs.Sliced(0, step * batch, batch));
    results[step] = layer.hidden;
  }
  return Joined(results, 0).Viewed({count, batch, layer.hidden.size(1)});
}

}  // namespace nforge::core::spelling
