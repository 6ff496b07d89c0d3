#include "core/frontend/onnx/cut.h"

#include <algorithm>
#include <ranges>

#include "core/base/refusal.h"
#include "core/base/text.h"

namespace nforge::core::onnx {
namespace {

std::vector<std::string> FindTensors(const GraphProto& graph, std::string_view flag,
                                     const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::vector<std::string> tensors;
  for (const std::string& name : names) {
    const auto computes = [&name](const NodeProto& node) {
      return std::ranges::count(node.output(), name) > 0;
    };
    if (std::ranges::any_of(graph.node(), computes)) {
      tensors.push_back(name);
      continue;
    }
    const auto node = std::ranges::find(graph.node(), name, &NodeProto::name);
    Require(node != graph.node().end(), flag,
            ": no node, and no tensor that a node computes, is named ", Quoted(name));
    tensors.insert(tensors.end(), node->output().begin(), node->output().end());
  }
  return tensors;
}

// A branch may read any tensor from around it.
void AddOperands(const NodeProto& node, absl::flat_hash_set<std::string_view>& needed) {
  needed.insert(node.input().begin(), node.input().end());
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) AddOperands(inner, needed);
    for (const ValueInfoProto& output : attribute.g().output()) needed.insert(output.name());
  }
}

}  // namespace

Cut::Cut(const GraphProto& graph, const neutron::v1::CompileOptions& options)
    : starts(FindTensors(graph, "--start-at", options.start_at())),
      outputs(FindTensors(graph, "--stop-at", options.stop_at())) {
  for (int i = 0; options.stop_at().empty() && i < graph.output_size(); ++i)
    outputs.push_back(graph.output(i).name());
  needed_tensors.insert(outputs.begin(), outputs.end());
  for (const NodeProto& node : graph.node() | std::views::reverse) {
    const auto is_computed = [this](const std::string& name) {
      return !name.empty() && needed_tensors.contains(name) &&
             std::ranges::count(starts, name) == 0;
    };
    if (std::ranges::any_of(node.output(), is_computed)) AddOperands(node, needed_tensors);
  }
  for (const std::string& name : starts)
    Require(needed_tensors.contains(name), "--start-at: no output depends on ", Quoted(name));
}

}  // namespace nforge::core::onnx
