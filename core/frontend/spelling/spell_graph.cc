#include "core/frontend/spelling/spell_graph.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/backend/executorch/kernels/kernel_table.h"
#include "core/base/refusal.h"
#include "core/base/sha256.h"
#include "core/frontend/spelling/definition.h"
#include "core/frontend/spelling/splice.h"
#include "core/graph/aten_names.h"
#include "core/ops/registry.h"

namespace nforge::core::spelling {
namespace {

namespace v1 = neutron::v1;

const std::map<std::string, const Definition*, std::less<>>& Definitions() {
  static const auto* const kByName = [] {
    auto* table = new std::map<std::string, const Definition*, std::less<>>;
    for (const auto family :
         {ArithmeticDefinitions, IndexingDefinitions, LayerDefinitions, MovingDefinitions}) {
      for (const Definition& definition : family()) {
        for (const std::string_view name : absl::StrSplit(definition.names, ' '))
          table->emplace(absl::StrCat("aten.", name), &definition);
      }
    }
    return table;
  }();
  return *kByName;
}

// Writes that others can see have been removed, so an in-place operator is its plain form.
std::string PlainForm(std::string_view op) { return absl::StrReplaceAll(op, {{"_.", "."}}); }

const Definition* FindDefinition(const Graph& graph, NodeId id) {
  const std::string_view op = graph[id].op, name = AtenName(op);
  if (name == "conv1d" || name == "conv2d" || name == "convolution") {
    const bool is_plain =
        graph.operands[id].size() < 2 || graph[id].results.empty() ||
        (graph[graph.operands[id][1]].is_static && Rank(graph[id].type().shape) < 5);
    return is_plain ? nullptr : Definitions().at("aten.conv3d.default");
  }
  const auto found = IsAtenInPlace(op) ? Definitions().find(PlainForm(op)) : Definitions().find(op);
  return found == Definitions().end() ? nullptr : found->second;
}

bool LacksInPlaceForm(std::string_view op) {
  return IsAtenInPlace(op) && FindOperator(op) == nullptr &&
         (FindOperator(PlainForm(op)) != nullptr || cpu::FindKernel(PlainForm(op)) != nullptr);
}

class Speller {
 public:
  Speller(const v1::Graph& message, const VerifiedGraph& graph, bool keeps_tuples)
      : message_(message),
        graph_(graph),
        constants_(graph, LiteRtKernels()),
        keeps_tuples_(keeps_tuples) {}

  SpelledGraph Run() && {
    v1::Graph& out = result_.graph;
    *out.mutable_outputs() = message_.outputs();
    *out.mutable_output_labels() = message_.output_labels();
    *out.mutable_state_updates() = message_.state_updates();
    out.set_own_quantizer(message_.own_quantizer());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      try {
        if (!Spell(id)) Keep(id);
      } catch (const Refusal& refusal) {
        result_.refusals[out.nodes_size()] = refusal.what();
        Keep(id);
      }
    }
    return std::move(result_);
  }

 private:
  // The message may have the strides of views, which the graph has dropped.
  void KeepOrders(NodeId id, v1::Node& node) const {
    for (int i = 0; i < node.results_size(); ++i) {
      if (graph_[id].results[i].dim_order.empty()) node.mutable_results(i)->clear_dim_order();
    }
  }

  void Keep(NodeId id) {
    const v1::Node& given = message_.nodes(id);
    v1::Node& node = *result_.graph.add_nodes();
    if (const std::string_view data = graph_[id].data; given.has_constant() && data.size() > 256) {
      node.set_name(given.name());
      *node.mutable_results() = given.results();
      v1::Blob& blob = *node.mutable_constant()->mutable_blob();
      blob.set_sha256(Sha256(given.name()));
      blob.set_size(data.size());
      result_.blobs.emplace(blob.sha256(), SharedBytes::Borrow(data));
      return;
    }
    node = given;
    KeepOrders(id, node);
    if (given.has_constant()) node.mutable_constant()->clear_blob();
    if (given.has_constant()) node.mutable_constant()->set_data(graph_[id].data);
    if (LacksInPlaceForm(graph_[id].op)) node.mutable_call()->set_op(PlainForm(graph_[id].op));
    if (!graph_.Is(id, Role::kGetItem)) return;
    if (const auto tuple = items_.find(graph_.operands[id][0]); tuple != items_.end()) {
      const std::string& item = tuple->second[graph_.call(id).Int("index")];
      item.empty() ? result_.graph.mutable_nodes()->RemoveLast() : MakeAlias(node, item);
    }
  }

  // Which results are read. It is empty for a call that gives one tensor.
  std::vector<bool> UsedItems(NodeId id) const {
    std::vector<bool> is_used(graph_[id].results.size() > 1 ? graph_[id].results.size() : 0);
    for (const NodeId user : graph_.users[id]) {
      if (!graph_.Is(user, Role::kGetItem)) continue;
      is_used.resize(graph_[id].results.size());
      if (!graph_.users[user].empty() || graph_.is_output[user])
        is_used[graph_.call(user).Int("index")] = true;
    }
    const auto picks = [this](NodeId user) { return graph_.Is(user, Role::kGetItem); };
    Require(
        is_used.empty() || (!graph_.is_output[id] && std::ranges::all_of(graph_.users[id], picks)),
        "its tuple is used as a whole");
    return is_used;
  }

  bool Spell(NodeId id) {
    const Node& node = graph_[id];
    const Definition* definition = node.results.empty() ? nullptr : FindDefinition(graph_, id);
    if (definition == nullptr) return false;
    const std::vector<bool> is_used = UsedItems(id);
    if (keeps_tuples_ && !is_used.empty() && !IsRecurrentLayer(node.op)) return false;
    GraphWriter g;
    g.set_keep_float(node.keep_float);
    SpelledCall call(graph_, id, constants_, g);
    const Results results = definition->spell(call);
    std::vector<Ref> outputs;
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (!is_used.empty() && !is_used[i]) continue;
      Require(i < results.size(), "only its first result is computed");
      outputs.push_back(results[i].As(node.results[i].type).Viewed(node.results[i].shape).ref());
    }
    const std::vector<std::string> names =
        Replace(id, std::move(g).Finish(outputs).graph, call.operands(), is_used.empty());
    auto name = names.begin();
    for (const bool used : is_used) items_[id].push_back(used ? *name++ : "");
    return true;
  }

  // Returns the names of the part's outputs. A lone result gets the call's own.
  std::vector<std::string> Replace(NodeId id, v1::Graph part, std::span<const NodeId> operands,
                                   bool is_one) {
    const v1::Node& given = message_.nodes(id);
    v1::Graph& out = result_.graph;
    const NodeId first = out.nodes_size();
    std::vector<std::string> names;
    for (const NodeId operand : operands) names.push_back(message_.nodes(operand).name());
    std::vector<std::string> outputs = Splice(std::move(part), names, "", out);
    if (is_one) {
      const bool is_last = out.nodes_size() > first && out.nodes().rbegin()->name() == outputs[0] &&
                           out.nodes().rbegin()->has_call();
      if (!is_last) MakeAlias(*out.add_nodes(), outputs[0]);
      v1::Node& last = *out.mutable_nodes()->rbegin();
      last.set_name(given.name());
      *last.mutable_results() = given.results();
      KeepOrders(id, last);
    }
    result_.calls.push_back(
        {given.name(), given.call().op(), given.origin().module(), first, out.nodes_size()});
    return outputs;
  }

  const v1::Graph& message_;
  const VerifiedGraph& graph_;
  const FoldedConstants constants_;
  const bool keeps_tuples_;
  SpelledGraph result_;
  // For a tuple that is gone, the name of each result that is read.
  absl::flat_hash_map<NodeId, std::vector<std::string>> items_;
};

}  // namespace

std::vector<std::string> DefinedOperators() {
  std::vector<std::string> names;
  for (const auto& [name, definition] : Definitions()) names.push_back(name);
  return names;
}

bool HasDefinedCalls(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (FindDefinition(graph, id) != nullptr || LacksInPlaceForm(graph[id].op)) return true;
  }
  return false;
}

void SpelledGraph::Label(Graph& imported) const {
  for (const Call& call : calls) {
    NodeId leader = call.end - 1;
    while (leader > call.first && imported[leader].op == "getitem") --leader;
    for (NodeId id = call.first; id < call.end; ++id) {
      Node& node = imported.nodes[id];
      node.name = call.name;
      node.module = call.module;
      node.source_op = call.op;
      node.leader = leader;
    }
  }
  for (const auto& [id, why] : refusals) imported.nodes[id].why_not_spelled = why;
}

SpelledGraph SpellGraph(const v1::Graph& message, const VerifiedGraph& graph, bool keeps_tuples) {
  return Speller(message, graph, keeps_tuples).Run();
}

}  // namespace nforge::core::spelling
