#include "core/driver/calibration.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/options.h"
#include "core/driver/whole_model.h"
#include "core/quantizer/quantizer.h"
#include "core/report/describe.h"
#include "core/validate/compare.h"
#include "core/validate/noise.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;
using quantizer::Quantizer;

class Calibration {
 public:
  Calibration(Model model, const v1::CompileOptions& options, const Validation& check,
              Pipeline& pipeline)
      : model_(std::move(model)), options_(options), check_(check), pipeline_(pipeline) {
    model_.quantized = nullptr;
  }

  absl::Status Start() {
    v1::CompileOptions plain = PlainOptions(options_);
    plain.mutable_calibration();
    NFORGE_ASSIGN_OR_RETURN(VerifiedGraph loaded,
                            LoadGraph(model_, plain, storage_, pipeline_, /*takes_float=*/true));
    const VerifiedGraph& graph = graph_.emplace(std::move(loaded));
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph.Is(id, Role::kQuantize) && !graph[id].is_static)
        return absl::InvalidArgumentError(
            "this model is quantized already, so it needs no --calibration. To measure what "
            "compiling it loses, use --validation");
    }
    if (options_.has_validation()) {
      NFORGE_ASSIGN_OR_RETURN(samples_,
                              ReadSamples(model_, options_.calibration(), check_.source()));
    }
    quantizer::FloatModel model = {graph, constants_.emplace(graph, LiteRtKernels())};
    if (const std::optional<TranslatedFile>& translated = storage_.translated) {
      model.translation = &translated->translation;
      model.original = translated->original ? &*translated->original : nullptr;
    }
    for (const auto& [input, output] : check_.source().passed_states)
      model.states.push_back({input, output});
    const Target* target = FindTarget(options_.target());
    NFORGE_ASSIGN_OR_RETURN(std::vector<bool> keeps_float, FindKept(graph));
    NFORGE_ASSIGN_OR_RETURN(
        quantizer_,
        Quantizer::Calibrate(std::move(model), samples(),
                             {target->has_npu() ? *target : DefaultTarget(), std::move(keeps_float),
                              options_.quantized_io(), options_.per_tensor_weights()},
                             pipeline_));
    return pipeline_.Begin("write_quantized");
  }

  const Samples& samples() const { return options_.has_validation() ? samples_ : check_.samples(); }

  absl::StatusOr<v1::QuantizedModel> Write() const { return quantizer_->Write(in_float_); }

  // Leaves in float the fewest layers that it takes: with any one of them in 8 bits, the bar is
  // missed.
  absl::Status Reach(double bar) {
    NFORGE_RETURN_IF_ERROR(pipeline_.Begin("search_float_layers"));
    NFORGE_ASSIGN_OR_RETURN(reached_, Try({}));
    if (reached_ >= bar) return absl::OkStatus();
    NFORGE_ASSIGN_OR_RETURN(const std::vector<Quantizer::Layer> ranked,
                            quantizer_->RankLayers(pipeline_.CrewFor("ranking layers")));
    // The first `enough` reach the bar, and the first `too_few` do not. Usually it takes few.
    size_t too_few = 0, enough = ranked.size() + 1;
    while (too_few + 1 < enough) {
      const size_t count = enough > ranked.size() ? std::min(2 * too_few + 1, ranked.size())
                                                  : (too_few + enough) / 2;
      NFORGE_ASSIGN_OR_RETURN(const double snr_db, Try(std::span(ranked).first(count)));
      (snr_db >= bar ? enough : too_few) = count;
      if (snr_db >= bar || enough > ranked.size()) reached_ = snr_db;
    }
    if (enough > ranked.size())
      return absl::FailedPreconditionError(absl::StrFormat(
          "--min-snr asks for %g dB, and even with all layers in float the model keeps %.1f", bar,
          reached_));
    in_float_.assign(ranked.begin(), ranked.begin() + static_cast<ptrdiff_t>(enough));
    for (size_t index = enough - 1; index-- > 0;) {
      std::vector<Quantizer::Layer> fewer = in_float_;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(index));
      NFORGE_ASSIGN_OR_RETURN(const double snr_db, Try(fewer));
      if (snr_db >= bar) std::tie(in_float_, reached_) = std::pair(std::move(fewer), snr_db);
    }
    return absl::OkStatus();
  }

  double reached() const { return reached_; }
  // Searching for layers to leave in float runs the model a few times for each of its nodes.
  static bool IsQuickToSearch(const Runnable& source) {
    return source.document.subgraphs[0].operators.size() <= 64;
  }

  std::string FlagsForFloatLayers() const {
    return absl::StrJoin(in_float_, " ", [this](std::string* out, const Quantizer::Layer& layer) {
      absl::StrAppend(out, "--keep-float ", Quoted((*graph_)[layer.node].name));
    });
  }

  size_t float_layers() const { return in_float_.size(); }

  std::string NamesOfFloatLayers() const {
    return Printable(absl::StrJoin(in_float_, ", ",
                                   [this](std::string* out, const Quantizer::Layer& layer) {
                                     *out += Quoted((*graph_)[layer.node].name);
                                   }),
                     600);
  }

 private:
  // A pattern that matches nothing would leave a layer in 8 bits that the user wants in float.
  absl::StatusOr<std::vector<bool>> FindKept(const VerifiedGraph& graph) const {
    std::vector<bool> is_kept(graph.size());
    for (const std::string& pattern : options_.keep_float()) {
      bool matches = false;
      for (NodeId id = 0; id < graph.size(); ++id) {
        if (graph.IsComputing(id) && (absl::StrContains(graph[id].name, pattern) ||
                                      absl::StrContains(graph[id].module, pattern)))
          matches = is_kept[id] = true;
      }
      if (!matches)
        return absl::InvalidArgumentError(
            absl::StrCat("--keep-float: no layer's name contains ", Quoted(pattern)));
    }
    return is_kept;
  }

  // The worst output's signal to noise, as the compile will measure it.
  absl::StatusOr<double> Try(std::span<const Quantizer::Layer> in_float) const {
    Model candidate = model_;
    NFORGE_ASSIGN_OR_RETURN(v1::QuantizedModel quantized, quantizer_->Write(in_float));
    candidate.quantized = std::make_shared<const v1::QuantizedModel>(std::move(quantized));
    Pipeline quiet = pipeline_.OnlyChecking();
    const auto measure = [&](const absl::StatusOr<Runnable>& deployed) -> absl::StatusOr<double> {
      NFORGE_RETURN_IF_ERROR(deployed.status());
      NFORGE_ASSIGN_OR_RETURN(const v1::Accuracy accuracy,
                              CompareOutputs(check_.source(), *deployed, check_.samples(),
                                             quiet.CrewFor("trying layers in float")));
      return WorstOutput(accuracy).snr_db();
    };
    v1::CompileOptions options = WithoutBudgets(options_);
    options.clear_explain_memory();
    if (IsWholeModel(options, !model_.graph)) {
      NFORGE_ASSIGN_OR_RETURN(const WholeModel whole, CompileWholeModel(candidate, options, quiet));
      return measure(ReadBack(whole.file, whole.result.report));
    }
    GraphStorage storage;
    NFORGE_ASSIGN_OR_RETURN(const VerifiedGraph graph,
                            LoadGraph(candidate, options, storage, quiet));
    NFORGE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(graph, options, {}, quiet));
    return measure(JoinPartitions(graph, plan));
  }

  Model model_;
  const v1::CompileOptions& options_;
  const Validation& check_;
  Pipeline& pipeline_;
  GraphStorage storage_;
  std::optional<VerifiedGraph> graph_;
  std::optional<FoldedConstants> constants_;
  // Only if they are not the check's.
  Samples samples_;
  std::unique_ptr<Quantizer> quantizer_;
  std::vector<Quantizer::Layer> in_float_;
  double reached_ = 0;
};

// The accuracy cannot show this mistake, since it is measured on the same samples.
void WarnOfIntegers(const Samples& samples, v1::QuantizedModel& model) {
  for (size_t input = 0; input < samples.inputs().size(); ++input) {
    // A mask is the same however it is scaled.
    const double largest = samples.HasIntegersForReals(input) ? samples.Magnitude(input) : 0;
    if (largest <= 1) continue;
    v1::Warning& warning = *model.add_warnings();
    warning.set_code("integer_samples");
    warning.set_message(absl::StrFormat(
        "The float input %s was calibrated on integers of up to %g, as they are. If the model was "
        "trained on scaled values, scale the samples in the same way.",
        Quoted(samples.inputs()[input].name), largest));
  }
}

// An export often keeps the batch of training, and nothing else shows that as a mistake.
void WarnOfBatch(const Runnable& source, const Samples& samples, v1::Report& report) {
  if (samples.inputs().empty() || !samples.FillsBatchWithRows(0)) return;
  const litert::Document::Subgraph& graph = source.document.subgraphs[0];
  const int64_t batch = samples.inputs()[0].shape[0];
  const auto has_batch = [&](int id) {
    return !graph.tensors[id].shape.empty() && graph.tensors[id].shape[0] == batch;
  };
  if (!std::ranges::all_of(graph.outputs, has_batch)) return;
  AddWarning(report, "batch",
             absl::StrCat("The model takes ", batch,
                          " inputs at once, and its memory and time are for all of them. To run "
                          "one at a time, export it with a batch of 1."));
}

void WarnOfOtherRanges(const Samples& calibration, const Samples& validation, v1::Report& report) {
  constexpr double kFactor = 4;
  for (size_t input = 0; input < calibration.inputs().size(); ++input) {
    if (calibration.inputs()[input].type != litert::TensorType::FLOAT32) continue;
    const double seen = calibration.Magnitude(input), met = validation.Magnitude(input);
    if (std::min(seen, met) == 0 || std::max(seen, met) < kFactor * std::min(seen, met)) continue;
    AddWarning(report, "sample_ranges",
               absl::StrFormat("The input %s reaches %.3g in the calibration samples and %.3g in "
                               "the validation samples. Prepare both in the same way.",
                               Quoted(calibration.inputs()[input].name), seen, met));
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const v1::QuantizedModel>> Calibrate(
    const Model& model, const v1::CompileOptions& options, const Validation& check,
    Pipeline& pipeline) {
  Calibration calibration(model, options, check, pipeline);
  NFORGE_RETURN_IF_ERROR(calibration.Start());
  if (options.has_min_snr_db()) NFORGE_RETURN_IF_ERROR(calibration.Reach(options.min_snr_db()));
  NFORGE_ASSIGN_OR_RETURN(v1::QuantizedModel quantized, calibration.Write());
  WarnOfIntegers(calibration.samples(), quantized);
  if (calibration.float_layers() > 0) {
    v1::Warning& warning = *quantized.add_warnings();
    warning.set_code("kept_for_accuracy");
    warning.set_message(absl::StrFormat("To reach %g dB, %s in float: %s.", options.min_snr_db(),
                                        Counted(calibration.float_layers(), "layer") +
                                            (calibration.float_layers() == 1 ? " stays" : " stay"),
                                        calibration.NamesOfFloatLayers()));
  }
  return std::make_shared<const v1::QuantizedModel>(std::move(quantized));
}

absl::Status CheckAccuracy(const Model& model, const v1::CompileOptions& options,
                           const Validation& check, Pipeline& pipeline, v1::Report& report) {
  const v1::Accuracy& accuracy = report.accuracy();
  for (int i = 0; options.has_calibration() && i < accuracy.outputs_size(); ++i) {
    const v1::Accuracy::Output& output = accuracy.outputs(i);
    if (output.lost_channels() == 0) continue;
    const std::string& layer = model.quantized->output_layers(i);
    AddWarning(report, "lost_channels",
               absl::StrCat(Counted(output.lost_channels(), "channel"), " of the output ",
                            Quoted(output.name()),
                            " collapsed, because others are far larger. Return them as an output "
                            "of their own, or use --keep-float ",
                            Quoted(layer), "."),
               layer);
  }
  if (options.has_calibration() && !options.quantize_only())
    WarnOfBatch(check.source(), check.samples(), report);
  const v1::Accuracy::Output& worst = WorstOutput(accuracy);
  // Above this nothing needs explaining, and the samples are not read again.
  constexpr double kGoodDb = 30;
  if (options.has_calibration() && options.has_validation() && worst.snr_db() < kGoodDb) {
    NFORGE_ASSIGN_OR_RETURN(const Samples calibration,
                            ReadSamples(model, options.calibration(), check.source()));
    WarnOfOtherRanges(calibration, check.samples(), report);
  }
  const std::string kept = absl::StrFormat("the output %s keeps %.1f dB of signal to noise",
                                           Quoted(worst.name()), worst.snr_db());
  if (options.has_min_snr_db()) {
    if (worst.snr_db() >= options.min_snr_db()) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        kept, ", and --min-snr asks for ", options.min_snr_db(),
        accuracy.worst_layers().empty()
            ? ""
            : ". The layer that loses most is " + Quoted(accuracy.worst_layers(0).node())));
  }
  constexpr double kWorkingDb = 10;
  if (!options.has_calibration() || worst.snr_db() >= kWorkingDb) return absl::OkStatus();

  const bool is_refused = worst.snr_db() < kCollapsedDb && !options.quantize_only();
  std::string advice = absl::StrFormat(
      "--min-snr %g leaves in float the fewest layers that reach that.", 2 * kWorkingDb);
  if (is_refused || Calibration::IsQuickToSearch(check.source())) {
    const double bar = is_refused ? kWorkingDb : 2 * kWorkingDb;
    Calibration remedy(model, options, check, pipeline);
    NFORGE_RETURN_IF_ERROR(remedy.Start());
    absl::Status reached = remedy.Reach(bar);
    if (!reached.ok() && !absl::IsFailedPrecondition(reached)) return reached;
    advice = !reached.ok() ? "Leaving layers in float does not help."
             : is_refused
                 ? absl::StrFormat("With --min-snr %g it keeps %.1f dB, by leaving %s in float.",
                                   bar, remedy.reached(), remedy.NamesOfFloatLayers())
                 : absl::StrFormat("It keeps %.1f dB with %s.", remedy.reached(),
                                   remedy.FlagsForFloatLayers());
  }
  if (is_refused)
    return absl::FailedPreconditionError(
        absl::StrCat("the model collapses in 8 bits: ", kept, ". ", advice,
                     " To write it as it is, use --min-snr=", std::floor(worst.snr_db())));
  AddWarning(report, "low_accuracy",
             absl::StrCat("The model has ", worst.snr_db() < kCollapsedDb ? "" : "nearly ",
                          "collapsed in 8 bits: ", kept, ". ", advice),
             accuracy.worst_layers().empty() ? "" : accuracy.worst_layers(0).node());
  return absl::OkStatus();
}

}  // namespace nforge::core
