#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/backend/neutron/known_failures.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/backend/whole_model/arena.h"
#include "core/backend/whole_model/write_document.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/compilations.h"
#include "core/driver/memory_fit.h"
#include "core/driver/options.h"
#include "core/driver/runnables.h"
#include "core/driver/whole_model.h"
#include "core/frontend/litert/translate.h"
#include "core/report/describe.h"
#include "core/report/describe_converted.h"
#include "core/report/memory_map.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;
using litert::ModelView;

// Of a failure, there are more than of any conversion.
std::pair<int, int> Leftovers(const Conversion& conversion) {
  const absl::StatusOr<ModelView> model = litert::ReadModel(conversion.model.view());
  return conversion.outcome == Conversion::kConverted && model.ok() ? CountLeftovers(*model)
                                                                    : std::pair(INT32_MAX, 0);
}

std::string InWords(const Conversion& conversion) {
  if (conversion.outcome != Conversion::kConverted) return Explain(conversion);
  const auto [operators, graphs] = Leftovers(conversion);
  return absl::StrCat("the converter made ", Counted(graphs, "NeutronGraph"), " and left ",
                      Counted(operators, "operator"), " on the CPU");
}

// The converter says only what it left. The compiler may know why.
void AddOwnReasons(const v1::Report& own, v1::Report& report) {
  absl::flat_hash_map<std::string_view, const v1::Fallback*> known;
  for (const v1::Fallback& fallback : own.fallbacks()) known[fallback.node()] = &fallback;
  for (v1::Fallback& fallback : *report.mutable_fallbacks()) {
    if (const auto found = known.find(fallback.node()); found != known.end())
      fallback.mutable_reasons()->MergeFrom(found->second->reasons());
  }
}

// What the file does not say of its inputs or outputs. By name, since the converter may reorder
// them.
void AddOwnFacts(const google::protobuf::RepeatedPtrField<v1::ModelTensor>& own,
                 google::protobuf::RepeatedPtrField<v1::ModelTensor>& edges) {
  absl::flat_hash_map<std::string_view, const v1::ModelTensor*> by_name;
  for (const v1::ModelTensor& edge : own) by_name.emplace(edge.name(), &edge);
  for (v1::ModelTensor& edge : edges) {
    const auto found = by_name.find(edge.name());
    if (found == by_name.end()) continue;
    edge.set_label(found->second->label());
    edge.set_channels_last(found->second->channels_last());
  }
}

// The converter gets the compiler's model. If that is not converted whole and the source is a
// .tflite, the source is converted too, and the better result is kept.
class CompilationOfWholeModel final : public Compilation {
 public:
  CompilationOfWholeModel(Model model, v1::CompileOptions options, v1::ConverterInfo converter)
      : Compilation(std::move(model), std::move(options), std::move(converter)) {}

 private:
  // Whether the source itself could go to the converter.
  bool is_litert() const { return IsLiteRt(model_.file.view()) && !options_.has_calibration(); }
  bool is_rewritten() const { return own_.file.data() != model_.file.data(); }

  absl::StatusOr<Step> Continue(std::vector<Conversion> conversions, Pipeline& pipeline) override {
    if (conversions.empty()) return Start(pipeline);
    pipeline.Enter("program");
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("read_litert"));
    if (!first_) {
      first_ = std::move(conversions[0]);
      const bool is_tiled = fit_.goal().bytes > 0;
      if (is_tiled && first_->outcome != Conversion::kConverted)
        return TilesDoNotConvert(Explain(*first_));
      if (is_litert() && is_rewritten() && !is_tiled && Leftovers(*first_) > std::pair(0, 1) &&
          FailuresOfOriginal().empty())
        return Convert(model_.file);
      return Finish(*first_, pipeline);
    }
    // A crash or a time-out may not happen again.
    is_repeatable_ = first_->outcome == Conversion::kConverted &&
                     conversions[0].outcome == Conversion::kConverted;
    if (Leftovers(*first_) <= Leftovers(conversions[0])) return Finish(*first_, pipeline);
    own_ = {.file = model_.file};
    AddWarning(own_.result.report, "original_is_better",
               absl::StrCat("This is the conversion of the model as it came, for which ",
                            InWords(conversions[0]), ". For the rewritten model, ",
                            InWords(*first_), ". --rewrites=none spares that run."));
    return Finish(conversions[0], pipeline);
  }

  absl::StatusOr<Step> Start(Pipeline& pipeline) {
    first_.reset();
    NFORGE_RETURN_IF_ERROR(Prepare(pipeline));
    NFORGE_RETURN_IF_ERROR(is_rewritten() ? DescribeEdges() : CheckUntouched());
    if (converter_.version().empty()) return FinishUnconverted(pipeline);
    return Convert(own_.file);
  }

  ModelsToConvert Convert(const SharedBytes& file) {
    digests_.push_back(HexSha256(file.view()));
    return {file};
  }

  absl::Status Prepare(Pipeline& pipeline) {
    const bool has_table = FindTarget(options_.target()) != nullptr,
               passes_on = is_litert() && !converter_.version().empty();
    if (!has_table && !passes_on) {
      absl::Status unknown = UnknownTarget(options_.target());
      if (!is_litert()) return unknown;
      return absl::FailedPreconditionError(absl::StrCat(
          unknown.message(), ". Name a converter with --converter, here or on the daemon"));
    }
    if (IsLiteRt(model_.file.view()) &&
        (options_.layout_conversion() == v1::LAYOUT_CONVERSION_RUNTIME ||
         (options_.quantized_io() && options_.rewrites() == v1::REWRITES_NONE)))
      return absl::InvalidArgumentError(
          "a .tflite keeps the layouts of its inputs and outputs, and with --rewrites=none their "
          "types too");
    if (passes_on) {
      pipeline.Enter("import");
      NFORGE_RETURN_IF_ERROR(pipeline.Begin("translate"));
      NFORGE_ASSIGN_OR_RETURN(const litert::Document document, litert::ReadDocument(model_.file));
      NFORGE_RETURN_IF_ERROR(litert::CheckCompilable(document));
      own_ = {.file = model_.file};
      if (!has_table || options_.rewrites() == v1::REWRITES_NONE) return absl::OkStatus();
    }
    absl::StatusOr<WholeModel> compiled = CompileWholeModel(model_, options_, pipeline, fit_.goal(),
                                                            AvoidsOldFlow(options_, converter_));
    if (compiled.ok()) {
      own_ = *std::move(compiled);
      if (!converter_.version().empty()) compiled_ = own_.result.report;
      return absl::OkStatus();
    }
    // The converter may make more of it.
    if (!passes_on || options_.quantized_io() ||
        !(absl::IsInvalidArgument(compiled.status()) ||
          absl::IsFailedPrecondition(compiled.status())))
      return compiled.status();
    AddWarning(own_.result.report, "not_rewritten",
               absl::StrCat("The converter got the model as it came, because of this: ",
                            compiled.status().message()));
    return absl::OkStatus();
  }

  // Gives the report the inputs and outputs as the compiler's file has them.
  absl::Status DescribeEdges() {
    NFORGE_ASSIGN_OR_RETURN(const ModelView model, litert::ReadModel(own_.file.view()));
    v1::Report& report = own_.result.report;
    auto inputs = report.inputs(), outputs = report.outputs();
    DescribePorts(model, report);
    for (auto [own, edges] :
         {std::pair(&inputs, report.mutable_inputs()), {&outputs, report.mutable_outputs()}}) {
      for (int i = 0; i < std::min(own->size(), edges->size()); ++i) {
        (*edges)[i].set_label((*own)[i].label());
        (*edges)[i].set_channels_last((*own)[i].channels_last());
      }
    }
    return absl::OkStatus();
  }

  // What the converter is known to get wrong in a source .tflite, as warnings.
  std::vector<v1::Warning> FailuresOfOriginal() const {
    v1::Report found;
    const absl::StatusOr<litert::Document> document = litert::ReadDocument(model_.file);
    if (const Target* target = FindTarget(options_.target()); target != nullptr && document.ok()) {
      for (const auto& [defect, tensor] : FindKnownFailures(*document, *target))
        AddWarning(found, defect->code, absl::StrCat("NXP's converter ", defect->description, "."),
                   Printable(tensor));
    }
    const absl::StatusOr<ModelView> view = litert::ReadModel(model_.file.view());
    if (AvoidsOldFlow(options_, converter_) && view.ok() && !MiscompiledByOldFlow(*view).empty())
      AddWarning(found, "old_flow", absl::StrCat("The ", OldFlowFault(converter_.version()), "."));
    return {found.warnings().begin(), found.warnings().end()};
  }

  // A file that could not be rewritten goes on with such layers only if the user has asked for
  // that.
  absl::Status CheckUntouched() {
    const std::vector<v1::Warning> failures = FailuresOfOriginal();
    auto& warnings = *own_.result.report.mutable_warnings();
    if (options_.rewrites() != v1::REWRITES_NONE && !failures.empty()) {
      const auto why = std::ranges::find(warnings, "not_rewritten", &v1::Warning::code);
      return absl::FailedPreconditionError(absl::StrCat(
          failures[0].node(), failures[0].node().empty() ? "" : ": ", failures[0].message(), " ",
          why != warnings.end() ? why->message() + " " : "",
          "To convert the model all the same, use --rewrites=none"));
    }
    // A compile has warned of those on the NPU.
    if (own_.result.report.partitions().empty()) warnings.Add(failures.begin(), failures.end());
    return DescribeEdges();
  }

  void AddModelFile(CompileResult& result) const {
    v1::WholeModel& described = *result.report.mutable_whole_model();
    described.set_tflite("model.tflite");
    described.set_bytes(own_.file.size());
    result.artifacts.push_back({described.tflite(), own_.file});
  }

  absl::StatusOr<Step> WithinBudgets(CompileResult result, Pipeline& pipeline) {
    v1::Report& own = converter_.version().empty() ? result.report : compiled_;
    if (fit_.Tighten(own, result.report)) return Start(pipeline);
    NFORGE_RETURN_IF_ERROR(fit_.Conclude(own, result, model_.graph.get()));
    const v1::Report& of_file = converter_.version().empty() ? result.report : own_.result.report;
    NFORGE_RETURN_IF_ERROR(
        Validate([&] { return ReadBack(own_.file, of_file); }, pipeline, result));
    return result;
  }

  absl::StatusOr<Step> FinishUnconverted(Pipeline& pipeline) {
    CompileResult& result = own_.result;
    // With a header and no converter, the board runs this very file.
    if (options_.c_header() && is_rewritten()) {
      NFORGE_ASSIGN_OR_RETURN(litert::Document document, litert::ReadDocument(own_.file));
      if (whole::AddOfflinePlan(document)) {
        NFORGE_ASSIGN_OR_RETURN(own_.file, whole::WriteDocument(document));
      }
    }
    AddModelFile(result);
    // The header needs to know where the model lies, and the memory map needs the arena.
    DescribeMemory(options_, result.report);
    NFORGE_RETURN_IF_ERROR(AddFirmwareFiles(own_.file, options_, result));
    DescribeMemory(options_, result.report);
    return WithinBudgets(std::move(result), pipeline);
  }

  absl::StatusOr<Step> Finish(const Conversion& conversion, Pipeline& pipeline) {
    if (conversion.outcome != Conversion::kConverted)
      return absl::AbortedError(absl::StrCat("the model does not convert for ", options_.target(),
                                             ": ", Explain(conversion)));
    const bool is_neutron_c = FamilyOf(options_.target()) == NpuFamily::kNeutronC;
    NFORGE_ASSIGN_OR_RETURN(const ModelView original, litert::ReadModel(own_.file.view()));
    NFORGE_ASSIGN_OR_RETURN(const ModelView converted, litert::ReadModel(conversion.model.view()));
    NFORGE_ASSIGN_OR_RETURN(const std::vector<NeutronGraph> graphs,
                            ReadNeutronGraphs(converted, !is_neutron_c));
    CompileResult result = {.repeatable = is_repeatable_};
    v1::Report& report = result.report;
    const v1::Report& own = own_.result.report;
    *report.mutable_warnings() = own.warnings();
    *report.mutable_derived_ranges() = own.derived_ranges();
    *report.mutable_memory_plans() = compiled_.memory_plans();
    report.set_has_microcode(true);
    report.set_converter_version(converter_.version());
    DescribePorts(converted, report);
    AddOwnFacts(own.inputs(), *report.mutable_inputs());
    AddOwnFacts(own.outputs(), *report.mutable_outputs());
    DescribeOperators(original, converted, report);
    AddOwnReasons(own, report);
    if (converted.subgraphs > 1)
      AddWarning(
          report, "subgraphs",
          "The model has several subgraphs, and only the first is checked and described here.");
    if (RunsOldFlow(converter_) && is_neutron_c) WarnOfOldFlow(original, report);
    if (!std::ranges::all_of(graphs, &NeutronGraph::is_understood)) {
      AddWarning(
          report, "microcode_header",
          "The microcode's header is not one that this compiler knows, so it was not checked. "
          "Its sizes are those of the model's tensors.");
    }
    v1::ConvertedModel& described = *report.mutable_converted_model();
    described.set_tflite("model_neutron.tflite");
    described.set_bytes(conversion.model.size());
    described.mutable_input_digests()->Add(digests_.begin(), digests_.end());
    for (const NeutronGraph& graph : graphs) *described.add_neutron_graphs() = graph.figures;
    result.artifacts.push_back({described.tflite(), conversion.model});
    AddConverterFiles(conversion, options_.converter(), "model", described, result);
    NFORGE_ASSIGN_OR_RETURN(const litert::Document document,
                            litert::ReadDocument(conversion.model));
    DescribeMemory(document, options_, report);
    if (const Target* chip = FindTarget(options_.target()); chip != nullptr && chip->clock_hz > 0) {
      v1::Totals& totals = *report.mutable_totals();
      DescribeCpuTime(document, *chip, report);
      totals.set_estimated_npu_seconds(described.estimates().has_cycles()
                                           ? static_cast<double>(described.estimates().cycles()) /
                                                 chip->clock_hz
                                           : compiled_.totals().estimated_npu_seconds());
    }
    if (options_.tflite() || !is_litert()) {
      AddModelFile(result);
      *report.mutable_whole_model()->mutable_tensors() = own.whole_model().tensors();
      NFORGE_RETURN_IF_ERROR(AddFirmwareFiles(conversion.model, options_, result));
    }
    return WithinBudgets(std::move(result), pipeline);
  }

  MemoryFit fit_{options_};
  WholeModel own_;
  // With a converter: the report of the compiler's model, even if the source's conversion is kept.
  v1::Report compiled_;
  std::optional<Conversion> first_;
  std::vector<std::string> digests_;
  bool is_repeatable_ = true;
};

}  // namespace

std::unique_ptr<Compilation> WholeModelCompilation(Model model, v1::CompileOptions options,
                                                   v1::ConverterInfo converter) {
  return std::make_unique<CompilationOfWholeModel>(std::move(model), std::move(options),
                                                   std::move(converter));
}

}  // namespace nforge::core
