#include "core/driver/plan.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/frontend/proto/import_graph.h"
#include "core/frontend/torch/functionalize.h"
#include "core/graph/aten_names.h"
#include "core/passes/legalize/keep_on_cpu.h"
#include "core/report/codegen.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

RewriteLevel LevelOf(v1::Rewrites rewrites) {
  if (rewrites == v1::REWRITES_NONE) return RewriteLevel::kNone;
  return rewrites == v1::REWRITES_EXACT ? RewriteLevel::kExact : RewriteLevel::kAll;
}

std::vector<Violation> KeepByRequest(const VerifiedGraph& graph, const v1::CompileOptions& options,
                                     v1::Report& report) {
  const auto& names = options.keep_nodes_on_cpu();
  const auto& operators = options.keep_operators_on_cpu();
  KeptNodes kept =
      FindKeptNodes(graph, {{names.begin(), names.end()}, {operators.begin(), operators.end()}});
  for (const std::string& pattern : kept.unmatched_patterns) {
    AddWarning(
        report, "unmatched_pattern",
        absl::StrCat(Quoted(pattern), " matches no operator, so it keeps nothing on the CPU."));
  }
  return std::move(kept.violations);
}

std::vector<Violation> KeepAllOnCpu(const VerifiedGraph& graph) {
  std::vector<Violation> violations;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.IsComputing(id))
      violations.push_back({id, &rules::kCpuTarget, "the target is the CPU"});
  }
  return violations;
}

}  // namespace

absl::StatusOr<VerifiedGraph> LoadGraph(const Model& model, v1::Graph& rewritten) {
  NFORGE_ASSIGN_OR_RETURN(Graph graph, ImportGraph(*model.graph, model.blobs));
  if (HasVisibleMutation(graph)) {
    NFORGE_ASSIGN_OR_RETURN(rewritten, Functionalize(*model.graph, graph));
    NFORGE_ASSIGN_OR_RETURN(graph, ImportGraph(rewritten, model.blobs));
  }
  DropViewStrides(graph);
  return VerifiedGraph::Verify(std::move(graph));
}

absl::StatusOr<Plan> MakePlan(const VerifiedGraph& graph, const v1::CompileOptions& options,
                              std::span<const Violation> barred, const Checkpoint& checkpoint) {
  const Target& target = *FindTarget(options.target());
  const RewriteLevel level = LevelOf(options.rewrites());
  Plan plan;
  CompileResult& result = plan.result;
  v1::Report& report = result.report;

  NFORGE_RETURN_IF_ERROR(checkpoint("legalize"));
  const FoldedConstants constants(graph, target);
  std::vector<Violation> violations =
      target.has_npu() ? KeepByRequest(graph, options, report) : KeepAllOnCpu(graph);
  violations.insert(violations.end(), barred.begin(), barred.end());
  if (target.has_npu()) plan.clusters = Legalize(graph, constants, target, level, violations);

  NFORGE_RETURN_IF_ERROR(checkpoint("partition"));
  plan.partitioning =
      PartitionClusters(graph, plan.clusters, options.allow_no_op_partitions(), violations);
  NFORGE_RETURN_IF_ERROR(Verify(graph, plan.partitioning));
  plan.cpu = FindCpuProgram(graph, plan.partitioning, options.quantized_io());
  if (target.has_npu()) WarnIfNotQuantized(graph, report);
  DescribeModel(graph, plan.cpu, options.quantized_io(), report);
  DescribeFallbacks(graph, target, level, std::move(violations), report);

  PartitionDescriber describer(graph, constants, plan.clusters, target, report);
  const bool runtime_converts = options.layout_conversion() == v1::LAYOUT_CONVERSION_RUNTIME;
  for (const Partition& partition : plan.partitioning.partitions) {
    NFORGE_RETURN_IF_ERROR(checkpoint("codegen"));
    NFORGE_ASSIGN_OR_RETURN(
        const CompiledPartition compiled,
        GenerateCode(graph, partition, plan.clusters, target, runtime_converts));
    result.artifacts.push_back(
        {absl::StrCat("partition_", result.artifacts.size(), ".tflite"), compiled.model.bytes});
    describer.Add(partition, compiled, result.artifacts.back().name);
    v1::Totals& totals = *report.mutable_totals();
    totals.set_least_npu_seconds(totals.least_npu_seconds() +
                                 static_cast<double>(report.partitions().rbegin()->macs()) /
                                     target.macs_per_second);
  }
  return plan;
}

}  // namespace nforge::core
