#include "core/ops/verified_graph.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/ops/cpu_macs.h"
#include "core/ops/inference.h"
#include "core/ops/registry.h"

namespace nforge::core {
namespace {

void CheckSingleTensors(Inference& call, const Argument& argument) {
  const Value& value = argument.value;
  for (const Value& item : value.kind == Value::kList ? value.items : std::span(&value, 1)) {
    if (item.kind == Value::kNode && call.graph()[item.node()].results.size() != 1) {
      call.Fail("the argument '", argument.name, "' is a tuple; pick from it with getitem");
    }
  }
}

void CheckArguments(Inference& call, const Operator& op) {
  uint64_t given = 0;
  for (const Argument& argument : call.node().arguments) {
    const auto parameter = std::ranges::find(op.parameters, argument.name, &Parameter::name);
    if (parameter == op.parameters.end()) {
      return call.Fail("unknown argument ", Quoted(argument.name), "; the operator takes (",
                       op.signature, ")");
    }
    const uint64_t bit = uint64_t{1} << (parameter - op.parameters.begin());
    if ((given & bit) != 0) return call.Fail("the argument '", argument.name, "' is given twice");
    given |= bit;
    if (!parameter->Accepts(argument.value)) {
      return call.Fail("the argument '", argument.name, "' must be of type ", parameter->type,
                       parameter->is_list ? "[]" : "");
    }
    if (!parameter->takes_tuple()) CheckSingleTensors(call, argument);
  }
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    if ((given >> i & 1) == 0 && !op.parameters[i].default_value) {
      return call.Fail("the argument '", op.parameters[i].name, "' is missing");
    }
  }
}

// Float operands give a float result, and of their own type if they agree.
void CheckPromotedType(Inference& call, DataType declared) {
  bool any_float = false, any_declared = false;
  DataType example = DataType::kUnspecified;
  for (const NodeId operand : call.graph().operands[call.id()]) {
    const DataType type = call.graph()[operand].type().type;
    if (IsFloat(type)) {
      any_float = true;
      example = type;
    }
    any_declared |= type == declared;
  }
  if (any_float && !(any_declared && IsFloat(declared))) {
    call.Fail("its type is ", Name(declared), ", but the operator gives ", Name(example));
  }
}

void CheckResults(Inference& call) {
  const std::span<const TensorType> declared = call.node().results;
  if (declared.size() != call.results().size()) {
    return call.Fail("it has ", Counted(declared.size(), "result"), ", but the operator gives ",
                     call.results().size());
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    const Inference::Expected& expected = call.results()[i];
    if (declared[i].shape != expected.shape) {
      call.Fail("its shape is ", ToString(declared[i].shape), ", but the operator gives ",
                Printable(ToString(expected.shape)));
    } else if (expected.type == DataType::kUnspecified) {
      CheckPromotedType(call, declared[i].type);
    } else if (declared[i].type != expected.type) {
      call.Fail("its type is ", Name(declared[i].type), ", but the operator gives ",
                Name(expected.type));
    }
  }
}

}  // namespace

std::string FindArgumentFault(const Graph& graph, NodeId id, const Operator& op) {
  Inference call(graph, id, op);
  CheckArguments(call, op);
  return call.error();
}

absl::StatusOr<VerifiedGraph> VerifiedGraph::Verify(Graph graph) {
  VerifiedGraph result(std::move(graph));
  result.operators_.resize(result.size());
  for (NodeId id = 0; id < result.size(); ++id) {
    const Node& node = result[id];
    const Operator* op = node.kind == Node::kCall ? FindOperator(node.op) : nullptr;
    result.operators_[id] = op;
    if (op == nullptr) continue;
    Inference call(result, id, *op);
    CheckArguments(call, *op);
    if (!call.failed()) op->infer(call);
    if (!call.failed()) CheckResults(call);
    if (call.failed()) {
      return absl::InvalidArgumentError(absl::StrCat("node ", Quoted(node.name), " (", node.op,
                                                     "): ", Printable(call.error(), 1000)));
    }
  }
  return result;
}

bool VerifiedGraph::IsComputing(NodeId id) const {
  const Node& node = nodes[id];
  if (node.kind != Node::kCall || node.is_static || node.results.empty()) return false;
  return op(id) != nullptr ? op(id)->role < Role::kQuantize
                           : !node.op.starts_with("quantized_decomposed.");
}

void VerifiedGraph::RemoveRoundings(std::span<const NodeId> dequantizes) {
  std::vector<bool> is_removed(size());
  for (const NodeId id : dequantizes) is_removed[id] = true;
  std::vector<NodeId> value_of(size());
  for (NodeId id = 0; id < size(); ++id) {
    value_of[id] = is_removed[id] ? value_of[operands[operands[id][0]][0]] : id;
    if (is_removed[id] && nodes[value_of[id]].kind == Node::kCall)
      nodes[LeaderOf(value_of[id])].is_edited = true;
  }
  for (const NodeId id : dequantizes) {
    const NodeId quantize = operands[id][0];
    is_removed[quantize] =
        !is_output[quantize] &&
        std::ranges::all_of(users[quantize], [&](NodeId user) { return is_removed[user]; });
  }
  const auto redirect = [&](Value& value) {
    if (value.kind == Value::kNode) value.integer = value_of[value.node()];
  };
  Adjacency::Edges uses;
  for (NodeId id = 0; id < size(); ++id) {
    Node& node = nodes[id];
    if (is_removed[id]) {
      node = {.kind = Node::kCall,
              .name = node.name,
              .op = "aten._assert_tensor_metadata.default",
              .source_op = node.source_op};
      operators_[id] = FindOperator(node.op);
      continue;
    }
    for (const NodeId operand : operands[id]) uses.emplace_back(id, value_of[operand]);
    if (std::ranges::all_of(operands[id],
                            [&](NodeId operand) { return value_of[operand] == operand; }))
      continue;
    nodes[LeaderOf(id)].is_edited = true;
    const std::span<Argument> arguments = argument_storage.Allocate(node.arguments.size());
    std::ranges::copy(node.arguments, arguments.begin());
    for (Argument& argument : arguments) {
      const std::span<Value> items = item_storage.Allocate(argument.value.items.size());
      std::ranges::copy(argument.value.items, items.begin());
      std::ranges::for_each(items, redirect);
      argument.value.items = items;
      redirect(argument.value);
    }
    node.arguments = arguments;
  }
  for (NodeId& id : outputs) id = value_of[id];
  for (StateUpdate& update : state_updates) update.value = value_of[update.value];
  for (NodeId id = 0; id < size(); ++id) {
    if (is_output[id]) is_output[value_of[id]] = true;
    if (is_removed[id]) is_output[id] = false;
  }
  operands = Adjacency(size(), uses);
  for (auto& [user, operand] : uses) std::swap(user, operand);
  users = Adjacency(size(), uses);
}

int64_t VerifiedGraph::Macs(NodeId id) const {
  if (op(id) == nullptr) return MacsOfCpuOperator(*this, id);
  return op(id)->macs != nullptr ? op(id)->macs(call(id)) : 0;
}

bool IsQuantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return !node.is_static && node.op.starts_with("quantized_decomposed.");
  });
}

}  // namespace nforge::core
