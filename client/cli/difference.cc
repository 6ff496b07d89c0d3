#include "client/cli/difference.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "core/report/budgets.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

uint64_t CyclesOf(const v1::Report& report) {
  uint64_t cycles = report.converted_model().estimates().cycles();
  for (const v1::Partition& partition : report.partitions())
    cycles += partition.estimates().cycles();
  return cycles;
}

struct Measure {
  Difference::Field field;
  std::string_view label;
  bool in_bytes;
  uint64_t value;
  // Then 0 means that the report does not have it.
  bool is_optional = false;
};

std::vector<Measure> Measures(const v1::Report& report) {
  using Figures = v1::DiffOutput::Figures;
  const v1::Totals& totals = report.totals();
  const core::Needs converted = report.has_microcode() ? core::NeedsOf(report) : core::Needs();
  const uint64_t partitions =
      report.partitions_size() + report.converted_model().neutron_graphs_size();
  return {
      {&Figures::mutable_partitions, "Partitions", false, partitions},
      {&Figures::mutable_npu_nodes, "Operators on the NPU", false, totals.delegated_nodes()},
      {&Figures::mutable_cpu_nodes, "Operators on the CPU", false,
       totals.computing_nodes() - totals.delegated_nodes()},
      {&Figures::mutable_npu_macs, "MACs on the NPU", false, totals.delegated_macs()},
      {&Figures::mutable_cpu_macs, "MACs on the CPU", false,
       totals.macs() - totals.delegated_macs()},
      {&Figures::mutable_weight_bytes, "Weights on the NPU", true, totals.weight_bytes()},
      {&Figures::mutable_cpu_constant_bytes, "Constants on the CPU", true,
       totals.cpu_constant_bytes()},
      {&Figures::mutable_scratch_bytes, "Scratch (est.)", true, totals.scratch_bytes()},
      {&Figures::mutable_boundary_bytes, "In + out of partitions", true, totals.boundary_bytes()},
      {&Figures::mutable_transposed_elements, "Transposed elements", false,
       totals.transposed_elements()},
      {&Figures::mutable_warnings, "Warnings", false,
       static_cast<uint64_t>(report.warnings_size())},
      {&Figures::mutable_converted_flash_bytes, "Flash, once converted", true, converted.flash,
       true},
      {&Figures::mutable_converted_sram_bytes, "Scratch, once converted", true, converted.sram,
       true},
      {&Figures::mutable_cycles, "Converter's cycles (est.)", false, CyclesOf(report), true},
      {&Figures::mutable_program_bytes, "Program", true, report.program().bytes(), true},
      {&Figures::mutable_planned_bytes, "Planned memory", true, report.program().planned_bytes(),
       true},
  };
}

// A layer that is inserted renumbers the names after it, so nodes are matched by their name where
// all else agrees, and then by their module.
void CompareFallbacks(const v1::Report& before, const v1::Report& after, Difference& difference) {
  for (const v1::Fallback& fallback : before.fallbacks()) difference.off_cpu.push_back(&fallback);
  for (const v1::Fallback& fallback : after.fallbacks()) difference.onto_cpu.push_back(&fallback);
  for (const bool by_name : {true, false}) {
    const auto key = [by_name](const v1::Fallback* fallback) {
      const std::string& module = fallback->origin().module();
      return std::tuple<std::string_view, std::string_view, std::string_view>(
          fallback->op(), module,
          by_name || module.empty() ? fallback->node() : std::string_view());
    };
    std::map<decltype(key(nullptr)), int> surplus;
    for (const v1::Fallback* fallback : difference.onto_cpu) ++surplus[key(fallback)];
    for (const v1::Fallback* fallback : difference.off_cpu) --surplus[key(fallback)];
    for (const auto& [list, sign] :
         {std::pair(&difference.onto_cpu, 1), std::pair(&difference.off_cpu, -1)}) {
      std::erase_if(*list, [&](const v1::Fallback* fallback) {
        int& left = surplus[key(fallback)];
        if (left * sign <= 0) return true;
        left -= sign;
        return false;
      });
    }
  }
}

// What the two lists start and end with is left out, and the rest is paired in order.
void ComparePartitions(const v1::Report& before, const v1::Report& after, Difference& difference) {
  const auto same = [&](int a, int b) {
    const auto facts = [](const v1::Partition& partition) {
      return std::tuple(partition.layers_size(), partition.macs(), partition.weight_bytes(),
                        partition.scratch_bytes(), partition.boundary_bytes());
    };
    return facts(before.partitions(a)) == facts(after.partitions(b));
  };
  int first = 0, end_a = before.partitions_size(), end_b = after.partitions_size();
  while (first < std::min(end_a, end_b) && same(first, first)) ++first;
  for (; first < std::min(end_a, end_b) && same(end_a - 1, end_b - 1); --end_b) --end_a;
  for (int i = first; i < std::max(end_a, end_b); ++i) {
    if (i < std::min(end_a, end_b) && same(i, i)) continue;
    difference.partitions.push_back(
        {i < end_a ? &before.partitions(i) : nullptr, i < end_b ? &after.partitions(i) : nullptr});
  }
}

void CompareNodes(const v1::Report& before, const v1::Report& after, Difference& difference) {
  using NodeCosts = Difference::NodeCosts;
  std::vector<NodeCosts>& nodes = difference.nodes;
  absl::flat_hash_map<std::string_view, size_t> places;
  for (const auto& [report, side] :
       {std::pair(&before, &NodeCosts::before), std::pair(&after, &NodeCosts::after)}) {
    for (const v1::Partition& partition : report->partitions()) {
      for (const v1::Layer& layer : partition.layers()) {
        const auto [place, is_new] = places.try_emplace(layer.node(), nodes.size());
        if (is_new) nodes.push_back({layer.node()});
        Difference::Costs& costs = nodes[place->second].*side;
        costs.macs += layer.macs();
        costs.weight_bytes += layer.weight_bytes();
        costs.scratch_bytes = std::max(costs.scratch_bytes, layer.scratch_bytes());
      }
    }
  }
  std::erase_if(nodes, [](const NodeCosts& node) { return node.before == node.after; });
  const auto distance = [](uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b); };
  std::ranges::stable_sort(nodes, std::greater(), [&](const NodeCosts& node) {
    return distance(node.before.weight_bytes, node.after.weight_bytes) +
           distance(node.before.scratch_bytes, node.after.scratch_bytes);
  });
}

}  // namespace

bool Difference::empty() const {
  return partitions.empty() && onto_cpu.empty() && off_cpu.empty() && nodes.empty() &&
         std::ranges::all_of(figures, [](const Figure& f) { return f.before == f.after; });
}

Difference Compare(const v1::Report& before, const v1::Report& after) {
  Difference difference;
  const std::vector<Measure> a = Measures(before), b = Measures(after);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].is_optional && (a[i].value == 0 || b[i].value == 0)) continue;
    difference.figures.push_back({a[i].field, a[i].label, a[i].in_bytes, a[i].value, b[i].value});
  }
  ComparePartitions(before, after, difference);
  CompareFallbacks(before, after, difference);
  CompareNodes(before, after, difference);
  return difference;
}

}  // namespace nforge
