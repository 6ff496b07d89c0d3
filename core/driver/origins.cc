#include "core/driver/origins.h"

#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;
using Origins = absl::flat_hash_map<std::string_view, const v1::Origin*>;

bool IsProfiling(const v1::Report& report) {
  return report.cache_key().options().converter().profiling();
}

template <typename Visit>
void ForEachDiagnostic(v1::Report& report, const Visit& visit) {
  for (auto& fallback : *report.mutable_fallbacks()) visit(fallback);
  for (auto& warning : *report.mutable_warnings()) visit(warning);
  for (auto& range : *report.mutable_derived_ranges()) visit(range);
  if (report.has_accuracy()) {
    for (auto& layer : *report.mutable_accuracy()->mutable_worst_layers()) visit(layer);
  }
  if (!IsProfiling(report)) return;
  for (auto& partition : *report.mutable_partitions()) {
    for (auto& layer : *partition.mutable_layers()) visit(layer);
  }
}

// Null for a node that has none.
Origins FindOrigins(const v1::Graph& graph, v1::Report& report) {
  Origins origins;
  ForEachDiagnostic(
      report, [&origins](const auto& diagnostic) { origins.emplace(diagnostic.node(), nullptr); });
  if (origins.empty()) return origins;
  const bool wants_all = IsProfiling(report);
  for (const v1::Node& node : graph.nodes()) {
    if (node.has_origin() && (wants_all || origins.contains(node.name())))
      origins[node.name()] = &node.origin();
  }
  return origins;
}

}  // namespace

bool NeedsOrigins(const v1::Report& report) {
  return IsProfiling(report) || report.has_accuracy() ||
         report.fallbacks_size() + report.warnings_size() + report.derived_ranges_size() > 0;
}

void AttachOrigins(const v1::Graph& graph, v1::Report& report) {
  report.set_graph_name(graph.name());
  Origins origins = FindOrigins(graph, report);
  ForEachDiagnostic(report, [&origins](auto& diagnostic) {
    if (const v1::Origin* origin = origins[diagnostic.node()])
      *diagnostic.mutable_origin() = *origin;
  });
  if (!IsProfiling(report)) return;
  for (auto& partition : *report.mutable_partitions()) {
    for (const std::string& node : partition.nodes()) {
      const v1::Origin* origin = origins[node];
      if (origin != nullptr && origin->debug_handle() != 0)
        partition.add_debug_handles(origin->debug_handle());
    }
  }
}

v1::Graph OriginsFor(const v1::Graph& graph, v1::Report& report) {
  v1::Graph needed;
  needed.set_name(graph.name());
  for (const auto& [name, origin] : FindOrigins(graph, report)) {
    if (origin == nullptr) continue;
    v1::Node& node = *needed.add_nodes();
    node.set_name(name);
    *node.mutable_origin() = *origin;
  }
  return needed;
}

}  // namespace nforge::core
