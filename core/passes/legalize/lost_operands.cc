#include "core/passes/legalize/lost_operands.h"

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/ops/quantization.h"

namespace nforge::core {
namespace {

// How far a value is followed through what only moves it.
constexpr int kMaxMoves = 32;

bool IsConcatenation(const VerifiedGraph& graph, NodeId id) {
  return graph.op(id) != nullptr && graph.op(id)->quantizer_kind == QuantizerKind::kJoins &&
         graph.call(id).Has("tensors");
}

bool OnlyMoves(const VerifiedGraph& graph, NodeId id) {
  return graph.op(id) != nullptr &&
         (graph.op(id)->quantizer_kind == QuantizerKind::kMoves || graph.Is(id, Role::kGetItem));
}

bool Is8BitCall(const VerifiedGraph& graph, NodeId id, Role role) {
  return graph.Is(id, role) && IsPerTensor8Bit(graph.call(id));
}

// A dequantize that undoes the quantize before it, so that the two only round.
bool EndsRounding(const VerifiedGraph& graph, NodeId id) {
  return Is8BitCall(graph, id, Role::kDequantize) &&
         Is8BitCall(graph, graph.operands[id][0], Role::kQuantize) &&
         NpuQuant(graph.call(id)) == NpuQuant(graph.call(graph.operands[id][0]));
}

// The way from a concatenation towards the model's output.
struct Tail {
  // Of its first rounding. 0 if it has none.
  double step = 0;
  std::vector<NodeId> roundings;
  bool ends_in_float = false;
};

Tail FollowResult(const VerifiedGraph& graph, NodeId id) {
  Tail tail;
  for (int moves = 0; moves < kMaxMoves; ++moves) {
    std::vector<NodeId> users;
    std::ranges::copy_if(graph.users[id], std::back_inserter(users),
                         [&](NodeId user) { return !graph.Is(user, Role::kAssertion); });
    tail.ends_in_float = users.empty() && IsFloat(graph[id].type().type) &&
                         std::ranges::count(graph.outputs, id) > 0;
    if (users.size() != 1 || graph.is_output[id]) break;
    id = users[0];
    if (Is8BitCall(graph, id, Role::kQuantize)) {
      if (tail.step == 0) tail.step = graph.call(id).Real("scale");
    } else if (EndsRounding(graph, id)) {
      tail.roundings.push_back(id);
    } else if (!OnlyMoves(graph, id) && !IsConcatenation(graph, id)) {
      break;
    }
  }
  return tail;
}

struct LostOperand {
  NodeId source = kNoNode;
  double span = 0;
  // The coarse ones between the source and the concatenation.
  std::vector<NodeId> roundings;
};

std::optional<LostOperand> FindIfLost(const VerifiedGraph& graph, NodeId id, double step) {
  LostOperand lost;
  for (int moves = 0; moves < kMaxMoves && graph.op(id) != nullptr && !graph[id].is_static;
       ++moves) {
    const QuantizerKind kind = graph.op(id)->quantizer_kind;
    const Call call = graph.call(id);
    lost.source = id;
    lost.span = Is8BitCall(graph, id, Role::kDequantize) ? 255 * call.Real("scale")
                : kind == QuantizerKind::kProbability    ? 1
                : kind == QuantizerKind::kTanh           ? 2
                : call.Has("max_val") ? call.Real("max_val") - call.Real("min_val")
                                      : ir::kInfinity;
    if (lost.span <= 2 * step) {
      std::erase_if(lost.roundings, [&](NodeId rounding) {
        return graph.call(rounding).Real("scale") < lost.span / 64;
      });
      return lost;
    }
    if (EndsRounding(graph, id)) {
      lost.roundings.push_back(id);
      id = graph.operands[id][0];
    } else if (!OnlyMoves(graph, id)) {
      break;
    }
    id = graph.operands[id][0];
  }
  return std::nullopt;
}

neutron::v1::Warning WarningOf(const VerifiedGraph& graph, NodeId concatenation,
                               const LostOperand& lost, double step) {
  NodeId named = lost.source;
  while (graph.Is(named, Role::kDequantize) || graph.Is(named, Role::kQuantize))
    named = graph.operands[named][0];
  neutron::v1::Warning warning;
  warning.set_code("lost_operand");
  warning.set_node(graph[concatenation].name);
  warning.set_message(absl::StrCat("The source model loses the values of ",
                                   Quoted(graph[named].name), " here: their whole range is ",
                                   lost.span, ", and one step of the concatenation is ", step,
                                   ". Return them as an output of their own, or scale the other "
                                   "operands down, and quantize again."));
  return warning;
}

}  // namespace

std::vector<neutron::v1::Warning> RescueLostOperands(VerifiedGraph& graph, bool may_edit) {
  std::vector<neutron::v1::Warning> warnings;
  std::vector<NodeId> roundings;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!IsConcatenation(graph, id) || graph[id].is_static) continue;
    const Tail tail = FollowResult(graph, id);
    if (tail.step == 0) continue;
    for (const NodeId operand : graph.operands[id]) {
      const std::optional<LostOperand> lost = FindIfLost(graph, operand, tail.step);
      if (!lost) continue;
      if (!may_edit || !tail.ends_in_float) {
        warnings.push_back(WarningOf(graph, id, *lost, tail.step));
        break;
      }
      roundings.insert(roundings.end(), tail.roundings.begin(), tail.roundings.end());
      roundings.insert(roundings.end(), lost->roundings.begin(), lost->roundings.end());
    }
  }
  if (!roundings.empty()) graph.RemoveRoundings(roundings);
  return warnings;
}

}  // namespace nforge::core
