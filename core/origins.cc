#include "core/origins.h"

#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace nforge {

void AttachOrigins(const neutron::v1::Graph& graph, neutron::v1::Report& report) {
  report.set_graph_name(graph.name());
  const bool profiling = report.cache_key().options().converter().profiling();
  const auto for_each_diagnostic = [&](const auto& visit) {
    for (auto& fallback : *report.mutable_fallbacks()) visit(fallback);
    for (auto& warning : *report.mutable_warnings()) visit(warning);
    for (auto& range : *report.mutable_derived_ranges()) visit(range);
    if (!profiling) return;
    for (auto& partition : *report.mutable_partitions()) {
      for (auto& layer : *partition.mutable_layers()) visit(layer);
    }
  };
  absl::flat_hash_map<std::string_view, const neutron::v1::Origin*> origins;
  for_each_diagnostic(
      [&origins](const auto& diagnostic) { origins.emplace(diagnostic.node(), nullptr); });
  if (origins.empty()) return;
  for (const neutron::v1::Node& node : graph.nodes()) {
    if (node.has_origin() && (profiling || origins.contains(node.name())))
      origins[node.name()] = &node.origin();
  }
  for_each_diagnostic([&origins](auto& diagnostic) {
    if (const neutron::v1::Origin* origin = origins[diagnostic.node()])
      *diagnostic.mutable_origin() = *origin;
  });
  if (!profiling) return;
  for (auto& partition : *report.mutable_partitions()) {
    for (const std::string& node : partition.nodes()) {
      const neutron::v1::Origin* origin = origins[node];
      if (origin != nullptr && origin->debug_handle() != 0)
        partition.add_debug_handles(origin->debug_handle());
    }
  }
}

}  // namespace nforge
