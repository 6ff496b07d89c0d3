#include "core/frontend/proto/import_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/graph/limits.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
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
  Importer(const v1::Graph& message, const Blobs& blobs) : message_(message), blobs_(blobs) {}

  absl::StatusOr<Graph> Run() && {
    if (message_.nodes().empty()) return Invalid("the graph has no nodes; is this a graph file?");
    NFORGE_RETURN_IF_ERROR(CheckGraphSize(message_).status());
    NFORGE_RETURN_IF_ERROR(IndexNames());
    for (const v1::StateUpdate& update : message_.state_updates()) updated_.insert(update.state());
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
    size_t types = 0;
    for (NodeId id = 0; id < message_.nodes_size(); ++id) {
      const std::string& name = message_.nodes(id).name();
      types += message_.nodes(id).results_size();
      if (name.empty()) return Invalid("node number ", id, " has no name");
      if (name.size() > kMaxNameBytes) {
        return Invalid("node ", Quoted(name), ": its name is over ", kMaxNameBytes, " bytes long");
      }
      if (!ids_.emplace(name, id).second) return Invalid("two nodes are named ", Quoted(name));
    }
    graph_.nodes.reserve(message_.nodes_size());
    graph_.type_storage.reserve(types);  // Spans point into it, so it must never move.
    return absl::OkStatus();
  }

  absl::Status ImportNode(const v1::Node& message) {
    Node& node = graph_.nodes.emplace_back();
    node.name = message.name();
    node.module = message.origin().module();
    node.keep_float = message.keep_float();
    graph_.type_storage.resize(graph_.type_storage.size() + message.results_size());
    const std::span<TensorType> results =
        std::span(graph_.type_storage).last(message.results_size());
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
    node.is_static = !updated_.contains(node.name);
    node.kind = node.is_static ? Node::kConstant : Node::kState;
    if (const std::string& other = message.constant().overlaps();
        !node.is_static && !other.empty()) {
      return Invalid("the model writes to this buffer, which shares memory with ", Quoted(other),
                     ". Register one buffer and slice it in forward(), or clone() one of the two");
    }
    node.data = message.constant().data();
    if (message.constant().has_blob()) {
      const auto blob = blobs_.find(message.constant().blob().sha256());
      if (blob == blobs_.end()) return Invalid("its data is a blob, which only a daemon can hold");
      node.data = blob->second.view();
      if (node.data.size() != message.constant().blob().size())
        return Invalid("its blob has another size than is given for it");
    }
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
    const std::span<Argument> arguments = graph_.argument_storage.Allocate(call.arguments_size());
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
        const std::span<Value> items = graph_.item_storage.Allocate(message.list().items_size());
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
    const NodeId user = graph_.size() - 1, operand = Find(name);
    if (operand == kNoNode) return Invalid("unknown operand ", Quoted(name));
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

  NodeId Find(std::string_view name) const {
    // Most operands were just defined, and the table of a large graph is not in the cache.
    for (NodeId id = graph_.size() - 1; id >= std::max(graph_.size() - 5, 0); --id) {
      if (graph_[id].name == name) return id;
    }
    const auto found = ids_.find(name);
    return found == ids_.end() ? kNoNode : found->second;
  }

  absl::StatusOr<NodeId> ImportOutput(std::string_view name) {
    const NodeId id = Find(name);
    if (id == kNoNode) return Invalid("the output ", Quoted(name), " is not a node");
    if (graph_[id].results.size() != 1)
      return Invalid("the output ", Quoted(name), " is not a single tensor");
    graph_.is_output[id] = true;
    return id;
  }

  absl::Status ImportOutputs() {
    if (message_.outputs().empty())
      return Invalid("the graph has no outputs; is the file truncated?");
    const auto& labels = message_.output_labels();
    if (!labels.empty() && labels.size() != message_.outputs_size())
      return Invalid("the graph has ", Counted(message_.outputs_size(), "output"), " and ",
                     Counted(labels.size(), "output label"));
    graph_.output_labels.assign(labels.begin(), labels.end());
    graph_.own_quantizer = message_.own_quantizer();
    graph_.is_output.resize(graph_.size());
    for (const std::string& name : message_.outputs()) {
      NFORGE_ASSIGN_OR_RETURN(graph_.outputs.emplace_back(), ImportOutput(name));
    }
    for (const v1::StateUpdate& update : message_.state_updates()) {
      NFORGE_ASSIGN_OR_RETURN(const NodeId value, ImportOutput(update.value()));
      const NodeId state = Find(update.state());
      if (state == kNoNode || !graph_[state].is_given() ||
          std::exchange(graph_.nodes[state].is_updated, true)) {
        return Invalid("the state ", Quoted(update.state()),
                       " is not a constant or an input, or is updated twice");
      }
      if (graph_[state].type().shape != graph_[value].type().shape ||
          graph_[state].type().type != graph_[value].type().type) {
        return Invalid("the state ", Quoted(update.state()), " and its new value ",
                       Quoted(update.value()), " differ in type or shape");
      }
      graph_.state_updates.push_back({state, value});
    }
    return absl::OkStatus();
  }

  const v1::Graph& message_;
  const Blobs& blobs_;
  Graph graph_;
  absl::flat_hash_map<std::string_view, NodeId> ids_;
  absl::flat_hash_set<std::string_view> updated_;
  Adjacency::Edges uses_;
};

}  // namespace

absl::StatusOr<uint64_t> CheckGraphSize(const neutron::v1::Graph& graph) {
  if (graph.nodes_size() > kMaxNodes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the graph has ", graph.nodes_size(), " nodes; the limit is ", kMaxNodes));
  }
  uint64_t total = 0;
  for (const neutron::v1::Node& node : graph.nodes()) {
    const neutron::v1::Constant& constant = node.constant();
    if (constant.has_blob() &&
        (constant.blob().sha256().size() != kSha256Bytes || !constant.data().empty())) {
      return absl::InvalidArgumentError(
          absl::StrCat("node ", Quoted(node.name()),
                       ": a blob must have a digest of 32 bytes, and no data beside it"));
    }
    const uint64_t size = constant.has_blob() ? constant.blob().size() : constant.data().size();
    if (size > kMaxWeightBytes - total) {
      return absl::InvalidArgumentError(absl::StrCat("node ", Quoted(node.name()),
                                                     ": the constants are over the limit of ",
                                                     FormatBytes(kMaxWeightBytes)));
    }
    total += size;
  }
  return total;
}

absl::StatusOr<Graph> ImportGraph(const v1::Graph& message, const Blobs& blobs) {
  return Importer(message, blobs).Run();
}

}  // namespace nforge::core
