#include "core/graph/aten_names.h"

#include <algorithm>
#include <array>

namespace nforge::core {

std::string_view AtenName(std::string_view op) {
  if (!op.starts_with("aten.")) return {};
  op.remove_prefix(5);
  return op.substr(0, op.find('.'));
}

bool ReordersAxes(std::string_view op) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"as_strided", "mT", "moveaxis", "movedim", "numpy_T",
                                       "permute", "swapaxes", "swapdims", "t", "transpose"});
  return std::ranges::binary_search(kNames, AtenName(op));
}

bool MayCopyToReshape(std::string_view op) {
  const std::string_view name = AtenName(op);
  return name == "reshape" || name == "reshape_as" || name == "flatten" || name == "ravel";
}

bool IsAtenInPlace(std::string_view op) {
  const std::string_view name = AtenName(op);
  return name.ends_with('_') && !name.ends_with("__") && name != "detach_";
}

bool IsRecurrentLayer(std::string_view op) {
  const std::string_view name = AtenName(op);
  return name.starts_with("gru") || name.starts_with("lstm") || name.starts_with("rnn_");
}

bool IsAtenView(std::string_view op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"_unsafe_view",     "alias",        "broadcast_to", "chunk",
       "contiguous",       "detach",       "detach_",      "diagonal",
       "dropout",          "expand",       "expand_as",    "feature_dropout",
       "flatten",          "narrow",       "ravel",        "reshape",
       "reshape_as",       "select",       "slice",        "split",
       "split_with_sizes", "squeeze",      "tensor_split", "to",
       "type_as",          "unbind",       "unflatten",    "unfold",
       "unsafe_chunk",     "unsafe_split", "unsqueeze",    "view",
       "view_as"});
  static_assert(std::ranges::is_sorted(kNames));
  return std::ranges::binary_search(kNames, AtenName(op)) || ReordersAxes(op);
}

void DropViewStrides(Graph& graph) {
  if (std::ranges::all_of(graph.type_storage, &Permutation::empty, &TensorType::dim_order) ||
      std::ranges::none_of(graph.nodes, IsAtenView, &Node::op)) {
    return;
  }
  const auto is_channels_last = [&graph](NodeId id) {
    return !graph[id].is_static &&
           std::ranges::count(graph[id].results, ChannelsLast(), &TensorType::dim_order) > 0;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool is_real =
        node.kind == Node::kInput ||
        (!ReordersAxes(node.op) && std::ranges::any_of(graph.operands[id], is_channels_last));
    for (const TensorType& result : node.results) {
      if (!is_real || result.dim_order != ChannelsLast())
        graph.type_storage[&result - graph.type_storage.data()].dim_order.clear();
    }
  }
}

}  // namespace nforge::core
