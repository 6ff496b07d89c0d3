#include "core/origins.h"

#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace nforge {

void AttachOrigins(const neutron::v1::Graph& graph, neutron::v1::Report& report) {
  report.set_graph_name(graph.name());
  const auto for_each_diagnostic = [&report](const auto& visit) {
    for (auto& fallback : *report.mutable_fallbacks()) visit(fallback);
    for (auto& warning : *report.mutable_warnings()) visit(warning);
    for (auto& range : *report.mutable_derived_ranges()) visit(range);
  };
  absl::flat_hash_map<std::string_view, const neutron::v1::Origin*> origins;
  for_each_diagnostic(
      [&origins](const auto& diagnostic) { origins.emplace(diagnostic.node(), nullptr); });
  if (origins.empty()) return;
  for (const neutron::v1::Node& node : graph.nodes()) {
    if (const auto found = origins.find(node.name()); found != origins.end() && node.has_origin())
      found->second = &node.origin();
  }
  for_each_diagnostic([&origins](auto& diagnostic) {
    if (const neutron::v1::Origin* origin = origins[diagnostic.node()])
      *diagnostic.mutable_origin() = *origin;
  });
}

}  // namespace nforge
