#include "core/driver/plan.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/backend/whole_model/write_document.h"
#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/evaluate/fold.h"
#include "core/frontend/float_layers.h"
#include "core/frontend/litert/edit_document.h"
#include "core/frontend/proto/import_graph.h"
#include "core/frontend/spelling/edit_graph.h"
#include "core/frontend/torch/functionalize.h"
#include "core/graph/aten_names.h"
#include "core/graph/print_graph.h"
#include "core/passes/legalize/keep_on_cpu.h"
#include "core/passes/legalize/lost_operands.h"
#include "core/passes/partition/link_clusters.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"
#include "neutron/v1/quantized.pb.h"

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

// A .tflite still lends its ports, its signatures and its carried operators.
absl::Status KeepOriginal(const SharedBytes& file, const v1::QuantizedModel& quantized,
                          TranslatedFile& translated) {
  litert::Original& original = translated.original.emplace();
  NFORGE_ASSIGN_OR_RETURN(original.document, litert::ReadDocument(file));
  evaluate::ResolveShapes(original.document.subgraphs[0], evaluate::Folding::kSizes);
  original.nodes.assign(quantized.tensor_nodes().begin(), quantized.tensor_nodes().end());
  return absl::OkStatus();
}

absl::StatusOr<VerifiedGraph> LoadQuantized(const Model& model, GraphStorage& storage,
                                            Pipeline& pipeline) {
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("import"));
  const v1::QuantizedModel& quantized = *model.quantized;
  Translation& translation = storage.translated.emplace().translation;
  for (const v1::QuantizedModel::Source& source : quantized.sources())
    translation.sources.push_back({source.name(), source.op(), source.position(), source.leader()});
  translation.output_names.assign(quantized.output_names().begin(), quantized.output_names().end());
  translation.warnings.assign(quantized.warnings().begin(), quantized.warnings().end());
  if (IsLiteRt(model.file.view()))
    NFORGE_RETURN_IF_ERROR(KeepOriginal(model.file, quantized, *storage.translated));
  NFORGE_ASSIGN_OR_RETURN(Graph graph, ImportGraph(quantized.graph(), {}));
  translation.Label(graph);
  absl::flat_hash_map<std::string_view, std::string_view> modules;
  for (int i = 0; model.graph && i < model.graph->nodes_size(); ++i)
    modules[model.graph->nodes(i).name()] = model.graph->nodes(i).origin().module();
  for (Node& node : graph.nodes) {
    node.is_edited = node.op != kCarriedOp;
    node.module = modules[node.name];
  }
  pipeline.Made([&graph] { return ToText(graph); });
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("verify_graph"));
  absl::StatusOr<VerifiedGraph> verified = VerifiedGraph::Verify(std::move(graph));
  return verified.ok() ? std::move(verified)
                       : absl::InternalError(absl::StrCat("the quantizer wrote a bad graph: ",
                                                          verified.status().message()));
}

absl::Status RunLegalize(const VerifiedGraph& graph, const FoldedConstants& constants,
                         const v1::CompileOptions& options, std::vector<Violation>& violations,
                         Plan& plan, Pipeline& pipeline) {
  const Target& target = *FindTarget(options.target());
  if (!target.has_npu()) return absl::OkStatus();
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("find_clusters"));
  NFORGE_ASSIGN_OR_RETURN(
      plan.clusters,
      Legalize(graph, constants, target, LevelOf(options.rewrites()), violations, pipeline));
  return absl::OkStatus();
}

// For each node, the lowest level above the options' at which it is on the NPU, or else kNone. A
// node may break further rules once the first is out of its way, so only trying tells.
absl::StatusOr<std::vector<RewriteLevel>> FindHelpfulLevels(const VerifiedGraph& graph,
                                                            const FoldedConstants& constants,
                                                            const v1::CompileOptions& options,
                                                            std::span<const Violation> violations,
                                                            const Pipeline& pipeline) {
  std::vector<RewriteLevel> levels(graph.size(), RewriteLevel::kNone);
  const Target& target = *FindTarget(options.target());
  for (const RewriteLevel level : {RewriteLevel::kAll, RewriteLevel::kExact}) {
    if (level <= LevelOf(options.rewrites()) || violations.empty() || !target.has_npu()) break;
    v1::Report ignored;
    std::vector<Violation> left = KeepByRequest(graph, options, ignored);
    Pipeline quiet = pipeline.OnlyChecking();
    CostLimit::Renew();
    NFORGE_ASSIGN_OR_RETURN(const std::vector<Cluster> clusters,
                            Legalize(graph, constants, target, level, left, quiet));
    PartitionClusters(graph, clusters, options.allow_no_op_partitions(), left);
    std::vector<bool> stays(graph.size());
    for (const Violation& violation : left) stays[graph.LeaderOf(violation.node)] = true;
    for (NodeId id = 0; id < graph.size(); ++id) levels[id] = stays[id] ? levels[id] : level;
  }
  return levels;
}

absl::Status RunPartition(const VerifiedGraph& graph, const FoldedConstants& constants,
                          const v1::CompileOptions& options, std::vector<Violation> violations,
                          Plan& plan, Pipeline& pipeline) {
  pipeline.Enter("partition");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("partition"));
  plan.partitioning =
      PartitionClusters(graph, plan.clusters, options.allow_no_op_partitions(), violations);
  pipeline.Made([&plan] { return ToText(plan.partitioning, plan.clusters); });
  NFORGE_RETURN_IF_ERROR(Verify(graph, plan.partitioning));
  plan.cpu = FindCpuProgram(graph, plan.partitioning, options.quantized_io());

  NFORGE_RETURN_IF_ERROR(pipeline.Begin("describe_graph"));
  const Target& target = *FindTarget(options.target());
  v1::Report& report = plan.result.report;
  if (target.has_npu() && (graph[0].source_op.empty() || graph[0].source_op.starts_with("aten.")))
    WarnIfNotQuantized(graph, report);
  DescribeModel(graph, plan.cpu, options.quantized_io(), report);
  DescribeWholeLayers(graph, target, violations, report);
  NFORGE_ASSIGN_OR_RETURN(const std::vector<RewriteLevel> helpful_levels,
                          FindHelpfulLevels(graph, constants, options, violations, pipeline));
  DescribeFallbacks(graph, plan.cpu, target, helpful_levels, std::move(violations), report);
  return absl::OkStatus();
}

absl::Status RunCodegen(const VerifiedGraph& graph, const FoldedConstants& constants,
                        const v1::CompileOptions& options, ScratchGoal goal, Plan& plan,
                        Pipeline& pipeline) {
  pipeline.Enter("codegen");
  Target target = *FindTarget(options.target());
  if (options.tflite()) target.max_transpose_rank = kMaxMicroRank;
  const PassSettings settings = {target,
                                 options.layout_conversion() == v1::LAYOUT_CONVERSION_RUNTIME,
                                 options.tflite(), goal, options.rewrites() == v1::REWRITES_NONE};
  std::vector<Artifact>& artifacts = plan.result.artifacts;
  PartitionDescriber describer(graph, constants, plan.clusters, settings.target,
                               plan.result.report);
  for (const Partition& partition : plan.partitioning.partitions) {
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("link"));
    ir::Program program = LinkClusters(graph, partition, plan.clusters);
    NFORGE_RETURN_IF_ERROR(pipeline.Made(program));
    NFORGE_ASSIGN_OR_RETURN(const CompiledPartition compiled,
                            GenerateCode(std::move(program), graph, settings, pipeline));
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("describe_partition"));
    artifacts.push_back(
        {absl::StrCat("partition_", artifacts.size(), ".tflite"), compiled.model.bytes});
    describer.Add(partition, compiled, artifacts.back().name);
    plan.pieces.push_back(
        {compiled.model.bytes, compiled.program.inputs, compiled.program.outputs});
  }
  // A whole model or a program copies them once more.
  const v1::Totals& totals = plan.result.report.totals();
  pipeline.PageOut(totals.weight_bytes() + totals.cpu_constant_bytes());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<VerifiedGraph> LoadGraph(const Model& model, const v1::CompileOptions& options,
                                        GraphStorage& storage, Pipeline& pipeline,
                                        bool takes_float) {
  pipeline.Enter("import");
  if (model.quantized && options.has_calibration()) return LoadQuantized(model, storage, pipeline);
  const Translation* translation = nullptr;
  if (!model.graph) {
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("translate"));
    NFORGE_ASSIGN_OR_RETURN(
        TranslatedFile translated,
        TranslateFile(model.file, options, takes_float || options.target() == "cpu"));
    translation = &storage.translated.emplace(std::move(translated)).translation;
  }
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("import"));
  NFORGE_ASSIGN_OR_RETURN(Graph graph, translation != nullptr
                                           ? ImportGraph(translation->graph, translation->blobs)
                                           : ImportGraph(*model.graph, model.blobs));
  if (translation != nullptr) {
    translation->Label(graph);
    KeepExcludedLayersInFloat(graph);
  }
  pipeline.Made([&graph] { return ToText(graph); });

  NFORGE_RETURN_IF_ERROR(pipeline.Begin("functionalize"));
  const v1::Graph* message = model.graph.get();
  if (message != nullptr && HasVisibleMutation(graph)) {
    message = &storage.rewritten;
    NFORGE_ASSIGN_OR_RETURN(storage.rewritten, Functionalize(*model.graph, graph));
    NFORGE_ASSIGN_OR_RETURN(graph, ImportGraph(storage.rewritten, model.blobs));
  }
  if (message != nullptr && spelling::ChangesEdges(options)) {
    try {
      storage.edited = spelling::WithOtherEdges(*message, graph, options);
    } catch (const Refusal& refusal) {
      return absl::InvalidArgumentError(refusal.what());
    }
    message = &storage.edited;
    NFORGE_ASSIGN_OR_RETURN(graph, ImportGraph(*message, model.blobs));
  }
  DropViewStrides(graph);
  pipeline.Made([&graph] { return ToText(graph); });

  NFORGE_RETURN_IF_ERROR(pipeline.Begin("verify_graph"));
  NFORGE_ASSIGN_OR_RETURN(VerifiedGraph verified, VerifiedGraph::Verify(std::move(graph)));
  // A caller that gets only partitions runs the rest of the graph as it has it.
  const bool writes_all = options.tflite() || options.program() != v1::PROGRAM_KIND_UNSPECIFIED;
  if (model.graph && spelling::HasDefinedCalls(verified)) {
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("spell"));
    storage.spelled = spelling::SpellGraph(*message, verified, !writes_all);
    NFORGE_ASSIGN_OR_RETURN(graph, ImportGraph(storage.spelled.graph, storage.spelled.blobs));
    storage.spelled.Label(graph);
    pipeline.Made([&graph] { return ToText(graph); });
    NFORGE_ASSIGN_OR_RETURN(verified, VerifiedGraph::Verify(std::move(graph)));
  }
  storage.warnings = RescueLostOperands(
      verified, writes_all && !options.quantized_io() && options.rewrites() == v1::REWRITES_ALL);
  return verified;
}

absl::StatusOr<Model> WithEditedFile(Model model, const v1::CompileOptions& options) try {
  if (!spelling::ChangesEdges(options) || !IsLiteRt(model.file.view())) return model;
  NFORGE_ASSIGN_OR_RETURN(litert::Document document, litert::ReadDocument(model.file));
  Require(document.lost.empty(), "the model has ", document.lost,
          ", so it cannot be cut or get other ports");
  evaluate::ResolveShapes(document.subgraphs[0], evaluate::Folding::kSizes);
  litert::ChangeEdges(document, options);
  NFORGE_ASSIGN_OR_RETURN(model.file, whole::WriteDocument(document));
  return model;
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

void DescribeTranslation(const GraphStorage& storage, v1::Report& report) {
  report.mutable_warnings()->Add(storage.warnings.begin(), storage.warnings.end());
  if (!storage.translated) return;
  const Translation& translation = storage.translated->translation;
  report.mutable_warnings()->Add(translation.warnings.begin(), translation.warnings.end());
  for (int i = 0; i < report.outputs_size(); ++i)
    report.mutable_outputs(i)->set_name(translation.output_names[i]);
}

absl::StatusOr<Plan> MakePlan(const VerifiedGraph& graph, const v1::CompileOptions& options,
                              std::span<const Violation> barred, Pipeline& pipeline,
                              ScratchGoal goal) {
  const Target& target = *FindTarget(options.target());
  CostLimit::Renew();
  Plan plan;
  pipeline.Enter("legalize");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("fold_constants"));
  const FoldedConstants constants(graph, target);
  std::vector<Violation> violations =
      target.has_npu() ? KeepByRequest(graph, options, plan.result.report) : KeepAllOnCpu(graph);
  violations.insert(violations.end(), barred.begin(), barred.end());
  NFORGE_RETURN_IF_ERROR(RunLegalize(graph, constants, options, violations, plan, pipeline));
  NFORGE_RETURN_IF_ERROR(
      RunPartition(graph, constants, options, std::move(violations), plan, pipeline));
  NFORGE_RETURN_IF_ERROR(RunCodegen(graph, constants, options, goal, plan, pipeline));
  return plan;
}

absl::Status AddCpuPieces(const VerifiedGraph& graph, const FoldedConstants& constants, Plan& plan,
                          Pipeline& pipeline) {
  if (plan.result.report.totals().delegated_nodes() ==
      plan.result.report.totals().computing_nodes())
    return absl::OkStatus();
  std::vector<Violation> ignored;
  NFORGE_ASSIGN_OR_RETURN(
      std::vector<Cluster> clusters,
      Legalize(graph, constants, LiteRtKernels(), RewriteLevel::kExact, ignored, pipeline));
  for (int index = 0; index < std::ssize(clusters); ++index) {
    const Cluster& cluster = clusters[index];
    const ir::Program& sketch = cluster.program;
    // With several of both, something between an output and an input might have to run first.
    if (!std::ranges::all_of(cluster.nodes, [&](NodeId id) { return plan.cpu.runs[id]; }) ||
        std::ranges::none_of(cluster.nodes, [&](NodeId id) { return graph.IsComputing(id); }) ||
        (sketch.inputs.size() > 1 && sketch.outputs.size() > 1))
      continue;
    Partition part = {{index}};
    for (const ir::Port& port : sketch.inputs) part.inputs.push_back(port.node);
    for (const ir::Port& port : sketch.outputs) part.outputs.push_back(port.node);
    NFORGE_ASSIGN_OR_RETURN(const CompiledPartition compiled,
                            GenerateCode(LinkClusters(graph, part, clusters), graph,
                                         {.target = LiteRtKernels(), .for_micro = true}, pipeline));
    plan.pieces.push_back(
        {compiled.model.bytes, compiled.program.inputs, compiled.program.outputs, cluster.nodes});
  }
  return absl::OkStatus();
}

}  // namespace nforge::core
