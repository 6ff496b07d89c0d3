#include "core/compiler.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/codegen/codegen.h"
#include "core/emit_program.h"
#include "core/graph/aten_names.h"
#include "core/import/functionalize.h"
#include "core/import/import_graph.h"
#include "core/legalize/keep_on_cpu.h"
#include "core/options.h"
#include "core/report/budgets.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"
#include "core/version.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

constexpr uint32_t kReportFormatVersion = 1;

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

// `rewritten` keeps a graph alive that had to be made.
absl::StatusOr<VerifiedGraph> Load(const v1::Graph& message, v1::Graph& rewritten) {
  NFORGE_ASSIGN_OR_RETURN(Graph graph, ImportGraph(message));
  if (HasVisibleMutation(graph)) {
    NFORGE_ASSIGN_OR_RETURN(rewritten, Functionalize(message, graph));
    NFORGE_ASSIGN_OR_RETURN(graph, ImportGraph(rewritten));
  }
  DropViewStrides(graph);
  return VerifiedGraph::Verify(std::move(graph));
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

absl::StatusOr<CompileResult> Compile(const v1::Graph& message,
                                      const v1::CompileOptions& given_options) {
  NFORGE_ASSIGN_OR_RETURN(const v1::CompileOptions options, NormalizeOptions(given_options));
  const Target& target = *FindTarget(options.target());
  const RewriteLevel level = LevelOf(options.rewrites());
  CompileResult result;
  v1::Report& report = result.report;
  report.set_format_version(kReportFormatVersion);
  report.set_target(target.name);
  report.set_compiler_version(absl::StrCat(kVersion, "+", BuildId()));

  v1::Graph rewritten;
  NFORGE_ASSIGN_OR_RETURN(const VerifiedGraph graph, Load(message, rewritten));
  const FoldedConstants constants(graph, target);
  std::vector<Violation> violations =
      target.has_npu ? KeepByRequest(graph, options, report) : KeepAllOnCpu(graph);
  std::vector<Cluster> clusters;
  if (target.has_npu) clusters = Legalize(graph, constants, target, level, violations);
  const Partitioning partitioning =
      PartitionClusters(graph, clusters, options.allow_no_op_partitions(), violations);
  NFORGE_RETURN_IF_ERROR(Verify(graph, partitioning));

  const CpuProgram cpu = FindCpuProgram(graph, partitioning, options.quantized_io());
  if (target.has_npu) WarnIfNotQuantized(graph, report);
  DescribeModel(graph, cpu, options.quantized_io(), report);
  DescribeFallbacks(graph, target, level, std::move(violations), report);
  PartitionDescriber describer(graph, constants, clusters, report);
  const bool runtime_converts = options.layout_conversion() == v1::LAYOUT_CONVERSION_RUNTIME;
  for (const Partition& partition : partitioning.partitions) {
    NFORGE_ASSIGN_OR_RETURN(const CompiledPartition compiled,
                            GenerateCode(graph, partition, clusters, target, runtime_converts));
    result.artifacts.push_back(
        {absl::StrCat("partition_", result.artifacts.size(), ".tflite"), compiled.model.bytes});
    describer.Add(partition, compiled, result.artifacts.back().name);
  }
  NFORGE_RETURN_IF_ERROR(CheckBudgets(report, options));
  NFORGE_RETURN_IF_ERROR(EmitProgram(graph, partitioning, cpu, options, result));
  return result;
}

}  // namespace nforge
