#include "core/driver/compiler.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/driver/calibration.h"
#include "core/driver/compilations.h"
#include "core/driver/options.h"
#include "core/driver/plan.h"
#include "core/driver/runnables.h"
#include "core/driver/validation.h"
#include "core/driver/version.h"
#include "core/quantizer/rounding_plan.h"
#include "core/report/describe.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

constexpr uint32_t kReportFormatVersion = 1;

std::string_view Contents(const v1::Report& report) {
  if (report.has_microcode())
    return "Microcode from NXP's converter, for a driver of the same version.";
  if (report.has_whole_model())
    return "A LiteRT model and no microcode. The NPU runs its part only after NXP's converter.";
  if (report.partitions().empty()) return "Nothing for the NPU.";
  return "LiteRT models and no microcode. A board can run them only after NXP's converter.";
}

}  // namespace

Compilation::Compilation(Model model, v1::CompileOptions options, v1::ConverterInfo converter)
    : model_(std::move(model)), options_(std::move(options)), converter_(std::move(converter)) {}

Compilation::~Compilation() = default;

std::unique_ptr<Compilation> Compilation::Create(Model model, v1::CompileOptions options,
                                                 v1::ConverterInfo converter) {
  const auto create =
      IsWholeModel(options, !model.graph) ? WholeModelCompilation : GraphCompilation;
  return create(std::move(model), std::move(options), std::move(converter));
}

absl::Status Compilation::Prepare(Pipeline& pipeline) {
  is_prepared_ = true;
  NFORGE_ASSIGN_OR_RETURN(model_, WithEditedFile(std::move(model_), options_));
  NFORGE_ASSIGN_OR_RETURN(validation_, Validation::Create(model_, options_, pipeline));
  if (options_.has_calibration() && !model_.quantized) {
    NFORGE_ASSIGN_OR_RETURN(model_.quantized, Calibrate(model_, options_, *validation_, pipeline));
  }
  CostLimit::Renew();
  return absl::OkStatus();
}

absl::Status Compilation::Validate(absl::FunctionRef<absl::StatusOr<Runnable>()> deployed,
                                   Pipeline& pipeline, CompileResult& result) const {
  if (!validation_) return absl::OkStatus();
  NFORGE_ASSIGN_OR_RETURN(const Runnable read_back, deployed());
  NFORGE_RETURN_IF_ERROR(validation_->Measure(read_back, model_.quantized.get(), pipeline, result));
  return CheckAccuracy(model_, options_, *validation_, pipeline, result.report);
}

absl::StatusOr<Compilation::Step> Compilation::OnlyQuantize(Pipeline& pipeline) {
  GraphStorage storage;
  NFORGE_ASSIGN_OR_RETURN(const VerifiedGraph graph,
                          LoadGraph(model_, options_, storage, pipeline));
  NFORGE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(graph, options_, {}, pipeline));
  CompileResult result = {.artifacts = {{"quantized.pb", SaveQuantized()}}};
  DescribeTranslation(storage, result.report);
  NFORGE_RETURN_IF_ERROR(Validate([&] { return JoinPartitions(graph, plan); }, pipeline, result));
  return result;
}

absl::StatusOr<Compilation::Step> Compilation::OnlyPlanRounding(Pipeline& pipeline) {
  GraphStorage storage;
  NFORGE_ASSIGN_OR_RETURN(const VerifiedGraph graph,
                          LoadGraph(model_, PlainOptions(options_), storage, pipeline));
  const FoldedConstants constants(graph, LiteRtKernels());
  NFORGE_ASSIGN_OR_RETURN(const v1::RoundingPlan plan, quantizer::PlanRounding({graph, constants}));
  return CompileResult{.artifacts = {{"rounding.pb", SharedBytes(plan.SerializeAsString())}}};
}

SharedBytes Compilation::SaveQuantized() const {
  return model_.quantized ? SharedBytes(model_.quantized->SerializeAsString()) : SharedBytes();
}

void Compilation::LoadQuantized(const SharedBytes& saved) {
  auto quantized = std::make_shared<v1::QuantizedModel>();
  if (saved.size() > 0 && quantized->ParseFromString(saved.view()))
    model_.quantized = std::move(quantized);
}

absl::StatusOr<Compilation::Step> Compilation::Advance(std::vector<Conversion> conversions,
                                                       Pipeline& pipeline) try {
  for (const Conversion& conversion : conversions) {
    model_bytes_ += std::ssize(conversion.model.view());
    if (!conversion.other_version.empty()) other_version_ = conversion.other_version;
  }
  const CostLimit limit(model_bytes_);
  if (!options_.input_shapes().empty() && !IsOnnx(model_.file.view()))
    return absl::InvalidArgumentError("input shapes are for an ONNX model. This model's are fixed");
  if (!is_prepared_) NFORGE_RETURN_IF_ERROR(Prepare(pipeline));
  NFORGE_ASSIGN_OR_RETURN(Step step, options_.quantize_only() ? OnlyQuantize(pipeline)
                                     : options_.plan_rounding()
                                         ? OnlyPlanRounding(pipeline)
                                         : Continue(std::move(conversions), pipeline));
  if (auto* result = std::get_if<CompileResult>(&step)) {
    v1::Report& report = result->report;
    report.set_format_version(kReportFormatVersion);
    report.set_target(options_.target());
    report.set_compiler_version(FullVersion());
    if (const Target* target = FindTarget(options_.target()))
      report.set_assumptions(target->assumptions);
    report.set_contents(Contents(report));
    if (options_.converter().profiling() && ReleaseOf(converter_.version()) < std::array{3, 2, 1}) {
      AddWarning(report, "profiling_sdk",
                 absl::StrCat("The converter is ", converter_.version(),
                              ". ExecuTorch 1.6's runtime links with profiling only against SDK "
                              "3.2.1 or later. Use that, or ExecuTorch 1.4."));
    }
    if (!other_version_.empty()) {
      AddWarning(report, "converter_version",
                 absl::StrCat("The converter calls itself ", converter_.version(),
                              ", but marks its output ", other_version_,
                              ". Check which of the two the board's driver has."));
    }
  }
  return step;
} catch (const CostLimit::Exceeded& exceeded) {
  return absl::InvalidArgumentError(exceeded.what());
}

absl::StatusOr<CompileResult> Compile(Model model, const v1::CompileOptions& options,
                                      PassHooks hooks) {
  NFORGE_ASSIGN_OR_RETURN(v1::CompileOptions normalized, NormalizeOptions(options, !model.graph));
  const auto compilation = Compilation::Create(std::move(model), std::move(normalized), {});
  Pipeline pipeline(std::move(hooks));
  NFORGE_ASSIGN_OR_RETURN(Compilation::Step step, compilation->Advance({}, pipeline));
  return std::get<CompileResult>(std::move(step));
}

}  // namespace nforge::core
