#include "core/import/import_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/import/limits.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

size_t CountItems(const v1::Value& value, int depth) {
  if (!value.has_list() || depth > kMaxListDepth) return 0;
  size_t count = value.list().items_size();
  for (const v1::Value& item : value.list().items()) count += CountItems(item, depth + 1);
  return count;
}

absl::StatusOr<DataType> ImportDataType(int number) {
  if (number == v1::DATA_TYPE_UNSPECIFIED || !v1::DataType_IsValid(number)) {
    return Invalid("its data type is missing or unknown (", number, ")");
  }
  return static_cast<DataType>(number);
}

absl::Status ImportType(const v1::TensorType& message, TensorType& type) {
  NFORGE_ASSIGN_OR_RETURN(type.type, ImportDataType(message.data_type()));
  if (message.shape_size() > kMaxGraphRank) {
    return Invalid("its rank is ", message.shape_size(), "; the limit is ", kMaxGraphRank);
  }
  type.shape.assign(message.shape().begin(), message.shape().end());
  Shape nonempty = type.shape;
  for (int64_t& size : nonempty) {
    if (size < 0) {
      return Invalid("its shape ", ToString(type.shape),
                     " has a negative size; shapes must be static");
    }
    size = std::max<int64_t>(size, 1);
  }
  if (NumElements(nonempty) > kMaxTensorElements) {
    return Invalid("its shape ", ToString(type.shape), " overflows the limit of 2^40 elements");
  }
  if (message.dim_order().empty()) return absl::OkStatus();
  Permutation order(message.dim_order().begin(), message.dim_order().end());
  if (order.size() != type.shape.size() || !IsPermutation(order)) {
    return Invalid("its dim order is not a permutation of its ", Rank(type.shape), " axes");
  }
  const bool channels_last = order == ChannelsLast() && type.shape[1] > 1;
  if (channels_last || !IsContiguous(type.shape, order)) type.dim_order = std::move(order);
  return absl::OkStatus();
}

class Importer {
 public:
  explicit Importer(const v1::Graph& message) : message_(message) {}

  absl::StatusOr<Graph> Run() && {
    if (message_.nodes().empty()) return Invalid("the graph has no nodes; is this a graph file?");
    if (message_.nodes_size() > kMaxNodes) {
      return Invalid("the graph has ", message_.nodes_size(), " nodes; the limit is ", kMaxNodes);
    }
    NFORGE_RETURN_IF_ERROR(IndexNames());
    ReserveStorage();
    for (const v1::Node& node : message_.nodes()) {
      if (const absl::Status status = ImportNode(node); !status.ok()) {
        return Invalid("node ", Quoted(node.name()), ": ", status.message());
      }
    }
    NFORGE_RETURN_IF_ERROR(ImportOutputs());
    graph_.operands = Adjacency(graph_.size(), uses_);
    for (auto& [user, operand] : uses_) std::swap(user, operand);
    graph_.users = Adjacency(graph_.size(), uses_);
    return std::move(graph_);
  }

 private:
  absl::Status IndexNames() {
    ids_.reserve(message_.nodes_size());
    for (NodeId id = 0; id < message_.nodes_size(); ++id) {
      const std::string& name = message_.nodes(id).name();
      if (name.empty()) return Invalid("node number ", id, " has no name");
      if (name.size() > kMaxNameBytes) {
        return Invalid("node ", Quoted(name), ": its name is over ", kMaxNameBytes, " bytes long");
      }
      if (!ids_.emplace(name, id).second) return Invalid("two nodes are named ", Quoted(name));
    }
    return absl::OkStatus();
  }

  // Spans point into the storage, so it must never grow.
  void ReserveStorage() {
    size_t types = 0, arguments = 0, items = 0;
    for (const v1::Node& node : message_.nodes()) {
      types += node.results_size();
      arguments += node.call().arguments_size();
      for (const v1::Argument& argument : node.call().arguments()) {
        items += CountItems(argument.value(), 0);
      }
    }
    graph_.nodes.reserve(message_.nodes_size());
    graph_.type_storage.reserve(types);
    graph_.argument_storage.reserve(arguments);
    graph_.item_storage.reserve(items);
  }

  template <typename T>
  static std::span<T> Allocate(std::vector<T>& storage, size_t count) {
    storage.resize(storage.size() + count);
    return std::span(storage).last(count);
  }

  absl::Status ImportNode(const v1::Node& message) {
    Node& node = graph_.nodes.emplace_back();
    node.name = message.name();
    const std::span<TensorType> results = Allocate(graph_.type_storage, message.results_size());
    for (int i = 0; i < message.results_size(); ++i) {
      NFORGE_RETURN_IF_ERROR(ImportType(message.results(i), results[i]));
    }
    node.results = results;
    if (message.has_call()) return ImportCall(message.call(), node);
    if (message.kind_case() == v1::Node::KIND_NOT_SET) {
      return Invalid("it is neither an input, a constant nor a call");
    }
    if (results.size() != 1) return Invalid("it must have one result, and has ", results.size());
    if (message.has_input()) return absl::OkStatus();
    node.kind = Node::kConstant;
    node.is_static = true;
    node.data = message.constant().data();
    if (node.data.size() != node.type().bytes()) {
      return Invalid("the constant has ", node.data.size(), " bytes, but ", Name(node.type().type),
                     ToString(node.type().shape), " needs ", node.type().bytes());
    }
    return absl::OkStatus();
  }

  absl::Status ImportCall(const v1::Call& call, Node& node) {
    if (call.op().empty()) return Invalid("the call names no operator");
    if (call.arguments_size() > kMaxArguments) {
      return Invalid("it has ", call.arguments_size(), " arguments; the limit is ", kMaxArguments);
    }
    node.kind = Node::kCall;
    node.op = call.op();
    node.is_static = true;
    const std::span<Argument> arguments = Allocate(graph_.argument_storage, call.arguments_size());
    node.arguments = arguments;
    for (int i = 0; i < call.arguments_size(); ++i) {
      arguments[i].name = call.arguments(i).name();
      NFORGE_RETURN_IF_ERROR(ImportValue(call.arguments(i).value(), 0, arguments[i].value));
    }
    return absl::OkStatus();
  }

  absl::Status ImportValue(const v1::Value& message, int depth, Value& value) {
    switch (message.kind_case()) {
      case v1::Value::kNode:
        return ImportOperand(message.node(), value);
      case v1::Value::kInteger:
        value = {Value::kInteger, message.integer(), static_cast<double>(message.integer())};
        break;
      case v1::Value::kReal:
        value = {.kind = Value::kReal, .real = message.real()};
        break;
      case v1::Value::kBoolean:
        value = {Value::kBoolean, message.boolean() ? 1 : 0, message.boolean() ? 1.0 : 0.0};
        break;
      case v1::Value::kText:
        value = {.kind = Value::kText, .text = message.text()};
        break;
      case v1::Value::kDataType:
        NFORGE_RETURN_IF_ERROR(ImportDataType(message.data_type()).status());
        value = {Value::kDataType, message.data_type()};
        break;
      case v1::Value::kList: {
        if (depth >= kMaxListDepth) return Invalid("lists nest more than ", kMaxListDepth, " deep");
        const std::span<Value> items = Allocate(graph_.item_storage, message.list().items_size());
        value = {.kind = Value::kList, .items = items};
        for (int i = 0; i < message.list().items_size(); ++i) {
          NFORGE_RETURN_IF_ERROR(ImportValue(message.list().items(i), depth + 1, items[i]));
        }
        break;
      }
      case v1::Value::KIND_NOT_SET:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status ImportOperand(std::string_view name, Value& value) {
    const auto found = ids_.find(name);
    if (found == ids_.end()) return Invalid("unknown operand ", Quoted(name));
    const NodeId user = graph_.size() - 1, operand = found->second;
    if (operand >= user) {
      return Invalid("it reads ", Quoted(name),
                     ", which does not come before it: the graph has a cycle or is out of order");
    }
    if (graph_[operand].results.empty())
      return Invalid("its operand ", Quoted(name), " has no result");
    graph_.nodes[user].is_static &= graph_[operand].is_static;
    uses_.emplace_back(user, operand);
    value = {Value::kNode, operand};
    return absl::OkStatus();
  }

  absl::Status ImportOutputs() {
    if (message_.outputs().empty())
      return Invalid("the graph has no outputs; is the file truncated?");
    graph_.is_output.resize(graph_.size());
    for (const std::string& name : message_.outputs()) {
      const auto found = ids_.find(name);
      if (found == ids_.end()) return Invalid("the output ", Quoted(name), " is not a node");
      if (graph_[found->second].results.size() != 1) {
        return Invalid("the output ", Quoted(name), " is not a single tensor");
      }
      graph_.outputs.push_back(found->second);
      graph_.is_output[found->second] = true;
    }
    return absl::OkStatus();
  }

  const v1::Graph& message_;
  Graph graph_;
  absl::flat_hash_map<std::string_view, NodeId> ids_;
  Adjacency::Edges uses_;
};

}  // namespace

absl::StatusOr<Graph> ImportGraph(const v1::Graph& message) { return Importer(message).Run(); }

}  // namespace nforge
