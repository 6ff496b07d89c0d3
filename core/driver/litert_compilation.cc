#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/compilations.h"
#include "core/report/budgets.h"
#include "core/report/describe.h"
#include "core/report/memory_map.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;
using litert::ModelView;

absl::Status CheckConvertible(const ModelView& model) {
  if (std::ranges::count(model.operators, kNeutronGraph, &ModelView::Operator::name) > 0) {
    return absl::InvalidArgumentError(
        "this model has been converted already. Pass the original, or describe this one with "
        "'nforge inspect'");
  }
  const auto is_quantized = [](const ModelView::Tensor& tensor) {
    return tensor.scale != 0 && tensor.data.empty();
  };
  if (std::ranges::none_of(model.tensors, is_quantized)) {
    return absl::InvalidArgumentError(
        "this model has no quantized activations, and the NPU computes in 8 bits. Convert it to "
        "LiteRT with full integer quantization, from a representative dataset");
  }
  return absl::OkStatus();
}

void DescribeTensors(const ModelView& model, const std::vector<int>& ids,
                     google::protobuf::RepeatedPtrField<v1::ModelTensor>& out) {
  for (const int id : ids) {
    const ModelView::Tensor& tensor = model.tensors[id];
    v1::ModelTensor& described = *out.Add();
    described.set_name(Printable(tensor.name, 4096));
    described.set_node(described.name());
    described.set_data_type(tensor.type);
    described.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    if (tensor.scale == 0) continue;
    described.mutable_quantization()->set_scale(tensor.scale);
    described.mutable_quantization()->set_zero_point(static_cast<int32_t>(tensor.zero_point));
  }
}

// As for a graph, converting to and from float is the CPU's job and no fallback.
bool IsConversion(const ModelView& model, const ModelView::Operator& op) {
  const auto is_float = [&model](int id) { return model.tensors[id].type == "float32"; };
  return op.name == "DEQUANTIZE" ||
         (op.name == "QUANTIZE" && std::ranges::any_of(op.inputs, is_float));
}

void DescribeOperators(const ModelView& original, const ModelView& converted, v1::Report& report) {
  for (const ModelView::Operator& op : converted.operators) {
    if (op.name == kNeutronGraph) continue;
    const std::string name =
        op.outputs.empty() ? op.name : Printable(converted.tensors[op.outputs[0]].name, 4096);
    if (IsConversion(converted, op)) {
      report.add_cpu_conversions(name);
      continue;
    }
    v1::Fallback& fallback = *report.add_fallbacks();
    fallback.set_node(name);
    fallback.set_op(op.name);
    v1::Reason& reason = *fallback.add_reasons();
    reason.set_code(rules::kConverterFailed.code);
    reason.set_rule(rules::kConverterFailed.sentence);
    reason.set_actual(absl::StrCat("it left ", op.name, " as it was"));
    reason.set_message(absl::StrCat(reason.rule(), " Here ", reason.actual(), "."));
    reason.set_advice("Register this kernel in the firmware, or replace the layer.");
  }
  // The converter may split an operator, and so leave more than there were.
  const auto computing = std::ranges::count_if(
      original.operators, [&](const auto& op) { return !IsConversion(original, op); });
  const int64_t total = std::max<int64_t>(computing, report.fallbacks_size());
  report.mutable_totals()->set_computing_nodes(total);
  report.mutable_totals()->set_delegated_nodes(total - report.fallbacks_size());
}

void WarnOfOldFlow(const ModelView& original, v1::Report& report) {
  absl::flat_hash_set<std::string_view> on_cpu;
  for (const v1::Fallback& fallback : report.fallbacks()) on_cpu.insert(fallback.node());
  for (const int position : MiscompiledByOldFlow(original)) {
    for (const int output : original.operators[position].outputs) {
      if (const std::string name = Printable(original.tensors[output].name, 4096);
          !on_cpu.contains(name))
        AddWarning(report, "old_flow",
                   OldFlowWarning(report.converter_version(), /*can_keep=*/false), name);
    }
  }
}

// A model that is LiteRT already goes to the converter whole, and comes back as the converter left
// it.
class CompilationOfLiteRt final : public Compilation {
 public:
  CompilationOfLiteRt(Model model, v1::CompileOptions options, v1::ConverterInfo converter)
      : Compilation(std::move(model), std::move(options), std::move(converter)) {}

 private:
  absl::StatusOr<Step> Continue(std::vector<Conversion> conversions, Pipeline& pipeline) override {
    pipeline.Enter(conversions.empty() ? "import" : "program");
    NFORGE_RETURN_IF_ERROR(pipeline.Begin("read_litert"));
    NFORGE_ASSIGN_OR_RETURN(const ModelView original, litert::ReadModel(model_.litert.view()));
    NFORGE_RETURN_IF_ERROR(CheckConvertible(original));
    if (converter_.version().empty()) {
      return absl::FailedPreconditionError(
          "a .tflite model needs only NXP's converter, and there is none. Name one with "
          "--converter, here or on the daemon");
    }
    if (conversions.empty()) return ModelsToConvert{model_.litert};
    const Conversion& conversion = conversions[0];
    if (conversion.outcome != Conversion::kConverted)
      return absl::AbortedError(absl::StrCat("the model does not convert for ", options_.target(),
                                             ": ", Explain(conversion)));

    NFORGE_ASSIGN_OR_RETURN(const ModelView converted, litert::ReadModel(conversion.model.view()));
    NFORGE_ASSIGN_OR_RETURN(
        const std::vector<NeutronGraph> graphs,
        ReadNeutronGraphs(converted, FamilyOf(options_.target()) != NpuFamily::kNeutronC));
    CompileResult result;
    v1::Report& report = result.report;
    report.set_has_microcode(true);
    report.set_converter_version(converter_.version());
    DescribeTensors(converted, converted.inputs, *report.mutable_inputs());
    DescribeTensors(converted, converted.outputs, *report.mutable_outputs());
    DescribeOperators(original, converted, report);
    if (converted.subgraphs > 1)
      AddWarning(
          report, "subgraphs",
          "The model has several subgraphs, and only the first is checked and described here.");
    if (RunsOldFlow(converter_) && FamilyOf(options_.target()) == NpuFamily::kNeutronC)
      WarnOfOldFlow(original, report);
    if (!std::ranges::all_of(graphs, &NeutronGraph::is_understood)) {
      AddWarning(
          report, "microcode_header",
          "The microcode's header is not one that this compiler knows, so it was not checked. "
          "Its sizes are those of the model's tensors.");
    }
    v1::ConvertedModel& described = *report.mutable_converted_model();
    described.set_tflite("model_neutron.tflite");
    described.set_bytes(conversion.model.size());
    for (const NeutronGraph& graph : graphs) *described.add_neutron_graphs() = graph.figures;
    result.artifacts.push_back({described.tflite(), conversion.model});
    AddConverterFiles(conversion, options_.converter(), "model", described, result);
    DescribeMemory(converted, options_, report);
    NFORGE_RETURN_IF_ERROR(CheckBudgets(report, options_, nullptr));
    WarnOfTotals(options_, report);
    return result;
  }
};

}  // namespace

std::unique_ptr<Compilation> LiteRtCompilation(Model model, v1::CompileOptions options,
                                               v1::ConverterInfo converter) {
  return std::make_unique<CompilationOfLiteRt>(std::move(model), std::move(options),
                                               std::move(converter));
}

}  // namespace nforge::core
