#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/graph/aten_names.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"
#include "core/target/npu_time.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

void DescribeEdge(const VerifiedGraph& graph, const ModelEdge& edge, bool quantized_io,
                  v1::ModelTensor& out, v1::Report& report) {
  const TensorType& type = graph[edge.passed].type();
  out.set_name(graph[edge.declared].name);
  out.set_node(graph[edge.passed].name);
  out.set_data_type(Name(type.type));
  out.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  if (edge.conversion != kNoNode) {
    out.mutable_quantization()->set_scale(graph.call(edge.conversion).Real("scale"));
    out.mutable_quantization()->set_zero_point(
        static_cast<int32_t>(graph.call(edge.conversion).Int("zero_point")));
  } else if (quantized_io && IsFloat(type.type)) {
    AddWarning(
        report, "io_not_quantized",
        absl::StrCat(
            Quoted(out.name()),
            " stays in float: it has no single per-tensor quantization at the model's edge."),
        out.name());
  }
}

}  // namespace

void DescribeModel(const VerifiedGraph& graph, const CpuProgram& cpu, bool quantized_io,
                   v1::Report& report) {
  for (const ModelEdge& edge : cpu.inputs)
    DescribeEdge(graph, edge, quantized_io, *report.add_inputs(), report);
  for (const ModelEdge& edge : cpu.outputs)
    DescribeEdge(graph, edge, quantized_io, *report.add_outputs(), report);
  for (int i = 0; i < std::ssize(graph.output_labels); ++i)
    report.mutable_outputs(i)->set_label(graph.output_labels[i]);

  v1::Totals& totals = *report.mutable_totals();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    // The CPU repeats even a call on constants in every run.
    const int64_t macs = graph.IsComputing(id) || cpu.runs[id] ? graph.Macs(id) : 0;
    totals.set_macs(totals.macs() + macs);
    if (cpu.runs[id] && node.kind == Node::kCall && !node.results.empty() &&
        !graph.Is(id, Role::kView) && !graph.Is(id, Role::kGetItem))
      totals.set_cpu_elements(totals.cpu_elements() + NumElements(node.type().shape));
    if (graph.IsComputing(id)) {
      const int operators = graph.LeaderOf(id) == id ? 1 : 0;
      totals.set_computing_nodes(totals.computing_nodes() + operators);
      if (cpu.runs[id]) continue;
      totals.set_delegated_nodes(totals.delegated_nodes() + operators);
      totals.set_delegated_macs(totals.delegated_macs() + macs);
    } else if (node.kind == Node::kState) {
      DescribeEdge(graph, {id, id}, false, *report.add_states(), report);
    } else if (cpu.runs[id] && node.kind == Node::kConstant) {
      report.add_cpu_constants(node.name);
      totals.set_cpu_constant_bytes(totals.cpu_constant_bytes() + node.data.size());
    } else if (cpu.runs[id] && (graph.Is(id, Role::kQuantize) || graph.Is(id, Role::kDequantize))) {
      report.add_cpu_conversions(node.name);
    }
  }
  v1::Figures& figures = *report.mutable_figures();
  figures.set_macs("exact");
  figures.set_weight_bytes("exact");
  figures.set_boundary_bytes("exact");
  figures.set_transposed_elements("exact");
  figures.set_scratch_bytes("estimated");
}

void DescribeWholeLayers(const VerifiedGraph& graph, const Target& target,
                         std::vector<Violation>& violations, v1::Report& report) {
  if (!target.has_npu()) return;
  v1::Totals& totals = *report.mutable_totals();
  std::erase_if(violations, [&](const Violation& violation) {
    const Node& node = graph[violation.node];
    if (violation.rule != &rules::kCarried || node.source_op != "UNIDIRECTIONAL_SEQUENCE_LSTM" ||
        node.type().type != DataType::kInt8)
      return false;
    const int64_t macs = graph.Macs(violation.node), results = NumElements(node.type().shape);
    report.add_whole_layers(node.name);
    totals.set_delegated_nodes(totals.delegated_nodes() + 1);
    totals.set_delegated_macs(totals.delegated_macs() + macs);
    totals.set_cpu_elements(totals.cpu_elements() - results);
    if (target.clock_hz > 0)
      totals.set_estimated_npu_seconds(totals.estimated_npu_seconds() +
                                       LayerCycles(target, results, macs) / target.clock_hz);
    return true;
  });
}

void WarnIfNotQuantized(const VerifiedGraph& graph, v1::Report& report) {
  if (std::ranges::any_of(graph.nodes, [](const Node& node) {
        return node.op.starts_with("quantized_decomposed.");
      }))
    return;
  AddWarning(
      report, "not_quantized",
      absl::StrCat("The graph is not quantized, and the NPU computes in 8 bits only. ",
                   kCalibrationAdvice, ". In Python, use neutron_forge.quantize(model, samples)."));
}

void AddWarning(v1::Report& report, std::string_view code, std::string message,
                std::string_view node) {
  v1::Warning& warning = *report.add_warnings();
  warning.set_code(code);
  warning.set_message(std::move(message));
  warning.set_node(node);
}

}  // namespace nforge::core
