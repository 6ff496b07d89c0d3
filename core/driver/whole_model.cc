#include "core/driver/whole_model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/backend/litert/generate_code.h"
#include "core/backend/neutron/known_failures.h"
#include "core/backend/whole_model/after_conversion.h"
#include "core/backend/whole_model/board_forms.h"
#include "core/backend/whole_model/channel_axes.h"
#include "core/backend/whole_model/cpu_time.h"
#include "core/backend/whole_model/micro.h"
#include "core/backend/whole_model/write_document.h"
#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/memory_fit.h"
#include "core/passes/partition/link_clusters.h"
#include "core/passes/partition/schedule.h"
#include "core/report/describe.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

// For the edges that the options make channels-last, by the node that is passed.
std::vector<bool> ChooseChannelsLast(const VerifiedGraph& graph, const CpuProgram& cpu,
                                     const v1::CompileOptions& options, v1::Report& report) {
  std::vector<bool> chosen = options.layout_conversion() == v1::LAYOUT_CONVERSION_RUNTIME
                                 ? whole::FindChannelsFirstImages(graph)
                                 : std::vector<bool>(graph.size());
  for (int i = 0; i < report.inputs_size(); ++i)
    report.mutable_inputs(i)->set_channels_last(chosen[cpu.inputs[i].passed]);
  for (int i = 0; i < report.outputs_size(); ++i)
    report.mutable_outputs(i)->set_channels_last(chosen[cpu.outputs[i].passed]);
  return chosen;
}

absl::Status AvoidKnownFailures(litert::Document& document, const Target& target,
                                bool for_old_flow) try {
  HideKnownFailures(document, target);
  if (target.family != NpuFamily::kNeutronS) whole::FitBoardKernels(document);
  if (for_old_flow) PadTransposesForOldFlow(document);
  return absl::OkStatus();
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(absl::StrCat("not a valid LiteRT model: ", refusal.what()));
}

void EstimateAfterConversion(const whole::AssembledModel& model, const Target& target,
                             v1::Report& report) {
  if (target.family != NpuFamily::kNeutronC) return;
  std::vector<int64_t> scratch;
  for (const v1::Partition& partition : report.partitions())
    scratch.push_back(static_cast<int64_t>(partition.scratch_bytes()));
  const litert::Document outline = whole::AfterConversion(model, scratch);
  report.mutable_whole_model()->set_converted_arena_bytes(whole::ArenaOf(outline).total_bytes);
  DescribeCpuTime(outline, target, report);
}

// The compiler's own model has none, but the converter's may, and one that was not rewritten.
void WarnOfWrongKernels(litert::Document document, v1::Report& report) try {
  const std::set<std::string> operators = whole::FitBoardKernels(document);
  if (operators.empty()) return;
  AddWarning(report, "wrong_micro_kernel",
             absl::StrCat("NXP's TFLite Micro lacks ", absl::StrJoin(operators, ", "),
                          " in the form that the model has, or gives wrong results for it. ",
                          report.has_microcode() ? "Check the outputs on the board."
                                                 : "With rewrites, the compiler avoids that."));
} catch (const Refusal& refusal) {
  AddWarning(report, "wrong_micro_kernel",
             absl::StrCat("The model is damaged: ", Printable(refusal.what(), 500), "."));
}

}  // namespace

void DescribeCpuTime(const litert::Document& converted, const Target& target, v1::Report& report) {
  double total = 0;
  for (const auto& [op, name, instructions] : whole::CountInstructions(converted)) {
    v1::CpuStep& step = *report.add_cpu_steps();
    step.set_op(Printable(op.name()));
    step.set_node(Printable(whole::NameWithoutNumber(name), 4096));
    step.set_estimated_seconds(instructions / target.clock_hz);
    total += instructions;
  }
  report.mutable_totals()->set_estimated_cpu_seconds(total / target.clock_hz);
}

void DescribeHeldTensors(const whole::AssembledModel& model, const v1::Report& report,
                         v1::WholeModel& described) {
  absl::flat_hash_set<std::string_view> listed;
  for (int index = 0; index < report.partitions_size(); ++index) {
    const auto add = [&](const v1::HeldTensor& held, std::string_view node) {
      const int in_whole = model.piece_tensors[index][held.index()];
      if (in_whole < 0 || !listed.insert(node).second) return;
      (*described.add_tensors() = held).set_index(in_whole);
    };
    const v1::Partition& partition = report.partitions(index);
    for (int i = 0; i < partition.inputs_size(); ++i) {
      // A partition's first tensors are its inputs.
      v1::HeldTensor input;
      input.set_node(partition.inputs(i).node());
      input.set_index(i);
      for (const int64_t axis :
           partition.inputs(i).channels_last() ? ChannelsLast() : Permutation())
        input.add_dim_order(static_cast<int32_t>(axis));
      add(input, partition.inputs(i).node());
    }
    for (const v1::HeldTensor& held : partition.tensors()) add(held, held.node());
  }
}

// Weights that were converted for the graph, as from uint8, are in the pieces by now. A document
// may still borrow other constants from it.
void DropUnused(Blobs& blobs, const litert::Document& document) {
  std::set<const char*> used;
  for (const litert::Document::Subgraph& subgraph : document.subgraphs) {
    for (const litert::Document::Tensor& tensor : subgraph.tensors) used.insert(tensor.data.data());
  }
  absl::erase_if(blobs, [&used](const auto& blob) {
    const char* const start = blob.second.data();
    return used.lower_bound(start) == used.lower_bound(start + blob.second.size());
  });
}

absl::StatusOr<WholeModel> CompileWholeModel(const Model& model, v1::CompileOptions options,
                                             Pipeline& pipeline, ScratchGoal goal,
                                             bool for_old_flow) {
  options.set_tflite(true);
  GraphStorage storage;
  NFORGE_ASSIGN_OR_RETURN(const VerifiedGraph graph, LoadGraph(model, options, storage, pipeline));
  const Translation* translation = storage.translated ? &storage.translated->translation : nullptr;
  const litert::Original* original =
      storage.translated && storage.translated->original ? &*storage.translated->original : nullptr;
  NFORGE_ASSIGN_OR_RETURN(Plan plan, MakePlan(graph, options, {}, pipeline, goal));
  v1::Report& report = plan.result.report;
  NFORGE_RETURN_IF_ERROR(ExplainMemory(graph, options, pipeline, report));
  DescribeTranslation(storage, report);
  if (original != nullptr && !options.has_calibration() &&
      (options.rewrites() == v1::REWRITES_NONE || !original->document.lost.empty())) {
    if (options.rewrites() == v1::REWRITES_NONE)
      return WholeModel{std::move(plan.result), model.file};
    options.set_rewrites(v1::REWRITES_NONE);
    NFORGE_ASSIGN_OR_RETURN(WholeModel untouched, CompileWholeModel(model, options, pipeline));
    AddWarning(untouched.result.report, "not_rewritten",
               absl::StrCat("The model has ", original->document.lost,
                            ", which the compiler cannot write. It stays as it is."));
    return untouched;
  }

  pipeline.Enter("program");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("assemble_model"));
  const FoldedConstants constants(graph, LiteRtKernels());
  if (original == nullptr || options.has_calibration())
    NFORGE_RETURN_IF_ERROR(AddCpuPieces(graph, constants, plan, pipeline));
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("assemble_model"));
  const std::vector<bool> channels_last = ChooseChannelsLast(graph, plan.cpu, options, report);
  const auto assemble = [&](const CpuProgram& cpu) {
    return whole::AssembleModel({graph, constants, plan.partitioning, cpu, plan.pieces, translation,
                                 original, channels_last});
  };
  NFORGE_ASSIGN_OR_RETURN(whole::AssembledModel assembled, assemble(plan.cpu));
  if (const std::optional<CpuProgram> other = WithLowerPeak(graph, plan.partitioning, plan.cpu)) {
    absl::StatusOr<whole::AssembledModel> reordered = assemble(*other);
    if (reordered.ok() && whole::ArenaOf(reordered->document).planned_bytes <
                              whole::ArenaOf(assembled.document).planned_bytes)
      assembled = *std::move(reordered);
  }
  DescribeHeldTensors(assembled, report, *report.mutable_whole_model());
  const Target& target = *FindTarget(options.target());
  EstimateAfterConversion(assembled, target, report);
  if (options.rewrites() != v1::REWRITES_NONE)
    NFORGE_RETURN_IF_ERROR(AvoidKnownFailures(assembled.document, target, for_old_flow));
  if (storage.translated) DropUnused(storage.translated->translation.blobs, assembled.document);
  pipeline.PageOut(report.totals().weight_bytes() + report.totals().cpu_constant_bytes());
  NFORGE_ASSIGN_OR_RETURN(SharedBytes file, whole::WriteDocument(assembled.document));
  return WholeModel{std::move(plan.result), std::move(file)};
}

absl::Status AddFirmwareFiles(const SharedBytes& deployed, const v1::CompileOptions& options,
                              CompileResult& result) {
  NFORGE_ASSIGN_OR_RETURN(const litert::Document document, litert::ReadDocument(deployed));
  const whole::MicroNeeds needs = whole::FindMicroNeeds(document);
  v1::WholeModel& described = *result.report.mutable_whole_model();
  described.mutable_operators()->Add(needs.operators.begin(), needs.operators.end());
  described.mutable_missing_kernels()->Add(needs.missing_kernels.begin(),
                                           needs.missing_kernels.end());
  described.set_arena_bytes(needs.arena.total_bytes);
  described.set_planned_bytes(needs.arena.planned_bytes);
  const pte::FirmwareName name(options.name());
  described.set_op_resolver(name.Fill("@model@_op_resolver.h"));
  if (FamilyOf(options.target()) != NpuFamily::kNeutronS)
    WarnOfWrongKernels(document, result.report);
  result.artifacts.push_back(
      {described.op_resolver(), SharedBytes(whole::WriteOpResolver(needs, name))});
  if (!needs.missing_kernels.empty() && FamilyOf(options.target()) != NpuFamily::kNeutronS) {
    AddWarning(
        result.report, "no_micro_kernel",
        absl::StrCat("TFLite Micro has no kernel for ",
                     Printable(absl::StrJoin(needs.missing_kernels, ", "), 500),
                     result.report.has_microcode()
                         ? ". The firmware must bring its own."
                         : ". Unless NXP's converter takes it, the firmware must bring its own."));
  }
  if (!options.c_header()) return absl::OkStatus();
  // A C header spells each byte with five.
  CostLimit::Keep(std::ssize(deployed.view()), 5);
  described.set_c_header(name.Fill("@model@_tflite.h"));
  result.artifacts.push_back(
      {described.c_header(),
       SharedBytes(whole::WriteCHeader(deployed.view(), needs,
                                       result.report.memory().payloads().bytes() > 0, name))});
  return absl::OkStatus();
}

}  // namespace nforge::core
