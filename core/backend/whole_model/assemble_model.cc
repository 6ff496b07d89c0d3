#include "core/backend/whole_model/assemble_model.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/backend/whole_model/arena.h"
#include "core/backend/whole_model/held_values.h"
#include "core/backend/whole_model/state.h"
#include "core/base/text.h"
#include "core/builtins/blockers.h"
#include "core/builtins/float_call.h"
#include "core/ops/quantization.h"
#include "core/passes/partition/schedule.h"

namespace nforge::core::whole {
namespace {

// These hold the numbers of tensors or operators, which change.
bool IsOutdated(const std::pair<std::string, SharedBytes>& entry) {
  return entry.first == kOfflinePlan || entry.first == "model_control_dependencies" ||
         entry.first == "debug_metadata";
}

class ModelAssembler {
 public:
  explicit ModelAssembler(const ModelParts& parts)
      : parts_(parts),
        graph_(parts.graph),
        b_(parts.runtime),
        values_(graph_, parts.constants, parts.cpu, b_),
        piece_of_(graph_.size(), -1),
        piece_tensors_(parts.pieces.size()) {
    for (int index = 0; index < std::ssize(parts.pieces); ++index) {
      for (const NodeId id : parts.pieces[index].nodes) piece_of_[id] = index;
    }
    if (parts.original != nullptr) copies_.assign(source().tensors.size(), -1);
  }

  AssembledModel Run() {
    Document document = parts_.original != nullptr ? parts_.original->document
                                                   : Document{.subgraphs = {{.name = "main"}},
                                                              .description = "Neutron Forge"};
    for (const ModelEdge& edge : parts_.cpu.inputs) AddInput(edge);
    State state(graph_, b_, values_);
    state.Read(document);
    for (const Step& step : Schedule(graph_, parts_.partitioning, parts_.cpu)) {
      current_ = step.node;
      step.node == kNoNode ? AddPiece(step.partition) : AddNode(step.node);
    }
    for (const ModelEdge& edge : parts_.cpu.outputs) AddOutput(edge);
    state.Write();
    std::string name = document.subgraphs[0].name;
    std::vector<std::pair<int, Permutation>> node_tensors;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto [tensor, channels_last] = values_.Peek(id);
      node_tensors.push_back(channels_last ? std::pair(tensor, ChannelsLast())
                                           : b_.Untransposed(tensor));
    }
    std::vector<int> final_index;
    document.subgraphs[0] = std::move(b_).Finish(inputs_, outputs_, &final_index);
    for (std::vector<int>& tensors : piece_tensors_) {
      for (int& id : tensors) id = final_index[id];
    }
    for (auto& [id, order] : node_tensors) id = id < 0 ? id : final_index[id];
    document.subgraphs[0].name = std::move(name);
    if (parts_.original != nullptr) KeepSignatures(document);
    std::erase_if(document.metadata, IsOutdated);
    AssembledModel model = {std::move(document), std::move(piece_tensors_),
                            std::move(node_tensors)};
    for (const Piece& piece : parts_.pieces)
      model.piece_inputs.push_back(static_cast<int>(piece.inputs.size()));
    return model;
  }

  NodeId current() const { return current_; }

 private:
  const Document::Subgraph& source() const { return parts_.original->document.subgraphs[0]; }
  bool IsChannelsLast(NodeId id) const { return parts_.channels_last[id]; }

  // `original` is the source's tensor, if the source is a .tflite.
  Document::Tensor DescribePort(const ModelEdge& edge, std::string_view name,
                                const Document::Tensor* original) const {
    Document::Tensor port;
    const TensorType& type = graph_[edge.passed].type();
    if (edge.conversion != kNoNode) {
      port = EightBit(type.type, NpuQuant(graph_.call(edge.conversion)), type.shape);
    } else if (original != nullptr) {
      port = *original;
    } else {
      port = {.type = litert::TensorTypeOf(IsFloat(type.type) ? DataType::kFloat32 : type.type),
              .shape = type.shape};
    }
    if (IsChannelsLast(edge.passed)) port.shape = Permute(port.shape, ChannelsLast());
    port.name = original != nullptr ? original->name : name;
    // The sizes are now part of the operators.
    port.open_shape.clear();
    port.data = {};
    return port;
  }

  void AddInput(const ModelEdge& edge) {
    current_ = edge.declared;
    Require(!graph_[edge.declared].is_updated,
            "the model writes to this input. Return the new value instead");
    const Document::Tensor* original =
        parts_.original != nullptr ? &source().tensors[source().inputs[inputs_.size()]] : nullptr;
    AddPort(inputs_, b_.AddTensor({}), DescribePort(edge, graph_[edge.declared].name, original));
    values_.Set(edge.passed, {inputs_.back(), IsChannelsLast(edge.passed)});
  }

  // A layer keeps its own name, by which diagnostics find it in the converted model.
  std::string_view NameOfOutput(const ModelEdge& edge, size_t position) const {
    if (parts_.translation != nullptr) return parts_.translation->output_names[position];
    return graph_.output_labels.empty() || graph_.IsComputing(edge.declared)
               ? graph_[edge.declared].name
               : graph_.output_labels[position];
  }

  void AddOutput(const ModelEdge& edge) {
    current_ = edge.declared;
    const size_t position = outputs_.size();
    const Document::Tensor* original =
        parts_.original != nullptr ? &source().tensors[source().outputs[position]] : nullptr;
    Document::Tensor port = DescribePort(edge, NameOfOutput(edge, position), original);
    b_.set_name(port.name);
    int x = original != nullptr
                ? values_.As(edge.passed, port)
                : b_.Cast(values_.Plain(edge.passed, IsChannelsLast(edge.passed)), port.type);
    if (port.scales.empty()) {
      port.scales = b_[x].scales;
      port.zero_points = b_[x].zero_points;
    }
    const bool is_taken = is_port_.contains(x) && (original == nullptr || b_[x].name != port.name);
    if (is_taken || b_[x].data.size() > 0 || !b_[x].HasQuantizationOf(port)) x = b_.Copy(x, port);
    AddPort(outputs_, x, std::move(port));
  }

  void AddPort(std::vector<int>& ports, int x, Document::Tensor description) {
    b_[x] = std::move(description);
    ports.push_back(x);
    is_port_.insert(x);
  }

  void AddPiece(int index) {
    const Piece& piece = parts_.pieces[index];
    absl::StatusOr<Document> document = litert::ReadDocument(piece.model);
    Require(document.ok(), document.status().message());
    Document::Subgraph& model = document->subgraphs[0];
    std::vector<int>& number = piece_tensors_[index];
    number.assign(model.tensors.size(), -1);
    for (size_t i = 0; i < piece.inputs.size(); ++i) {
      const auto& [node, unused, channels_last] = piece.inputs[i];
      const Document::Tensor& port = model.tensors[model.inputs[i]];
      b_.set_name(graph_[node].name);
      const HeldValues::Held held =
          values_.Signed(node, {port.scales[0], static_cast<int32_t>(port.zero_points[0])});
      number[model.inputs[i]] = b_.Reshape(values_.InLayout(node, held, channels_last), port.shape);
    }
    for (size_t id = 0; id < number.size(); ++id) {
      if (number[id] >= 0) continue;
      // Its number was one in the piece.
      std::string name = std::exchange(model.tensors[id].name, "");
      b_.set_name(NameWithoutNumber(name));
      number[id] = b_.AddTensor(std::move(model.tensors[id]));
    }
    for (Document::Operator& op : model.operators) {
      for (std::vector<int>* ids : {&op.inputs, &op.outputs}) {
        for (int& id : *ids) id = number[id];
      }
      b_.AddOperator(std::move(op));
    }
    for (size_t i = 0; i < piece.outputs.size(); ++i)
      values_.Set(piece.outputs[i].node,
                  {number[model.outputs[i]], piece.outputs[i].channels_last});
  }

  void AddNode(NodeId id) {
    b_.set_name(graph_[id].name);
    if (const int piece = piece_of_[id]; piece >= 0) {
      if (graph_.Is(id, Role::kQuantize) && piece_tensors_[piece].empty()) AddPiece(piece);
    } else if (parts_.original != nullptr && graph_[id].leader != kNoNode &&
               !graph_[graph_[id].leader].is_edited) {
      if (graph_[id].leader == id)
        Carry(source().operators[parts_.translation->sources[id].position]);
    } else if (values_.IsMadeOnDemand(id) || graph_.Is(id, Role::kAssertion)) {
      return;
    } else if (graph_.Is(id, Role::kGetItem)) {
      const auto tuple = tuples_.find(graph_.operands[id][0]);
      Require(tuple != tuples_.end(), "it picks from what is no call");
      values_.Set(id, {tuple->second[graph_.call(id).Int("index")]});
    } else if (graph_.Is(id, Role::kQuantize) && graph_.call(id).Has("scale")) {
      values_.Quantize(id);
    } else {
      const auto tensor_of = [this](NodeId operand) {
        return b_.Cast(values_.Plain(operand), HeldType(graph_[operand].type().type));
      };
      values_.Set(id, {(tuples_[id] = builtins::BuildFloatCall(graph_, id, parts_.constants, b_,
                                                               tensor_of))[0]});
    }
  }

  void Carry(Document::Operator op) {
    const std::vector<NodeId>& nodes = parts_.original->nodes;
    const auto copy = [this](int id) {
      return copies_[id] >= 0 ? copies_[id] : copies_[id] = b_.AddTensor(source().tensors[id]);
    };
    for (int& id : op.inputs) {
      if (id >= 0)
        id = nodes[id] != kNoNode ? values_.As(nodes[id], source().tensors[id]) : copy(id);
    }
    for (int& id : op.intermediates) id = copy(id);
    for (int& id : op.outputs) {
      if (nodes[id] != kNoNode) values_.Set(nodes[id], {copy(id)});
      id = copy(id);
    }
    b_.AddKept(std::move(op));
  }

  // A signature names the model's inputs and outputs.
  void KeepSignatures(Document& document) const {
    const Document::Subgraph& graph = document.subgraphs[0];
    const auto renumber = [](Document::Signature::Ports& ports, const std::vector<int>& before,
                             const std::vector<int>& after) {
      absl::flat_hash_map<int, int> numbers;
      for (size_t i = 0; i < before.size(); ++i) numbers[before[i]] = after[i];
      for (auto& [name, tensor] : ports) {
        Require(numbers.contains(tensor), "a signature names a tensor that is no input or output");
        tensor = numbers[tensor];
      }
    };
    for (Document::Signature& signature : document.signatures) {
      if (signature.subgraph != 0) continue;
      renumber(signature.inputs, source().inputs, graph.inputs);
      renumber(signature.outputs, source().outputs, graph.outputs);
    }
  }

  const ModelParts& parts_;
  const VerifiedGraph& graph_;
  SubgraphBuilder b_;
  HeldValues values_;
  std::vector<int> piece_of_;
  // Empty until the piece is written.
  std::vector<std::vector<int>> piece_tensors_;
  absl::flat_hash_map<NodeId, std::vector<int>> tuples_;
  // For each tensor of the source that was carried, its copy.
  std::vector<int> copies_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  absl::flat_hash_set<int> is_port_;
  NodeId current_ = kNoNode;
};

}  // namespace

std::string_view NameWithoutNumber(std::string_view tensor) {
  const size_t mark = tensor.find_last_not_of("0123456789");
  return mark != std::string_view::npos && tensor[mark] == '#' ? tensor.substr(0, mark) : tensor;
}

absl::StatusOr<AssembledModel> AssembleModel(const ModelParts& parts) {
  ModelAssembler assembler(parts);
  try {
    return assembler.Run();
  } catch (const Refusal& refusal) {
    if (const std::string all =
            builtins::DescribeBlockers(parts.graph, parts.constants, parts.cpu.runs, parts.runtime);
        !all.empty())
      return absl::FailedPreconditionError(all);
    const Node& node = parts.graph[std::max(assembler.current(), 0)];
    return absl::FailedPreconditionError(absl::StrCat(
        "node ", Quoted(node.name),
        parts.runtime == builtins::Runtime::kBoard ? ": a .tflite needs builtin kernels"
                                                   : ": running the model needs kernels",
        node.shown_op().empty() ? "" : " for ", Printable(node.shown_op()), ", and ",
        Printable(refusal.what(), 1000), ". docs/formats.md says what the CPU can run there"));
  }
}

}  // namespace nforge::core::whole
