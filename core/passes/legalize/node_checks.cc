#include "core/passes/legalize/node_checks.h"

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/graph/aten_names.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

class NodeChecker {
 public:
  NodeChecker(const VerifiedGraph& graph, const FoldedConstants& constants, const Target& target,
              NodeId id, std::vector<Violation>& violations)
      : graph_(graph), constants_(constants), target_(target), id_(id), violations_(violations) {}

  bool Run() {
    const Node& node = graph_[id_];
    if (node.op == kCarriedOp && !node.source_op.empty()) {
      Refuse(rules::kCarried,
             "the compiler does not translate this operator: ", node.arguments.front().value.text);
      return false;
    }
    if (graph_.op(id_) == nullptr) {
      Refuse(rules::kUnsupportedOperator, "the NPU has no equivalent of ",
             Printable(node.shown_op()), node.why_not_spelled.empty() ? "" : " where ",
             Printable(node.why_not_spelled, 300));
    } else if (node.is_static) {
      Refuse(rules::kConstantsOnly, "all its operands are constants");
    } else {
      const bool first_only = graph_.op(id_)->computes_first_result_only;
      for (const TensorType& result : first_only ? node.results.first(1) : node.results)
        CheckShape(result.shape);
      for (const NodeId operand : graph_.operands[id_]) CheckShape(graph_[operand].type().shape);
      if (graph_.IsComputing(id_)) CheckTypes();
    }
    if (node.keep_float && graph_.IsComputing(id_))
      Violate(rules::kKeptInFloat, "the quantizer left it in float on purpose");
    CheckModelEdges();
    return lowerable_;
  }

 private:
  template <typename... Parts>
  void Violate(const Rule& rule, const Parts&... actual) {
    violations_.push_back({id_, &rule, absl::StrCat(actual...)});
  }

  template <typename... Parts>
  void Refuse(const Rule& rule, const Parts&... actual) {
    Violate(rule, actual...);
    lowerable_ = false;
  }

  void CheckShape(const Shape& shape) {
    const int64_t elements = NumElements(shape);
    if (elements == 0) Refuse(rules::kEmptyTensor, "one has shape ", ToString(shape));
    if (Rank(shape) > target_.max_rank) Refuse(rules::kRank, "one has ", Rank(shape));
    if (elements > target_.max_elements) Refuse(rules::kTensorSize, "one has ", elements);
  }

  void CheckTypes() {
    const DataType result = graph_[id_].type().type;
    if (!IsFloat(result)) return Refuse(rules::kNotRealValued, "its result is ", Name(result));
    for (const NodeId operand : graph_.operands[id_]) {
      const DataType type = graph_[operand].type().type;
      if (!IsFloat(type) && !constants_.Has(operand))
        return Refuse(rules::kNotRealValued, Quoted(graph_[operand].name), " is ", Name(type));
    }
  }

  void CheckModelEdges() {
    for (const NodeId operand : graph_.operands[id_]) {
      if (graph_[operand].is_given() && IsFloat(graph_[operand].type().type)) {
        Violate(rules::kFloatInput, "it reads the model's ",
                graph_[operand].kind == Node::kState ? "state " : "input ",
                Quoted(graph_[operand].name), " in float, and the NPU takes only 8-bit tensors");
      }
    }
    const auto leaves_in_float = [this](NodeId id) {
      return graph_.is_output[id] && IsFloat(graph_[id].type().type);
    };
    bool leaves = leaves_in_float(id_);
    for (const NodeId user : graph_.users[id_])
      leaves |= graph_.Is(user, Role::kGetItem) && leaves_in_float(user);
    if (leaves)
      Violate(rules::kFloatOutput,
              "the model returns or stores it in float, and the NPU gives only 8-bit tensors");
  }

  const VerifiedGraph& graph_;
  const FoldedConstants& constants_;
  const Target& target_;
  const NodeId id_;
  std::vector<Violation>& violations_;
  bool lowerable_ = true;
};

}  // namespace

bool CheckNode(const VerifiedGraph& graph, const FoldedConstants& constants, const Target& target,
               NodeId id, std::vector<Violation>& violations) {
  return NodeChecker(graph, constants, target, id, violations).Run();
}

}  // namespace nforge::core
