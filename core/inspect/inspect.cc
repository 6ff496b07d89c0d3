#include "core/inspect/inspect.h"

#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/backend/executorch/pte/program.h"
#include "core/backend/executorch/pte/program_generated.h"
#include "core/backend/neutron/payload.h"
#include "core/base/permutation.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/frontend/foreign_files.h"
#include "core/frontend/model.h"
#include "core/frontend/onnx/onnx.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;
namespace schema = pte::schema;
using flatbuffers::GetStringView;
using flatbuffers::VectorLength;
using Ports = google::protobuf::RepeatedPtrField<v1::InspectedPort>;

void DescribeTensors(const litert::ModelView& model, const std::vector<int>& ids, Ports& ports) {
  for (const int id : ids) {
    const litert::ModelView::Tensor& tensor = model.tensors[id];
    v1::InspectedPort& port = *ports.Add();
    port.set_name(Printable(tensor.name));
    port.set_data_type(tensor.type);
    port.mutable_shape()->Add(tensor.shape.begin(),
                              tensor.shape.begin() + std::min<size_t>(tensor.shape.size(), 16));
    if (tensor.scale == 0) continue;
    port.mutable_quantization()->set_scale(tensor.scale);
    port.mutable_quantization()->set_zero_point(static_cast<int32_t>(tensor.zero_point));
  }
}

absl::Status InspectModel(std::string_view file, v1::Inspection& out) {
  NFORGE_ASSIGN_OR_RETURN(const litert::ModelView model, litert::ReadModel(file));
  const ConverterStamp stamp = ReadStamp(model);
  // The converter has its own words for a target.
  const bool is_known = stamp.target.empty() ||
                        absl::StrContainsIgnoreCase(stamp.target, "RT700") ||
                        absl::StrContainsIgnoreCase(stamp.target, "MCX");
  NFORGE_ASSIGN_OR_RETURN(const std::vector<NeutronGraph> graphs,
                          ReadNeutronGraphs(model, !is_known));
  out.set_kind(graphs.empty() ? "LiteRT model" : "converted model");
  out.set_converter_version(stamp.version);
  out.set_target(stamp.target);
  DescribeTensors(model, model.inputs, *out.mutable_inputs());
  DescribeTensors(model, model.outputs, *out.mutable_outputs());
  for (const NeutronGraph& graph : graphs) {
    v1::InspectedRegion& region = *out.add_regions();
    region.set_backend(kNeutronGraph);
    region.set_bytes(graph.microcode.size() + graph.weights.size() + graph.kernels.size());
    *region.mutable_microcode() = graph.figures;
    DescribeTensors(model, graph.inputs, *region.mutable_inputs());
    DescribeTensors(model, graph.outputs, *region.mutable_outputs());
  }
  for (const litert::ModelView::Operator& op : model.operators) {
    if (op.name != kNeutronGraph) out.add_operators(op.name);
  }
  return absl::OkStatus();
}

absl::Status InspectPayload(std::string_view payload, v1::InspectedRegion& region) {
  NFORGE_ASSIGN_OR_RETURN(const PayloadView view, ReadPayload(payload));
  region.set_backend(kNeutronBackend);
  region.set_bytes(payload.size());
  *region.mutable_microcode() = view.figures;
  const auto describe = [](const std::vector<PortMap::Port>& side, int first, Ports& ports) {
    for (const PortMap::Port& port : side) {
      v1::InspectedPort& described = *ports.Add();
      described.set_argument(first + port.position);
      described.set_channels_last(port.channels_last);
    }
  };
  describe(view.ports.inputs, 0, *region.mutable_inputs());
  describe(view.ports.outputs, view.ports.input_arguments, *region.mutable_outputs());
  return absl::OkStatus();
}

absl::Status InspectGraph(std::string_view file, v1::Inspection& out) {
  Blobs weights;
  NFORGE_ASSIGN_OR_RETURN(const std::shared_ptr<v1::Graph> graph, ParseGraphFile(file, weights));
  if (graph->outputs().empty()) return absl::InvalidArgumentError("it has no outputs");
  out.set_kind(file.starts_with("PK") ? "PyTorch export" : "graph");
  absl::flat_hash_map<std::string_view, const v1::Node*> nodes;
  const auto describe = [](const v1::Node& node, v1::InspectedPort& port) {
    port.set_name(Printable(node.name()));
    if (node.results().empty() || !v1::DataType_IsValid(node.results(0).data_type())) return;
    const v1::TensorType& type = node.results(0);
    port.set_data_type(Name(static_cast<DataType>(type.data_type())));
    *port.mutable_shape() = type.shape();
    port.set_channels_last(std::ranges::equal(type.dim_order(), ChannelsLast()));
  };
  for (const v1::Node& node : graph->nodes()) {
    nodes[node.name()] = &node;
    if (node.has_input()) describe(node, *out.add_inputs());
    if (node.has_call()) out.add_operators(Printable(node.call().op()));
  }
  for (const std::string& name : graph->outputs()) {
    if (nodes.contains(name)) describe(*nodes[name], *out.add_outputs());
  }
  return absl::OkStatus();
}

// It describes the first method.
class ProgramInspector {
 public:
  ProgramInspector(std::string_view file, v1::Inspection& out) : file_(file), out_(out) {}

  absl::Status Run() {
    const size_t size = std::min<size_t>(file_.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
    flatbuffers::Verifier::Options options;
    options.max_tables = 64'000'000;
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file_.data()), size, options);
    if (!schema::VerifyProgramBuffer(verifier)) return Damaged();
    program_ = schema::GetProgram(file_.data());
    if (VectorLength(program_->plans()) == 0) return Damaged();
    plan_ = program_->plans()->Get(0);
    out_.set_kind("ExecuTorch program");
    for (size_t i = 0; i < VectorLength(plan_->inputs()); ++i)
      DescribeValue(plan_->inputs()->Get(i), *out_.add_inputs());
    for (size_t i = 0; i < VectorLength(plan_->outputs()); ++i)
      DescribeValue(plan_->outputs()->Get(i), *out_.add_outputs());
    for (size_t i = 1; i < VectorLength(plan_->planned_sizes()); ++i)
      out_.set_planned_bytes(out_.planned_bytes() +
                             NumberAt(plan_->planned_sizes()->Data() + 8 * i));
    for (size_t i = 0; i < VectorLength(plan_->operators()); ++i) {
      const schema::Operator& op = *plan_->operators()->Get(i);
      out_.add_operators(absl::StrCat(Printable(GetStringView(op.name())),
                                      VectorLength(op.overload()) > 0 ? "." : "",
                                      Printable(GetStringView(op.overload()))));
    }
    for (size_t i = 0; i < VectorLength(plan_->delegates()); ++i)
      NFORGE_RETURN_IF_ERROR(DescribeDelegate(*plan_->delegates()->Get(i)));
    DescribeArguments();
    return absl::OkStatus();
  }

 private:
  static absl::Status Damaged() {
    return absl::InvalidArgumentError("the .pte is truncated or damaged");
  }

  static uint64_t NumberAt(const void* place) {
    uint64_t number = 0;
    std::memcpy(&number, place, sizeof number);
    return number;
  }

  static std::string_view View(const flatbuffers::Vector<uint8_t>* bytes) {
    return bytes == nullptr
               ? std::string_view()
               : std::string_view(reinterpret_cast<const char*>(bytes->data()), bytes->size());
  }

  void DescribeValue(size_t index, v1::InspectedPort& port) const {
    const schema::Tensor* tensor = index < VectorLength(plan_->values())
                                       ? plan_->values()->Get(index)->content_as_Tensor()
                                       : nullptr;
    if (tensor == nullptr) return;
    for (int type = v1::DATA_TYPE_BOOL; type <= v1::DataType_MAX; ++type) {
      if (pte::ScalarTypeCode(static_cast<DataType>(type)) == tensor->scalar_type())
        port.set_data_type(Name(static_cast<DataType>(type)));
    }
    port.clear_shape();
    for (size_t i = 0; i < std::min<size_t>(VectorLength(tensor->sizes()), 16); ++i)
      port.add_shape(tensor->sizes()->Get(i));
  }

  absl::StatusOr<std::string_view> PayloadOf(const schema::DataReference* reference) const {
    if (reference == nullptr) return Damaged();
    if (reference->location() == 0) {
      if (reference->index() >= VectorLength(program_->inline_payloads())) return Damaged();
      return View(program_->inline_payloads()->Get(reference->index())->data());
    }
    // The extended header tells where the segments start.
    if (reference->index() >= VectorLength(program_->segments()) || file_.size() < 32 ||
        file_.substr(8, 2) != "eh")
      return Damaged();
    const schema::Segment& segment = *program_->segments()->Get(reference->index());
    std::string_view rest = file_;
    for (const uint64_t skipped : {NumberAt(file_.data() + 24), segment.offset()}) {
      if (skipped > rest.size()) return Damaged();
      rest.remove_prefix(skipped);
    }
    if (segment.size() > rest.size()) return Damaged();
    return rest.substr(0, segment.size());
  }

  absl::Status DescribeDelegate(const schema::Delegate& delegate) {
    NFORGE_ASSIGN_OR_RETURN(const std::string_view payload, PayloadOf(delegate.processed()));
    v1::InspectedRegion& region = *out_.add_regions();
    region.set_backend(Printable(GetStringView(delegate.id())));
    region.set_bytes(payload.size());
    if (region.backend() != kNeutronBackend) return absl::OkStatus();
    for (size_t i = 0; i < VectorLength(delegate.compile_specs()); ++i) {
      const schema::CompileSpec& spec = *delegate.compile_specs()->Get(i);
      if (GetStringView(spec.key()) == "target") out_.set_target(Printable(View(spec.value())));
      if (GetStringView(spec.key()) == "converter_version")
        out_.set_converter_version(Printable(View(spec.value())));
    }
    return InspectPayload(payload, region);
  }

  // A payload knows its ports by position only. The call has their types.
  void DescribeArguments() {
    const auto* instructions =
        VectorLength(plan_->chains()) > 0 ? plan_->chains()->Get(0)->instructions() : nullptr;
    for (size_t i = 0; i < VectorLength(instructions); ++i) {
      const schema::Call* call = instructions->Get(i)->action_as_Delegate();
      if (call == nullptr || call->index() < 0 || call->index() >= out_.regions_size()) continue;
      v1::InspectedRegion& region = *out_.mutable_regions(call->index());
      for (Ports* ports : {region.mutable_inputs(), region.mutable_outputs()}) {
        for (v1::InspectedPort& port : *ports) {
          if (port.argument() < VectorLength(call->arguments()))
            DescribeValue(call->arguments()->Get(port.argument()), port);
        }
      }
    }
  }

  std::string_view file_;
  v1::Inspection& out_;
  const schema::Program* program_ = nullptr;
  const schema::ExecutionPlan* plan_ = nullptr;
};

}  // namespace

absl::StatusOr<v1::Inspection> Inspect(std::string_view file) {
  v1::Inspection out;
  out.set_bytes(file.size());
  if (IsLiteRt(file)) {
    NFORGE_RETURN_IF_ERROR(InspectModel(file, out));
  } else if (file.size() >= 8 && schema::ProgramBufferHasIdentifier(file.data())) {
    NFORGE_RETURN_IF_ERROR(ProgramInspector(file, out).Run());
  } else if (const absl::Status status = InspectPayload(file, *out.add_regions()); status.ok()) {
    out.set_kind("payload");
  } else {
    // A payload has no signature, and may begin as these do.
    out.clear_regions();
    absl::Status as_model = IsOnnx(file) ? onnx::Inspect(file, out) : InspectGraph(file, out);
    if (!as_model.ok() && (IsOnnx(file) || file.starts_with("PK"))) return as_model;
    if (!as_model.ok()) NFORGE_RETURN_IF_ERROR(RefuseForeignFile(file));
    if (!as_model.ok())
      return absl::InvalidArgumentError(
          absl::StrCat("not a model, a .pte or a valid payload: ", status.message()));
  }
  return out;
}

}  // namespace nforge::core
