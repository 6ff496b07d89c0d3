#include "core/frontend/spelling/edit_graph.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/frontend/spelling/port_changes.h"
#include "core/frontend/spelling/splice.h"

namespace nforge::core::spelling {
namespace {

namespace v1 = neutron::v1;

// A module stands for its last node.
NodeId FindTensor(const v1::Graph& message, const Graph& graph, std::string_view flag,
                  const std::string& name) {
  NodeId found = kNoNode;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::string& module = message.nodes(id).origin().module();
    if (graph[id].results.size() != 1 || graph[id].is_static) continue;
    if (graph[id].name == name) return id;
    if (!name.empty() && (module == name || module.starts_with(name + "."))) found = id;
  }
  Require(found != kNoNode, flag, ": no node and no module is named ", Quoted(name));
  return found;
}

v1::Graph Cut(const v1::Graph& message, const Graph& graph, const v1::CompileOptions& options) {
  v1::Graph cut;
  cut.set_own_quantizer(message.own_quantizer());
  std::vector<bool> is_start(graph.size()), is_needed(graph.size());
  for (const std::string& name : options.start_at())
    is_start[FindTensor(message, graph, "--start-at", name)] = true;
  std::vector<NodeId> open = options.stop_at().empty() ? graph.outputs : std::vector<NodeId>();
  for (const std::string& name : options.stop_at())
    open.push_back(FindTensor(message, graph, "--stop-at", name));
  for (const NodeId id : open) cut.add_outputs(graph[id].name);
  *cut.mutable_output_labels() =
      options.stop_at().empty() ? message.output_labels() : options.stop_at();
  while (!open.empty()) {
    const NodeId id = open.back();
    open.pop_back();
    if (is_needed[id]) continue;
    is_needed[id] = true;
    if (!is_start[id])
      open.insert(open.end(), graph.operands[id].begin(), graph.operands[id].end());
    for (const auto& [state, value] :
         graph[id].is_updated ? graph.state_updates : std::vector<StateUpdate>()) {
      if (state != id) continue;
      v1::StateUpdate& update = *cut.add_state_updates();
      update.set_state(graph[state].name);
      update.set_value(graph[value].name);
      open.push_back(value);
    }
  }
  const bool is_whole = options.start_at().empty() && options.stop_at().empty();
  for (NodeId id = 0; id < graph.size(); ++id) {
    Require(is_needed[id] || !is_start[id], "--start-at: no output depends on ",
            Quoted(graph[id].name));
    if (!is_needed[id] && !(is_whole && graph[id].kind == Node::kInput)) continue;
    v1::Node& node = *cut.add_nodes() = message.nodes(id);
    if (is_start[id]) node.mutable_input();
    if (is_start[id] && graph[id].type().dim_order != ChannelsLast())
      node.mutable_results(0)->clear_dim_order();
  }
  return cut;
}

TensorType TypeOf(const v1::Node& node) {
  return {static_cast<DataType>(node.results(0).data_type()),
          {node.results(0).shape().begin(), node.results(0).shape().end()}};
}

}  // namespace

v1::Graph WithOtherEdges(const v1::Graph& message, const Graph& graph,
                         const v1::CompileOptions& options) {
  v1::Graph cut = Cut(message, graph, options), out;
  std::vector<std::string> inputs;
  for (const v1::Node& node : cut.nodes()) {
    if (node.has_input()) inputs.push_back(node.name());
  }
  const auto& labels = cut.output_labels().empty() ? cut.outputs() : cut.output_labels();
  const PortChanges changes(options, inputs,
                            std::vector<std::string>(labels.begin(), labels.end()));
  NewNames names;
  absl::flat_hash_map<std::string, TensorType> types;
  auto change = changes.inputs.begin();
  google::protobuf::RepeatedPtrField<v1::Node> nodes;
  nodes.Swap(cut.mutable_nodes());
  out = std::move(cut);
  for (v1::Node& node : nodes) {
    if (node.results_size() == 1) types[node.name()] = TypeOf(node);
    const v1::PortChange* own = node.has_input() ? *change++ : nullptr;
    RenameOperands(node, names);
    if (own == nullptr) {
      *out.add_nodes() = std::move(node);
      continue;
    }
    GraphWriter g;
    const Ref adapted = AddChangedInput(g, *own, types[node.name()]);
    v1::Graph part = std::move(g).Finish({&adapted, 1}).graph;
    if (!own->has_value()) (*out.add_nodes() = part.nodes(0)).set_name(node.name());
    names[node.name()] = Splice(std::move(part), std::array{node.name()}, node.name(), out)[0];
  }
  for (int i = 0; i < out.outputs_size(); ++i) {
    const std::string name = out.outputs(i);
    if (names.contains(name)) out.set_outputs(i, names[name]);
    if (changes.outputs[i] == nullptr) continue;
    GraphWriter g;
    const Ref adapted =
        ChangeOutput(g, *changes.outputs[i], g.Input(types[name].type, types[name].shape));
    out.set_outputs(i, Splice(std::move(g).Finish({&adapted, 1}).graph, std::array{out.outputs(i)},
                              name, out)[0]);
  }
  return out;
}

}  // namespace nforge::core::spelling
