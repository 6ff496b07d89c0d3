#include "core/frontend/torch/functionalize.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/frontend/torch/aliases.h"
#include "core/graph/aten_names.h"
#include "core/graph/limits.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

bool Mutates(const Graph& graph, const Aliases& aliases, NodeId id) {
  return aliases.parent[id] != kNoNode && IsAtenInPlace(graph[id].op);
}

v1::Value& AddArgument(v1::Call& call, std::string_view name) {
  v1::Argument& argument = *call.add_arguments();
  argument.set_name(name);
  return *argument.mutable_value();
}

// The place of a view along one axis of its base.
struct Part {
  int axis = 0;
  int64_t start = 0;
  bool drops_axis = false;
};

// For a narrow, and for one result of a split, chunk or unbind.
std::optional<Part> PartOf(const Graph& graph, NodeId view, NodeId base) {
  const Node& node = graph[view];
  const Node& call = node.op == "getitem" ? graph[graph.operands[view][0]] : node;
  const std::string_view op = AtenName(call.op);
  const Shape& whole = graph[base].type().shape;
  if (whole.empty()) return std::nullopt;
  Part part = {AxisArgument(call, "dim", Rank(whole)), IntArgument(node, "index"), op == "unbind"};
  if (part.drops_axis) return part;
  const auto keeps_rank = [&](const TensorType& type) { return Rank(type.shape) == Rank(whole); };
  if (!keeps_rank(node.type()) || !std::ranges::all_of(call.results, keeps_rank))
    return std::nullopt;
  if (op == "narrow") {
    const int64_t length = whole[part.axis];
    const int64_t start = std::clamp(IntArgument(call, "start"), -length, length);
    return Part{part.axis, start < 0 ? start + length : start};
  }
  if (&call == &node) return std::nullopt;
  const size_t earlier = std::min<size_t>(std::exchange(part.start, 0), call.results.size());
  for (const TensorType& result : call.results.first(earlier))
    part.start += result.shape[part.axis];
  return part;
}

// Each write goes up through its views, and makes every other view stale. That can be quadratic.
constexpr int64_t kFreeSteps = 1 << 17;
constexpr int64_t kStepsPerNode = 16;

class Functionalizer {
 public:
  Functionalizer(const v1::Graph& message, const Graph& graph)
      : message_(message),
        graph_(graph),
        aliases_(graph),
        current_(graph.size()),
        seen_(graph.size()),
        writes_(graph.size()),
        same_as_(graph.size()),
        steps_left_(kFreeSteps + kStepsPerNode * graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const NodeId parent = aliases_.parent[id];
      const bool is_same = Mutates(graph, aliases_, id) && !ReordersAxes(graph[id].op) &&
                           graph[id].type().shape == graph[parent].type().shape;
      same_as_[id] = is_same ? same_as_[parent] : id;
    }
  }

  absl::StatusOr<v1::Graph> Run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      v1::Node node = message_.nodes(id);
      Rename(id, node, [this](NodeId operand) { return Fresh(operand); });
      current_[id] = node.name();
      *result_.add_nodes() = std::move(node);
      if (Mutates(graph_, aliases_, id)) NFORGE_RETURN_IF_ERROR(WriteBack(id));
      seen_[id] = writes_[aliases_.root[id]];
      NFORGE_RETURN_IF_ERROR(CheckSize());
    }
    for (const NodeId id : graph_.outputs) result_.add_outputs(Fresh(id));
    *result_.mutable_output_labels() = message_.output_labels();
    result_.set_own_quantizer(message_.own_quantizer());
    for (const auto& [state, value] : graph_.state_updates) AddUpdate(state, Fresh(value));
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].kind != Node::kCall && writes_[id] > 0 && !graph_[id].is_updated)
        AddUpdate(id, current_[id]);
    }
    NFORGE_RETURN_IF_ERROR(CheckSize());
    return std::move(result_);
  }

 private:
  absl::Status CheckSize() const {
    if (steps_left_ > 0 && result_.nodes_size() <= kMaxNodes) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "the graph has too many writes through views: following them may take ", kFreeSteps,
        " steps, and ", kStepsPerNode,
        " more for each node. Write to the tensor itself, or use operators that are not in place"));
  }

  // Past the in-place calls that led to it, so that a chain of them is not walked for each.
  NodeId ParentOf(NodeId view) const { return same_as_[aliases_.parent[view]]; }
  // A view's operand, as it is now.
  const std::string& Current(NodeId view, NodeId operand) const {
    return current_[operand == aliases_.parent[view] ? ParentOf(view) : operand];
  }

  template <typename NameOf>
  void Rename(NodeId id, v1::Node& node, NameOf name_of) {
    if (!node.has_call()) return;
    auto operand = graph_.operands[id].begin();
    const auto visit = [&](const auto& self, v1::Value& value) -> void {
      if (value.has_node()) value.set_node(name_of(*operand++));
      for (int i = 0; i < value.list().items_size(); ++i)
        self(self, *value.mutable_list()->mutable_items(i));
    };
    for (v1::Argument& argument : *node.mutable_call()->mutable_arguments())
      visit(visit, *argument.mutable_value());
  }

  // The name of a node's value now. A view from before the last write is taken again.
  const std::string& Fresh(NodeId id) {
    const int writes = writes_[aliases_.root[id]];
    std::vector<NodeId> stale;
    for (NodeId view = id; seen_[view] != writes && steps_left_ > 0;) {
      stale.push_back(view);
      steps_left_ -= std::ssize(graph_[view].results);
      view = ParentOf(PartOfMany(view) ? aliases_.parent[view] : view);
    }
    for (auto view = stale.rbegin(); view != stale.rend(); ++view) {
      seen_[*view] = writes;
      if (Mutates(graph_, aliases_, *view)) {
        current_[*view] = current_[ParentOf(*view)];
        continue;
      }
      v1::Node& again = AddVersionOf(*view);
      if (const std::optional<Part> part = PartOfMany(*view)) {
        TakePart(*view, *part, *again.mutable_call());
      } else {
        *again.mutable_call() = message_.nodes(*view).call();
        Rename(*view, again, [&](NodeId operand) { return Current(*view, operand); });
      }
      current_[*view] = again.name();
    }
    return current_[id];
  }

  // One result of a split into so many that it is taken again alone, and not with all the others.
  std::optional<Part> PartOfMany(NodeId view) {
    constexpr size_t kMany = 16;
    const size_t count =
        graph_[view].op == "getitem" ? graph_[aliases_.parent[view]].results.size() : 0;
    if (count <= kMany) return std::nullopt;
    // Finding its place takes a glance at each.
    steps_left_ -= static_cast<int64_t>(count / 1024);
    return PartOf(graph_, view, ParentOf(aliases_.parent[view]));
  }

  void TakePart(NodeId view, const Part& part, v1::Call& call) const {
    call.set_op(part.drops_axis ? "aten.select.int" : "aten.slice.Tensor");
    AddArgument(call, "self").set_node(current_[ParentOf(aliases_.parent[view])]);
    AddPlace(view, part, call);
  }

  void AddPlace(NodeId view, const Part& part, v1::Call& call) const {
    AddArgument(call, "dim").set_integer(part.axis);
    AddArgument(call, part.drops_axis ? "index" : "start").set_integer(part.start);
    if (!part.drops_axis)
      AddArgument(call, "end").set_integer(part.start + graph_[view].type().shape[part.axis]);
  }

  // Carries the result of an in-place call up through the views to the memory's owner.
  absl::Status WriteBack(NodeId call) {
    const int writes = ++writes_[aliases_.root[call]];
    for (NodeId view = call; aliases_.parent[view] != kNoNode;) {
      const NodeId base = ParentOf(graph_[view].op == "getitem" ? aliases_.parent[view] : view);
      --steps_left_;
      NFORGE_ASSIGN_OR_RETURN(current_[base], Scatter(view, base));
      seen_[base] = writes;
      view = base;
    }
    return absl::OkStatus();
  }

  // The base's new value, given the view's.
  absl::StatusOr<std::string> Scatter(NodeId view, NodeId base) {
    const std::string_view op = AtenName(graph_[view].op);
    const Shape& shape = graph_[base].type().shape;
    const bool whole = NumElements(graph_[view].type().shape) == NumElements(shape);
    const bool keeps_order = whole && !ReordersAxes(graph_[view].op) && op != "unfold";
    if (keeps_order && graph_[view].type().shape == shape) return current_[view];
    v1::Node& node = AddVersionOf(base);
    v1::Call& call = *node.mutable_call();
    const Permutation order = AxisOrderOf(graph_[view]);
    if (keeps_order) {
      call.set_op("aten.reshape.default");
      AddArgument(call, "self").set_node(current_[view]);
      v1::ValueList& sizes = *AddArgument(call, "shape").mutable_list();
      for (const int64_t size : shape) sizes.add_items()->set_integer(size);
    } else if (op == "slice" || op == "select") {
      call = message_.nodes(view).call();
      Rename(view, node, [&](NodeId operand) { return Current(view, operand); });
      call.set_op(absl::StrCat("aten.", op, "_scatter.default"));
      AddArgument(call, "src").set_node(current_[view]);
    } else if (!order.empty()) {
      call.set_op("aten.permute.default");
      AddArgument(call, "self").set_node(current_[view]);
      v1::ValueList& axes = *AddArgument(call, "dims").mutable_list();
      for (const int64_t axis : Inverse(order)) axes.add_items()->set_integer(axis);
    } else if (const std::optional<Part> part = PartOf(graph_, view, base)) {
      call.set_op(part->drops_axis ? "aten.select_scatter.default" : "aten.slice_scatter.default");
      AddArgument(call, "self").set_node(current_[base]);
      AddArgument(call, "src").set_node(current_[view]);
      AddPlace(view, *part, call);
    } else {
      return absl::InvalidArgumentError(
          absl::StrCat("node ", Quoted(graph_[view].name),
                       ": the model writes through a view made by ", Printable(graph_[view].op),
                       ", which this compiler cannot follow. Save program.run_decompositions({}) "
                       "instead, which has no in-place operators"));
    }
    return node.name();
  }

  v1::Node& AddVersionOf(NodeId id) {
    v1::Node& node = *result_.add_nodes();
    node.set_name(absl::StrCat(graph_[id].name, "@", result_.nodes_size()));
    *node.mutable_results() = message_.nodes(id).results();
    return node;
  }

  void AddUpdate(NodeId state, const std::string& value) {
    v1::StateUpdate& update = *result_.add_state_updates();
    update.set_state(graph_[state].name);
    update.set_value(value);
  }

  const v1::Graph& message_;
  const Graph& graph_;
  const Aliases aliases_;
  v1::Graph result_;
  // For each node, the name that has its value after `seen_` writes to its memory.
  std::vector<std::string> current_;
  std::vector<int> seen_;
  // For each owner of memory, the writes so far.
  std::vector<int> writes_;
  // For an in-place call, the tensor that it writes to. For any other node, itself.
  std::vector<NodeId> same_as_;
  int64_t steps_left_;
};

}  // namespace

bool HasVisibleMutation(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, IsAtenInPlace, &Node::op)) return false;
  const Aliases aliases(graph);
  std::vector<NodeId> last_write(graph.size(), kNoNode);
  const auto is_stale = [&](NodeId id) { return id < last_write[aliases.root[id]]; };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (std::ranges::any_of(graph.operands[id], is_stale)) return true;
    if (!Mutates(graph, aliases, id)) continue;
    if (graph[aliases.root[id]].kind != Node::kCall) return true;
    last_write[aliases.root[id]] = id;
  }
  return std::ranges::any_of(graph.outputs, is_stale) ||
         std::ranges::any_of(graph.state_updates, is_stale, &StateUpdate::value);
}

absl::StatusOr<v1::Graph> Functionalize(const v1::Graph& message, const Graph& graph) {
  return Functionalizer(message, graph).Run();
}

}  // namespace nforge::core
