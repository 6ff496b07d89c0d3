#include "core/report/describe_converted.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/backend/neutron/converter_versions.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/backend/whole_model/assemble_model.h"
#include "core/base/text.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;
using litert::ModelView;

void DescribeTensors(const ModelView& model, const std::vector<int>& ids,
                     google::protobuf::RepeatedPtrField<v1::ModelTensor>& out) {
  out.Clear();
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

}  // namespace

std::string SourceNodeName(const ModelView& model, int tensor) {
  return Printable(whole::NameWithoutNumber(model.tensors[tensor].name), 4096);
}

void DescribePorts(const ModelView& model, v1::Report& report) {
  DescribeTensors(model, model.inputs, *report.mutable_inputs());
  DescribeTensors(model, model.outputs, *report.mutable_outputs());
}

void DescribeOperators(const ModelView& original, const ModelView& converted, v1::Report& report) {
  for (const ModelView::Operator& op : converted.operators) {
    if (op.name == kNeutronGraph) continue;
    const std::string name =
        op.outputs.empty() ? op.name : SourceNodeName(converted, op.outputs[0]);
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
      if (const std::string name = SourceNodeName(original, output); !on_cpu.contains(name))
        AddWarning(report, "old_flow", OldFlowWarning(report.converter_version()), name);
    }
  }
}

std::pair<int, int> CountLeftovers(const ModelView& converted) {
  std::pair<int, int> counts;
  for (const ModelView::Operator& op : converted.operators) {
    if (!IsConversion(converted, op)) ++(op.name == kNeutronGraph ? counts.second : counts.first);
  }
  return counts;
}

}  // namespace nforge::core
