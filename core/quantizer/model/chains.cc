#include "core/quantizer/model/chains.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

namespace nforge::core::quantizer {
namespace {

constexpr size_t kMaxChainOps = 32;

double GateAt(Gate gate, double x) {
  if (gate == Gate::kHardSigmoid) return std::clamp(x / 6 + 0.5, 0.0, 1.0);
  return gate == Gate::kSigmoid ? 1 / (1 + std::exp(-x))
                                : (1 + std::erf(x / std::numbers::sqrt2)) / 2;
}

// For each operator, the one tensor that it is a function of, or -1. Chains do not reach through
// the tensors that are `exposed`.
std::vector<TensorId> FindSources(const FloatModel& model, const std::vector<bool>& exposed) {
  const ir::Program& program = model.program;
  std::vector<TensorId> sources, through(program.tensors.size(), -1);
  std::vector<size_t> depth(program.tensors.size());
  for (const Op& op : program.ops) {
    TensorId source = -1;
    bool is_link = IsPointwise(op.kind) && !model.notes(op.output).in_float;
    for (size_t i = 0; is_link && i < op.inputs.size(); ++i) {
      const TensorId input = op.inputs[i], own = through[input] >= 0 ? through[input] : input;
      if (program.constant(input) != nullptr) {
        is_link = ScalarOf(program, input).has_value();
        continue;
      }
      is_link = (source < 0 || source == own) && program.shape(input) == program.shape(op.output);
      source = own;
      depth[op.output] += through[input] >= 0 ? depth[input] + 1 : 1;
    }
    sources.push_back(is_link ? source : -1);
    if (is_link && !exposed[op.output] && depth[op.output] < kMaxChainOps)
      through[op.output] = source;
  }
  return sources;
}

}  // namespace

double Chain::At(const ir::Program& program, double x) const {
  absl::InlinedVector<std::pair<TensorId, double>, 8> values = {{source, x}};
  const auto value = [&](TensorId id) {
    const auto* found = std::ranges::find(values, id, &std::pair<TensorId, double>::first);
    return found != values.end() ? found->second : ScalarOf(program, id).value_or(0);
  };
  for (const int position : ops) {
    const Op& op = program.ops[position];
    values.emplace_back(op.output,
                        ir::Evaluate(op, value(op.inputs.front()), value(op.inputs.back())));
  }
  return values.back().second;
}

std::vector<Chain> FindChains(const FloatModel& model) {
  const ir::Program& program = model.program;
  const std::vector<std::vector<int>> readers = ReadersOf(program);
  std::vector<bool> exposed(program.tensors.size());
  std::vector<TensorId> sources;
  // Exposing one tensor can split the chain after it. A few rounds settle any real model.
  for (int round = 0, changes = 1; changes > 0; ++round) {
    sources = FindSources(model, exposed);
    changes = 0;
    for (size_t position = 0; position < sources.size(); ++position) {
      const TensorId result = program.ops[position].output;
      const auto is_outside = [&](int reader) {
        return reader == kOutside || sources[reader] != sources[position];
      };
      if (sources[position] < 0 || exposed[result] ||
          (round < 8 && std::ranges::none_of(readers[result], is_outside)))
        continue;
      exposed[result] = true;
      ++changes;
    }
  }
  const std::vector<int> producers = program.Producers();
  std::vector<Chain> chains;
  for (int position = 0; position < std::ssize(sources); ++position) {
    if (sources[position] < 0 || !exposed[program.ops[position].output]) continue;
    Chain chain = {sources[position], program.ops[position].output};
    for (std::set<int> open = {position}; !open.empty(); open.erase(std::prev(open.end()))) {
      const Op& op = program.ops[chain.ops.emplace_back(*open.rbegin())];
      chain.is_one_function |= op.kind == kFunction || op.kind == kDivide;
      for (const TensorId input : op.inputs) {
        if (input != chain.source && producers[input] >= 0) open.insert(producers[input]);
      }
    }
    std::ranges::reverse(chain.ops);
    chains.push_back(std::move(chain));
  }
  return chains;
}

std::optional<Gate> GateOf(const ir::Program& program, const Chain& chain) {
  for (const Gate gate : {Gate::kHardSigmoid, Gate::kSigmoid, Gate::kNormal}) {
    // GELU's form with tanh is within this of the other.
    const double tolerance = gate == Gate::kNormal ? 1e-3 : 1e-5;
    const auto agrees = [&](double x) {
      return std::abs(chain.At(program, x) - x * GateAt(gate, x)) <=
             tolerance * std::max(1.0, std::abs(x) / 4);
    };
    bool is_same = agrees(-1e3) && agrees(1e3);
    for (int step = -40; is_same && step <= 40; ++step) is_same = agrees(step / 4.0 + 0.01);
    if (is_same) return gate;
  }
  return std::nullopt;
}

Interval InputsThatMatter(const ir::Program& program, const Chain& chain, Interval inputs) {
  constexpr int kSteps = 256;
  const auto at = [&](int step) { return inputs.lo + (inputs.hi - inputs.lo) * step / kSteps; };
  std::vector<double> values;
  for (int step = 0; step <= kSteps; ++step) {
    if (!std::isfinite(values.emplace_back(chain.At(program, at(step))))) return inputs;
  }
  // Small results may be all that most elements have, so the tolerance has a limit of its own.
  const auto [least, most] = std::ranges::minmax(values);
  const double tolerance = std::min((most - least) / 2550, 2e-3);
  int first = 0, last = kSteps;
  while (first + 1 < last && std::abs(values[first + 1] - values.front()) <= tolerance) ++first;
  while (last - 1 > first && std::abs(values[last - 1] - values.back()) <= tolerance) --last;
  return {first > 0 ? at(first) : -ir::kInfinity, last < kSteps ? at(last) : ir::kInfinity};
}

}  // namespace nforge::core::quantizer
