#include "core/driver/runnables.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/options.h"
#include "core/driver/whole_model.h"
#include "core/graph/limits.h"
#include "core/litert/operator_view.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

absl::StatusOr<whole::AssembledModel> AssembleToRun(const VerifiedGraph& graph,
                                                    const FoldedConstants& constants,
                                                    const Plan& plan,
                                                    const Translation* translation) {
  return whole::AssembleModel({graph, constants, plan.partitioning, plan.cpu, plan.pieces,
                               translation, nullptr, std::vector<bool>(graph.size()),
                               builtins::Runtime::kEvaluator});
}

void AddHeldTensors(const v1::WholeModel& described, Runnable& model) {
  for (const v1::HeldTensor& held : described.tensors())
    model.layers.push_back({held.node(),
                            static_cast<int>(held.index()),
                            {held.dim_order().begin(), held.dim_order().end()}});
}

}  // namespace

v1::CompileOptions PlainOptions(const v1::CompileOptions& options) {
  v1::CompileOptions plain;
  plain.set_target("cpu");
  plain.set_rewrites(v1::REWRITES_EXACT);
  plain.set_tflite(true);
  CopyEdgeOptions(options, plain);
  return plain;
}

absl::StatusOr<std::unique_ptr<SourceModel>> SourceModel::Load(const Model& model,
                                                               const v1::CompileOptions& options,
                                                               Pipeline& pipeline) {
  NFORGE_ASSIGN_OR_RETURN(const v1::CompileOptions plain,
                          NormalizeOptions(PlainOptions(options), !model.graph));
  auto source = std::make_unique<SourceModel>();
  NFORGE_RETURN_IF_ERROR(IsLiteRt(model.file.view()) ? source->LoadFile(model, plain)
                                                     : source->LoadGraphOf(model, plain, pipeline));
  NFORGE_RETURN_IF_ERROR(source->FindStates(options));
  return source;
}

absl::Status SourceModel::NameByTwins(const google::protobuf::RepeatedPtrField<v1::Twin>& twins) {
  absl::flat_hash_map<std::string, Runnable::Layer> by_node;
  for (const Runnable::Layer& layer : std::exchange(runnable_.layers, {}))
    by_node[layer.node] = layer;
  for (const v1::Twin& twin : twins) {
    const auto found = by_node.find(twin.node());
    if (found == by_node.end()) continue;
    Runnable::Layer layer = found->second;
    const Shape shape(twin.shape().begin(), twin.shape().end()),
        varying(twin.divisor_shape().begin(), twin.divisor_shape().end());
    const auto is_empty = [](int64_t size) { return size < 1; };
    if (Rank(shape) > kMaxGraphRank || std::ranges::any_of(shape, is_empty) ||
        NumElements(shape) != NumElements(layer.shape))
      continue;
    if (!twin.divisors().empty() &&
        (Rank(varying) != Rank(layer.shape) || Broadcast(varying, layer.shape) != layer.shape ||
         NumElements(varying) != twin.divisors_size()))
      return absl::InvalidArgumentError(
          absl::StrCat("the divisors of ", Quoted(twin.node()),
                       " do not fit it. Is this the model that was quantized?"));
    layer.node = twin.quantize();
    layer.twin = &twin;
    runnable_.layers.push_back(std::move(layer));
  }
  return absl::OkStatus();
}

absl::Status SourceModel::FindStates(const v1::CompileOptions& options) {
  const litert::Document::Subgraph& graph = runnable_.document.subgraphs[0];
  const auto find = [&graph](const std::vector<int>& ports, const std::string& wanted) {
    int position = static_cast<int>(
        std::ranges::find(ports, wanted, [&graph](int id) { return graph.tensors[id].name; }) -
        ports.begin());
    return position < std::ssize(ports) || (absl::SimpleAtoi(wanted, &position) && position >= 0 &&
                                            position < std::ssize(ports))
               ? position
               : -1;
  };
  for (const v1::PassedState& state : options.states()) {
    const int input = find(graph.inputs, state.input()),
              output = find(graph.outputs, state.output());
    if (input < 0 || output < 0)
      return absl::InvalidArgumentError(
          absl::StrCat("--state: the model has no ", input < 0 ? "input " : "output ",
                       Quoted(input < 0 ? state.input() : state.output())));
    const litert::Document::Tensor &in = graph.tensors[graph.inputs[input]],
                                   &out = graph.tensors[graph.outputs[output]];
    if (in.shape != out.shape || in.type != out.type)
      return absl::InvalidArgumentError(
          absl::StrCat("--state: the input ", Quoted(in.name), " is ", litert::TypeName(in.type),
                       ToString(in.shape), ", and the output ", Quoted(out.name), " is ",
                       litert::TypeName(out.type), ToString(out.shape)));
    runnable_.passed_states.emplace_back(input, output);
  }
  return absl::OkStatus();
}

absl::Status SourceModel::LoadGraphOf(const Model& model, const v1::CompileOptions& plain,
                                      Pipeline& pipeline) {
  // The passes of this compile are no part of the one that the user times and dumps.
  Pipeline quiet = pipeline.OnlyChecking();
  NFORGE_ASSIGN_OR_RETURN(const VerifiedGraph graph,
                          LoadGraph(model, plain, storage_, quiet, /*takes_float=*/true));
  NFORGE_ASSIGN_OR_RETURN(Plan plan, MakePlan(graph, plain, {}, quiet));
  const FoldedConstants constants(graph, LiteRtKernels());
  if (IsQuantized(graph)) NFORGE_RETURN_IF_ERROR(AddCpuPieces(graph, constants, plan, quiet));
  const std::optional<TranslatedFile>& translated = storage_.translated;
  NFORGE_ASSIGN_OR_RETURN(
      whole::AssembledModel assembled,
      AssembleToRun(graph, constants, plan, translated ? &translated->translation : nullptr));
  runnable_.document = std::move(assembled.document);
  litert::Document::Subgraph& written = runnable_.document.subgraphs[0];
  for (size_t i = 0; i < graph.output_labels.size(); ++i)
    written.tensors[written.outputs[i]].name = graph.output_labels[i];
  for (NodeId id = 0; id < graph.size(); ++id)
    AddLayer(graph, id, assembled.node_tensors[id].first, assembled.node_tensors[id].second);
  return absl::OkStatus();
}

// The file runs as it is. Its translation only says which tensor is which node.
absl::Status SourceModel::LoadFile(const Model& model, const v1::CompileOptions& options) {
  NFORGE_ASSIGN_OR_RETURN(runnable_.document, litert::ReadDocument(model.file));
  Pipeline quiet;
  const absl::StatusOr<VerifiedGraph> graph =
      LoadGraph(model, options, storage_, quiet, /*takes_float=*/true);
  if (!graph.ok() || !storage_.translated || !storage_.translated->original)
    return absl::OkStatus();
  const std::vector<NodeId>& nodes = storage_.translated->original->nodes;
  for (int tensor = 0; tensor < std::ssize(nodes); ++tensor) {
    if (nodes[tensor] != kNoNode) AddLayer(*graph, nodes[tensor], tensor, {});
  }
  return absl::OkStatus();
}

// A quantize call goes by the name of the layer whose result it rounds.
void SourceModel::AddLayer(const VerifiedGraph& graph, NodeId id, int tensor, Permutation order) {
  if (tensor < 0 || graph[id].is_static) return;
  const NodeId layer = graph.Is(id, Role::kQuantize) ? graph.operands[id][0] : id;
  runnable_.layers.push_back({std::string(graph[id].name), tensor, std::move(order),
                              graph[id].type().shape, std::string(graph[layer].name)});
}

absl::StatusOr<Runnable> ReadBack(const SharedBytes& file, const v1::Report& report) {
  Runnable model;
  NFORGE_ASSIGN_OR_RETURN(model.document, litert::ReadDocument(file));
  AddHeldTensors(report.whole_model(), model);
  for (const v1::ModelTensor& input : report.inputs())
    model.inputs_channels_last.push_back(input.channels_last());
  for (const v1::ModelTensor& output : report.outputs())
    model.outputs_channels_last.push_back(output.channels_last());
  return model;
}

absl::StatusOr<Runnable> JoinPartitions(const VerifiedGraph& graph, const Plan& plan) {
  NFORGE_ASSIGN_OR_RETURN(
      whole::AssembledModel assembled,
      AssembleToRun(graph, FoldedConstants(graph, LiteRtKernels()), plan, nullptr));
  v1::WholeModel described;
  DescribeHeldTensors(assembled, plan.result.report, described);
  Runnable model = {std::move(assembled.document)};
  AddHeldTensors(described, model);
  return model;
}

}  // namespace nforge::core
