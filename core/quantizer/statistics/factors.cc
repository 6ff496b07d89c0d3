#include "core/quantizer/statistics/factors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"

namespace nforge::core::quantizer {
namespace {

class FactorFinder {
 public:
  FactorFinder(const FloatModel& model, std::span<const Chain> chains)
      : model_(model),
        program_(model.program),
        is_shared_(program_.ops.size()),
        gate_at_(program_.ops.size(), -1),
        is_in_gate_(program_.ops.size()) {
    for (const ir::Tensor& tensor : program_.tensors) result_.of.emplace_back(tensor.shape, 0);
    const std::vector<int> first = FirstUsersOfWeights(program_);
    for (int position = 0; position < std::ssize(first); ++position) {
      if (first[position] != position) is_shared_[position] = is_shared_[first[position]] = true;
    }
    std::vector<int> chains_through(program_.ops.size());
    for (const Chain& chain : chains) {
      for (const int position : chain.ops) ++chains_through[position];
    }
    for (const Chain& chain : chains) {
      const std::optional<Gate> gate = GateOf(program_, chain);
      if (!gate || std::ranges::any_of(chain.ops,
                                       [&](int position) { return chains_through[position] > 1; }))
        continue;
      for (const int position : chain.ops) is_in_gate_[position] = true;
      gate_at_[chain.ops.back()] = static_cast<int>(gates_.size());
      gates_.emplace_back(&chain, *gate);
    }
  }

  Factors Run() && {
    for (size_t position = 0; position < program_.ops.size(); ++position) {
      const Op& op = program_.ops[position];
      if (gate_at_[position] >= 0) PassGate(gates_[gate_at_[position]]);
      if (is_in_gate_[position]) continue;
      if (std::optional<ChannelMap> passed = is_shared_[position] ? std::nullopt : Through(op)) {
        of(op.output) = *std::move(passed);
      } else {
        for (const TensorId input : op.inputs) Pin(input);
      }
    }
    for (const ir::Port& port : program_.outputs) Pin(port.tensor);
    KeepSimplePairs();
    for (ChannelMap& map : result_.of) map.Renumber([this](int number) { return Root(number); });
    result_.count = static_cast<int>(parents_.size());
    return std::move(result_);
  }

 private:
  ChannelMap& of(TensorId id) { return result_.of[id]; }

  int Root(int number) {
    while (parents_[number] != number) number = parents_[number] = parents_[parents_[number]];
    return number;
  }

  void Join(int a, int b) {
    a = Root(a);
    b = Root(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  void Pin(TensorId id) {
    for (const int number : of(id).numbers()) Join(number, 0);
  }

  ChannelMap Fresh(TensorId id, int axis) {
    const auto first = static_cast<int>(parents_.size());
    parents_.resize(first + program_.shape(id)[axis]);
    std::iota(parents_.begin() + first, parents_.end(), first);
    return ChannelMap::Along(program_.shape(id), axis, first);
  }

  // Calls `visit` for the factors of each two elements that meet. False if they are too many.
  template <typename Visit>
  static bool Meet(const ChannelMap& a, const ChannelMap& b, Visit visit) {
    const std::optional<Shape> common = Broadcast(a.shape(), b.shape());
    if (!common || NumElements(*common) > 1 << 20) return false;
    const std::vector<int> left = a.Spread(*common), right = b.Spread(*common);
    for (size_t i = 0; i < left.size(); ++i) visit(left[i], right[i]);
    return true;
  }

  void PassGate(const std::pair<const Chain*, Gate>& gate) {
    const ChannelMap& in = of(gate.first->source);
    if (std::ranges::max(in.shape()) != std::ssize(in.numbers())) return Pin(gate.first->source);
    of(gate.first->result) = in;
    result_.gated.push_back(gate);
  }

  // The factors of an operator's result. Nothing if none may reach the operator.
  std::optional<ChannelMap> Through(const Op& op) {
    const Shape& out = program_.shape(op.output);
    if (IsLookup(model_, op)) return Fresh(op.output, Rank(out) - 1);
    if (op.kind == kOpaque) return std::nullopt;
    const TensorId x = op.inputs[0];
    if (IsLayer(op)) {
      if (!of(x).OnlyAlong(kChannelAxis)) Pin(x);
      return Fresh(op.output, kChannelAxis);
    }
    const auto unless_along = [&](const Dims& axes) {
      return std::ranges::all_of(axes, [&](int64_t axis) { return of(x).shape()[axis] == 1; })
                 ? std::optional(of(x).Over(out))
                 : std::nullopt;
    };
    if (IsReduction(op.kind)) return unless_along(op.axes);
    if (NeedsChannelsLast(op.kind)) return unless_along({2, 3});
    if (IsNorm(op.kind)) return out[1] * out[2] == 1 ? unless_along({0}) : std::nullopt;
    switch (op.kind) {
      case kReshape:
      case kTranspose:
      case kSlice:
        return of(x).Moved(op, out);
      case kPad:
      case kMirrorPad:
        return ThroughPad(op);
      case kConcat:
        return ThroughConcat(op);
      case kClamp:
        return op.bounds.Contains({0, 0}) ? std::optional(of(x)) : std::nullopt;
      case kAbs:
      case kLeakyRelu:
        return of(x);
      case kBatchMatMul:
        return ThroughProduct(op);
      default:
        return IsBinary(op.kind) ? ThroughBinary(op) : std::nullopt;
    }
  }

  // Channels of zeros get factors of their own, as they are usually added to others.
  std::optional<ChannelMap> ThroughPad(const Op& op) {
    if (op.kind == kPad && op.value != 0 && !std::isnan(op.value)) return std::nullopt;
    const Shape& out = program_.shape(op.output);
    const ChannelMap& in = of(op.inputs[0]);
    Dims padded;
    for (int axis = 0; axis < Rank(out); ++axis) {
      if (in.shape()[axis] > 1 && in.shape()[axis] != out[axis]) padded.push_back(axis);
    }
    if (padded.empty()) return in.Over(out);
    const auto axis = static_cast<int>(padded[0]);
    const std::optional<std::vector<int>> numbers = in.OnlyAlong(axis);
    if (!numbers || op.kind != kPad) return std::nullopt;
    ChannelMap wider = Fresh(op.output, axis);
    for (size_t i = 0; i < numbers->size(); ++i)
      Join((*numbers)[i], wider.numbers()[op.offsets[axis] + i]);
    return wider;
  }

  std::optional<ChannelMap> ThroughConcat(const Op& op) {
    const auto axis = static_cast<int>(op.axes[0]);
    const Shape& out = program_.shape(op.output);
    std::vector<ChannelMap> parts;
    bool is_across = true;
    for (const TensorId input : op.inputs) {
      is_across &= parts.emplace_back(of(input)).shape()[axis] == 1;
    }
    const auto first = std::ranges::find_if(
        parts, [](const ChannelMap& part) { return part.numbers().size() > 1; });
    if (!is_across || first == parts.end()) return ChannelMap::Joined(parts, axis, out);
    // Its parts have the same channels, so a later layer needs them divided alike.
    for (const TensorId input : op.inputs) {
      if (program_.constant(input) == nullptr &&
          !Meet(*first, of(input), [this](int a, int b) { Join(a, b); }))
        return std::nullopt;
    }
    return first->Over(out);
  }

  std::optional<ChannelMap> ThroughBinary(const Op& op) {
    const Shape& out = program_.shape(op.output);
    const TensorId a = op.inputs[0], b = op.inputs[1];
    if (const auto pair = WithConstant(program_, op))
      return op.kind == kDivide && pair->first == b ? std::nullopt
                                                    : std::optional(of(pair->first).Over(out));
    if (op.kind != kMul && op.kind != kDivide) {
      if (op.kind == kPrelu || !Meet(of(a), of(b), [this](int x, int y) { Join(x, y); }))
        return std::nullopt;
      return of(a).Over(out);
    }
    if (a == b) return std::nullopt;
    // One side keeps its factors, and the other, which is usually a gate, has none.
    const auto is_free = [this](TensorId id) {
      return std::ranges::any_of(of(id).numbers(), [this](int n) { return Root(n) != 0; });
    };
    const bool keeps_first =
        op.kind == kDivide || (is_free(a) && (!is_free(b) || program_.shape(a) == out));
    Pin(keeps_first ? b : a);
    return of(keeps_first ? a : b).Over(out);
  }

  std::optional<ChannelMap> ThroughProduct(const Op& op) {
    const ChannelMap &left = of(op.inputs[0]), &right = of(op.inputs[1]);
    const Shape& out = program_.shape(op.output);
    // As an attention's values do, the right side may have factors for its columns.
    if (right.shape()[1] == 1) {
      Pin(op.inputs[0]);
      return right.Over(out);
    }
    if (left.shape()[1] > 1 || right.shape()[2] > 1) return std::nullopt;
    const Shape& shape = program_.shape(op.inputs[1]);
    const std::optional<ChannelMap> turned =
        right.Moved({.kind = kTranspose, .axes = {0, 2, 1}}, {shape[0], shape[2], shape[1]});
    if (!turned ||
        !Meet(left, *turned, [this](int a, int b) { result_.reciprocals.emplace_back(a, b); }))
      return std::nullopt;
    return ChannelMap(out, 0);
  }

  // Pins all factors that have more than one partner, or a pinned one.
  void KeepSimplePairs() {
    std::vector<std::pair<int, int>>& pairs = result_.reciprocals;
    for (size_t before = 0; before != pairs.size();) {
      before = pairs.size();
      absl::flat_hash_map<int, int> uses;
      for (auto& [a, b] : pairs) {
        ++uses[a = Root(a)];
        ++uses[b = Root(b)];
      }
      std::erase_if(pairs, [&](const std::pair<int, int>& pair) {
        if (pair.first != 0 && pair.second != 0 && uses[pair.first] == 1 && uses[pair.second] == 1)
          return false;
        Join(pair.first, 0);
        Join(pair.second, 0);
        return true;
      });
    }
  }

  const FloatModel& model_;
  const ir::Program& program_;
  std::vector<bool> is_shared_;
  std::vector<std::pair<const Chain*, Gate>> gates_;
  // For each operator, the gate that it is the last of.
  std::vector<int> gate_at_;
  std::vector<bool> is_in_gate_;
  std::vector<int> parents_ = {0};
  Factors result_;
};

}  // namespace

Factors Factors::Find(const FloatModel& model, std::span<const Chain> chains) {
  return FactorFinder(model, chains).Run();
}

std::vector<int> FirstUsersOfWeights(const ir::Program& program) {
  absl::flat_hash_map<decltype(std::declval<ir::Constant>().ViewKey()), int> users;
  std::vector<int> first(program.ops.size());
  for (int position = 0; position < std::ssize(first); ++position) {
    const Op& op = program.ops[position];
    first[position] = IsLayer(op)
                          ? users.try_emplace(op.filter->weights.ViewKey(), position).first->second
                          : position;
  }
  return first;
}

}  // namespace nforge::core::quantizer
