#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/backend/neutron/payload.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/compilations.h"
#include "core/driver/emit_program.h"
#include "core/driver/memory_fit.h"
#include "core/driver/recovery.h"
#include "core/driver/runnables.h"
#include "core/report/budgets.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

// Each round moves operators to the CPU, and converts the partitions that this gives.
constexpr int kMaxRounds = 8;

absl::StatusOr<SharedBytes> MakePayload(std::string_view model, const Conversion& conversion,
                                        v1::Partition& partition) {
  NFORGE_ASSIGN_OR_RETURN(const litert::ModelView original, litert::ReadModel(model));
  NFORGE_ASSIGN_OR_RETURN(const litert::ModelView converted,
                          litert::ReadModel(conversion.model.view()));
  NFORGE_ASSIGN_OR_RETURN(const std::vector<NeutronGraph> graphs, ReadNeutronGraphs(converted));
  NFORGE_ASSIGN_OR_RETURN(PortMap ports, MatchPorts(original, converted, graphs.at(0)));
  for (PortMap::Port& port : ports.inputs)
    port.channels_last = partition.inputs(port.position).channels_last();
  for (PortMap::Port& port : ports.outputs)
    port.channels_last = partition.outputs(port.position).channels_last();
  SharedBytes payload(WritePayload(ports, graphs[0]));
  NFORGE_RETURN_IF_ERROR(ReadPayload(payload.view()).status());
  *partition.mutable_microcode() = graphs[0].figures;
  return payload;
}

// Only the SDK knows the files' format.
std::string MergeCommand(const v1::Report& report) {
  std::string command =
      "python -m eiq_neutron_sdk.neutron_library_utils.merge_kernel_selection_code -input-files";
  for (const v1::Partition& partition : report.partitions())
    absl::StrAppend(&command, " ", partition.kernel_selection());
  return command + " -output-file kernel_selection.c";
}

class CompilationOfGraph final : public Compilation {
 public:
  CompilationOfGraph(Model model, v1::CompileOptions options, v1::ConverterInfo converter)
      : Compilation(std::move(model), std::move(options), std::move(converter)) {}

 private:
  void PreferConvertersTime(const v1::Partition& partition, v1::Totals& totals) const {
    const double clock_hz = FindTarget(options_.target())->clock_hz;
    if (!partition.estimates().has_cycles() || clock_hz == 0) return;
    double seconds = static_cast<double>(partition.estimates().cycles()) / clock_hz;
    for (const v1::Layer& layer : partition.layers()) seconds -= layer.estimated_seconds();
    totals.set_estimated_npu_seconds(totals.estimated_npu_seconds() + seconds);
  }

  absl::StatusOr<Step> Continue(std::vector<Conversion> conversions, Pipeline& pipeline) override {
    if (!graph_) {
      NFORGE_ASSIGN_OR_RETURN(VerifiedGraph graph, LoadGraph(model_, options_, storage_, pipeline));
      graph_ = std::make_unique<VerifiedGraph>(std::move(graph));
    }
    ledger_.Record(std::move(conversions));
    while (true) {
      if (!plan_) {
        if (recovery_) NFORGE_RETURN_IF_ERROR(recovery_->Search(pipeline));
        if (!ledger_.wanted().empty()) return ledger_.wanted();
        NFORGE_RETURN_IF_ERROR(Replan(pipeline));
      }
      std::vector<const Conversion*> outcomes;
      for (const Artifact& model : plan_->result.artifacts) {
        if (!converter_.version().empty()) outcomes.push_back(ledger_.Find(model.data));
      }
      if (!ledger_.wanted().empty()) return ledger_.wanted();
      NFORGE_ASSIGN_OR_RETURN(const bool any_failed, SuspectFailures(outcomes));
      if (!any_failed) {
        NFORGE_ASSIGN_OR_RETURN(const bool is_final, Finish(outcomes, pipeline));
        if (is_final) return std::move(plan_->result);
      }
      plan_.reset();
    }
  }

  absl::Status Replan(Pipeline& pipeline) {
    do {
      std::vector<Violation> barred = old_flow_;
      if (recovery_)
        barred.insert(barred.end(), recovery_->blamed().begin(), recovery_->blamed().end());
      NFORGE_ASSIGN_OR_RETURN(Plan plan,
                              MakePlan(*graph_, options_, barred, pipeline, fit_.goal()));
      plan_ = std::make_unique<Plan>(std::move(plan));
    } while (AvoidsOldFlow(options_, converter_) && BarMiscompiledTransposes());
    if (recovery_ && plan_->partitioning.partitions.empty())
      return absl::AbortedError(absl::StrCat("no part of the model converts: ", first_failure_));
    if (converter_.version().empty() || options_.report_missed_budgets()) return absl::OkStatus();
    // The other budgets wait for the converter's own figures.
    v1::CompileOptions early;
    early.set_require_full_delegation(options_.require_full_delegation());
    v1::Report& report = plan_->result.report;
    const auto missed = FindMissedBudget(report, report, early, model_.graph.get());
    return missed ? absl::FailedPreconditionError(missed->message()) : absl::OkStatus();
  }

  // Whether the plan has any. The nodes that they serve then stay on the CPU.
  bool BarMiscompiledTransposes() {
    const size_t before = old_flow_.size();
    absl::flat_hash_set<std::string_view> names;
    for (int index = 0; index < std::ssize(plan_->pieces); ++index) {
      const absl::StatusOr<litert::ModelView> model =
          litert::ReadModel(plan_->pieces[index].model.view());
      for (const int layer : model.ok() ? MiscompiledByOldFlow(*model) : std::vector<int>())
        names.insert(plan_->result.report.partitions(index).layers(layer).node());
    }
    for (NodeId id = 0; id < graph_->size(); ++id) {
      if (plan_->partitioning.partition_of[id] >= 0 && names.contains((*graph_)[id].name))
        old_flow_.push_back({id, &rules::kOldFlow, OldFlowFault(converter_.version())});
    }
    return old_flow_.size() > before;
  }

  absl::StatusOr<bool> SuspectFailures(std::span<const Conversion* const> outcomes) {
    bool any = false;
    for (int index = 0; index < std::ssize(outcomes); ++index) {
      if (outcomes[index]->outcome == Conversion::kConverted) continue;
      const std::string failure = Explain(*outcomes[index]);
      // The same operators have been converted whole, so none of them is to blame.
      if (fit_.goal().bytes > 0) return TilesDoNotConvert(failure);
      if (options_.converter().no_recovery())
        return absl::AbortedError(
            absl::StrCat("partition ", index, " does not convert: ", failure));
      if (rounds_ == kMaxRounds) {
        return absl::AbortedError(absl::StrCat("operators were moved to the CPU ", kMaxRounds,
                                               " times, and still ", failure));
      }
      if (!recovery_) {
        recovery_ = std::make_unique<Recovery>(*graph_, options_, ledger_);
        first_failure_ = failure;
      }
      recovery_->Suspect(*plan_, index, *outcomes[index]);
      any = true;
    }
    rounds_ += any ? 1 : 0;
    return any;
  }

  absl::Status WarnOfOldFlow(int index, CompileResult& result) const {
    NFORGE_ASSIGN_OR_RETURN(const litert::ModelView model,
                            litert::ReadModel(result.artifacts[index].data.view()));
    for (const int layer : MiscompiledByOldFlow(model)) {
      AddWarning(result.report, "old_flow", OldFlowWarning(converter_.version()),
                 result.report.partitions(index).layers(layer).node());
    }
    return absl::OkStatus();
  }

  // False if a tighter plan is to be tried.
  absl::StatusOr<bool> Finish(std::span<const Conversion* const> conversions, Pipeline& pipeline) {
    pipeline.Enter("program");
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("write_program"));
    CompileResult& result = plan_->result;
    v1::Report& report = result.report;
    report.set_target(options_.target());
    for (int index = 0; index < std::ssize(conversions); ++index) {
      v1::Partition& partition = *report.mutable_partitions(index);
      const absl::StatusOr<SharedBytes> payload =
          MakePayload(result.artifacts[index].data.view(), *conversions[index], partition);
      if (!payload.ok()) return absl::InternalError(payload.status().message());
      if (RunsOldFlow(converter_)) NFORGE_RETURN_IF_ERROR(WarnOfOldFlow(index, result));
      const std::string stem = absl::StrCat("partition_", index);
      partition.set_payload(stem + ".payload");
      partition.set_payload_bytes(payload->size());
      result.artifacts.push_back({partition.payload(), *payload});
      AddConverterFiles(*conversions[index], options_.converter(), stem, partition, result);
      PreferConvertersTime(partition, *report.mutable_totals());
      report.set_has_microcode(true);
      report.set_converter_version(converter_.version());
    }
    if (recovery_) {
      result.repeatable = false;
      AddWarning(report, "converter_recovery",
                 absl::StrCat(Counted(recovery_->blamed().size(), "operator"),
                              " had to move to the CPU, because ", first_failure_, "."),
                 (*graph_)[recovery_->blamed().front().node].name);
    }
    if (options_.converter().kernel_selection() && conversions.size() > 1)
      report.set_merge_kernel_selection(MergeCommand(report));
    DescribeTranslation(storage_, report);
    absl::StatusOr<pte::Program> program =
        AssembleAndMeasure(*graph_, plan_->partitioning, plan_->cpu, options_, result);
    if (fit_.Tighten(report, report)) return false;
    NFORGE_RETURN_IF_ERROR(fit_.Conclude(report, result, model_.graph.get()));
    NFORGE_RETURN_IF_ERROR(EmitProgram(std::move(program), options_, result));
    NFORGE_RETURN_IF_ERROR(ExplainMemory(*graph_, options_, pipeline, report));
    NFORGE_RETURN_IF_ERROR(
        Validate([this] { return JoinPartitions(*graph_, *plan_); }, pipeline, result));
    return true;
  }

  MemoryFit fit_{options_};
  GraphStorage storage_;
  std::unique_ptr<VerifiedGraph> graph_;
  ConversionLedger ledger_;
  // Null while the nodes to blame are being sought.
  std::unique_ptr<Plan> plan_;
  // Null until a conversion fails.
  std::unique_ptr<Recovery> recovery_;
  std::vector<Violation> old_flow_;
  std::string first_failure_;
  int rounds_ = 0;
};

}  // namespace

std::unique_ptr<Compilation> GraphCompilation(Model model, v1::CompileOptions options,
                                              v1::ConverterInfo converter) {
  // The runtime then transposes at the partitions' edges, where most transposes are.
  if (AvoidsOldFlow(options, converter))
    options.set_layout_conversion(v1::LAYOUT_CONVERSION_RUNTIME);
  return std::make_unique<CompilationOfGraph>(std::move(model), std::move(options),
                                              std::move(converter));
}

}  // namespace nforge::core
