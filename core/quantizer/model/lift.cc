#include "core/quantizer/model/lift.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/graph/aten_names.h"
#include "core/ops/lowering.h"
#include "core/ops/quantization.h"
#include "core/passes/quantize/recognize.h"

namespace nforge::core::quantizer {
namespace {

class Lifter final : public Lifting {
 public:
  Lifter(FloatModel& model, Attention attention)
      : attention_(attention),
        model_(model),
        graph_(model.graph),
        program_(model.program),
        b_(program_),
        results_(graph_.size()) {}

  std::vector<TensorId> Run() {
    for (const Node::Kind kind : {Node::kInput, Node::kState}) {
      for (NodeId id = 0; id < graph_.size(); ++id) {
        if (graph_[id].kind != kind) continue;
        Require(kind == Node::kState || !graph_[id].is_updated, "the model writes to its input ",
                Quoted(graph_[id].name), ". Return the new value instead");
        results_[id] = {AddTensor(graph_[id].type())};
        program_.inputs.push_back({id, results_[id][0]});
      }
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].kind != Node::kCall || model_.constants.Has(id) ||
          graph_[id].results.empty() || graph_.Is(id, Role::kAssertion))
        continue;
      try {
        b_.set_source(id);
        results_[id] = Lift(id);
      } catch (const Refusal& refusal) {
        Refuse("node ", Quoted(graph_[id].name), " cannot be quantized: ", refusal.what());
      }
    }
    for (const NodeId id : graph_.outputs) program_.outputs.push_back({id, TensorOf(id)});
    for (const auto& [state, value] : graph_.state_updates) {
      model_.states.push_back(
          {static_cast<int>(std::ranges::find(program_.inputs, state, &ir::Port::node) -
                            program_.inputs.begin()),
           static_cast<int>(program_.outputs.size())});
      program_.outputs.push_back({value, TensorOf(value)});
    }
    if (std::optional<ir::Program> simpler = RecognizeComposites(program_))
      program_ = *std::move(simpler);
    Rewrite(model_, [this](ir::Builder& b, const Op& op, int) {
      return op.kind != kMaskedSoftmax || attention_ == Attention::kWhole
                 ? -1
                 : b.Softmax(b.Binary(kAdd, op.inputs[0], op.inputs[1]),
                             Rank(b.shape(op.output)) - 1);
    });
    return NoteTwins();
  }

  ir::Builder& builder() override { return b_; }

  TensorId Real(const Value& value) override {
    Require(value.kind == Value::kNode || value.is_number(), "it lacks an operand");
    return value.is_number() ? b_.Scalar(value.real) : RealOf(value.node());
  }

  TensorId AddedMask(NodeId flags, bool hides) override {
    const auto [entry, is_new] = masks_.try_emplace({flags, hides});
    if (!is_new) return entry->second;
    const TensorId ones = RealOf(flags);
    return entry->second =
               b_.Scale(hides ? ones : b_.Binary(kSub, b_.Scalar(1), ones), kMaskedScore);
  }

 private:
  std::vector<TensorId> NoteTwins() {
    std::vector<TensorId> tensors(graph_.size(), -1);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const bool is_tuple = std::ranges::any_of(
          graph_.users[id], [this](NodeId user) { return graph_.Is(user, Role::kGetItem); });
      if (is_tuple || graph_.LeaderOf(id) != id || results_[id].empty() || results_[id][0] < 0 ||
          !model_.IsActivation(results_[id][0]))
        continue;
      NodeId& twin = model_.notes(tensors[id] = results_[id][0]).twin.node;
      if (twin == kNoNode) twin = id;
    }
    return tensors;
  }

  TensorId AddTensor(const TensorType& type) {
    const TensorId id = program_.AddTensor(PadToRank(type.shape, 1));
    if (!IsFloat(type.type)) model_.notes(id).type = type.type;
    return id;
  }

  TensorId TensorOf(NodeId id) {
    if (results_[id].empty() && model_.constants.Has(id))
      results_[id] = {program_.AddConstant(model_.constants.Get(id))};
    Require(!results_[id].empty() && results_[id][0] >= 0, "nothing computes ",
            Quoted(graph_[id].name), ", or it is empty");
    return results_[id][0];
  }

  // What only moves an 8-bit input is done on its real values, so that the NPU can do it.
  TensorId RealOf(NodeId id, int depth = 0) {
    const TensorId own = TensorOf(id);
    if (IsFloat(graph_[id].type().type) || model_.constants.Has(id)) return own;
    if (const auto found = reals_.find(id); found != reals_.end()) return found->second;
    const Operator* op = graph_.op(id);
    if (Is8Bit(graph_[id].type().type) && op != nullptr &&
        op->quantizer_kind == QuantizerKind::kMoves && depth < 8 &&
        graph_.operands[id].size() == 1 &&
        graph_[graph_.operands[id][0]].type().type == graph_[id].type().type) {
      const TensorId moved = RealOf(graph_.operands[id][0], depth + 1);
      if (const std::vector<TensorId> results = Lower(id, [moved](NodeId) { return moved; });
          !results.empty())
        return reals_[id] = results[0];
    }
    return reals_[id] = b_.Add({.kind = kOpaque, .inputs = {own}}, program_.shape(own));
  }

  std::vector<TensorId> Lift(NodeId id) {
    const Node& node = graph_[id];
    if (graph_.Is(id, Role::kGetItem))
      return {results_[graph_.operands[id][0]].at(graph_.call(id).Int("index"))};
    if (graph_.Is(id, Role::kDequantize) && IsPerTensor8Bit(graph_.call(id))) {
      const Call call = graph_.call(id);
      return {b_.Scale(
          b_.Binary(kAdd, RealOf(graph_.operands[id][0]), b_.Scalar(-call.Real("zero_point"))),
          call.Real("scale"))};
    }
    std::vector<TensorId> results;
    if (attention_ == Attention::kSpelled) results = LiftAttention(model_, id, *this);
    if (results.empty() && HasLowering(id))
      results = Lower(id, [this](NodeId operand) { return RealOf(operand); });
    if (results.empty()) return Keep(id);
    Require(results.size() == node.results.size(), "it has other results than its operator");
    for (size_t i = 0; i < results.size(); ++i)
      Require(results[i] < 0 || program_.shape(results[i]) == PadToRank(node.results[i].shape, 1),
              "its result has another shape than its operator gives");
    return results;
  }

  bool HasLowering(NodeId id) const {
    const Operator* op = graph_.op(id);
    const auto is_plain = [this](NodeId node) {
      const Shape& shape = graph_[node].type().shape;
      return NumElements(shape) > 0 && NumElements(shape) <= INT32_MAX &&
             Rank(shape) <= LiteRtKernels().max_rank;
    };
    return op != nullptr && op->lower != nullptr && !graph_.Is(id, Role::kQuantize) &&
           !graph_.Is(id, Role::kDequantize) && IsFloat(graph_[id].type().type) && is_plain(id) &&
           std::ranges::all_of(graph_.operands[id], is_plain);
  }

  // Nothing if the operator's rules forbid it.
  std::vector<TensorId> Lower(NodeId id, absl::FunctionRef<TensorId(NodeId)> tensor_of) {
    std::vector<Violation> violations;
    const Lowering::Context context = {.target = LiteRtKernels(),
                                       .level = RewriteLevel::kAll,
                                       .builder = b_,
                                       .violations = violations,
                                       .tensor_of = tensor_of,
                                       .in_float = true};
    Lowering call(graph_.call(id), context);
    graph_.op(id)->lower(call);
    if (call.failed()) return {};
    return {call.results().begin(), call.results().end()};
  }

  std::vector<TensorId> Keep(NodeId id) {
    Op op = {.kind = kOpaque, .source = id};
    for (const NodeId operand : graph_.operands[id]) op.inputs.push_back(TensorOf(operand));
    std::vector<TensorId> results;
    for (const TensorType& result : graph_[id].results) {
      op.axes = {std::ssize(results)};
      results.push_back(op.output = AddTensor(result));
      program_.ops.push_back(op);
    }
    return results;
  }

  const Attention attention_;
  FloatModel& model_;
  const VerifiedGraph& graph_;
  ir::Program& program_;
  ir::Builder b_;
  std::vector<std::vector<TensorId>> results_;
  std::map<NodeId, TensorId> reals_;
  std::map<std::pair<NodeId, bool>, TensorId> masks_;
};

}  // namespace

std::vector<TensorId> LiftGraph(FloatModel& model, Attention attention) {
  return Lifter(model, attention).Run();
}

}  // namespace nforge::core::quantizer
