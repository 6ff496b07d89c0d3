#include "host/report/outline.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "core/frontend/translate_file.h"
#include "core/litert/read_model.h"
#include "core/report/describe_converted.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

// For each name or tensor, the boxes whose results it holds.
template <typename Key>
class Sources {
 public:
  void Set(const Key& key, std::vector<int> boxes) { boxes_[key] = std::move(boxes); }

  // Unless the alias is a key already.
  void AddAlias(const Key& alias, const Key& key) {
    std::vector<int> boxes;
    AddTo(boxes, key);
    boxes_.try_emplace(alias, std::move(boxes));
  }

  void AddTo(std::vector<int>& sources, const Key& key) const {
    if (const auto found = boxes_.find(key); found != boxes_.end())
      sources.insert(sources.end(), found->second.begin(), found->second.end());
  }

 private:
  absl::flat_hash_map<Key, std::vector<int>> boxes_;
};

void Deduplicate(std::vector<int>& sources) {
  std::ranges::sort(sources);
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
}

void AddOperands(const v1::Value& value, const Sources<std::string_view>& known,
                 std::vector<int>& sources) {
  if (value.has_node()) known.AddTo(sources, value.node());
  for (const v1::Value& item : value.list().items()) AddOperands(item, known, sources);
}

std::vector<OutlineNode> OutlineOfGraph(const v1::Graph& graph, const v1::Report& report) {
  absl::flat_hash_map<std::string_view, int> places;
  for (int index = 0; index < report.partitions_size(); ++index) {
    for (const std::string& node : report.partitions(index).nodes()) places[node] = index;
  }
  for (const v1::Fallback& fallback : report.fallbacks())
    places[fallback.node()] = OutlineNode::kCpu;
  for (const v1::ModelTensor& state : report.states()) places[state.name()] = OutlineNode::kInput;

  std::vector<OutlineNode> outline;
  Sources<std::string_view> known;
  for (const v1::Node& node : graph.nodes()) {
    std::vector<int> sources;
    for (const v1::Argument& argument : node.call().arguments())
      AddOperands(argument.value(), known, sources);
    Deduplicate(sources);
    const std::string& op = node.call().op();
    const auto listed = places.find(node.name());
    if (!node.has_input() && listed == places.end()) {
      // It is not run, or passes on its first operand.
      sources.resize(std::min<size_t>(sources.size(), 1));
      known.Set(node.name(), std::move(sources));
      continue;
    }
    const int place = node.has_input() ? OutlineNode::kInput : listed->second;
    if (place >= 0 &&
        (sources.empty() || op == "getitem" || op.starts_with("quantized_decomposed."))) {
      known.Set(node.name(), std::move(sources));
      continue;
    }
    known.Set(node.name(), {static_cast<int>(outline.size())});
    OutlineNode& box = outline.emplace_back(node.name(), op, place);
    if (!node.has_call()) box.op = node.has_input() ? "input" : "state";
    if (!node.results().empty())
      box.shape.assign(node.results(0).shape().begin(), node.results(0).shape().end());
    box.origin = node.origin();
    box.sources = std::move(sources);
  }
  for (int i = 0; i < std::min(report.outputs_size(), graph.outputs_size()); ++i)
    known.AddAlias(report.outputs(i).name(), graph.outputs(i));
  for (const v1::CpuStep& step : report.cpu_steps()) {
    std::vector<int> boxes;
    known.AddTo(boxes, step.node());
    // The quantizer names its calls after what they round.
    known.AddTo(boxes, absl::StripSuffix(step.node(), "_quantized"));
    if (!boxes.empty() && outline[boxes[0]].name != step.node())
      outline[boxes[0]].aliases.push_back(step.node());
  }
  return outline;
}

// One call for each of the source's operators, under its own name.
v1::Graph InSourceTerms(const core::Translation& translation) {
  v1::Graph graph;
  // The leaders and inputs whose values each node is made of.
  Sources<std::string_view> known;
  for (int id = 0; id < translation.graph.nodes_size(); ++id) {
    const v1::Node& node = translation.graph.nodes(id);
    const core::Translation::Source& source = translation.sources[id];
    std::vector<int> sources;
    for (const v1::Argument& argument : node.call().arguments())
      AddOperands(argument.value(), known, sources);
    Deduplicate(sources);
    if (!node.has_input() && source.leader != id) {
      known.Set(node.name(), std::move(sources));
      continue;
    }
    known.Set(node.name(), {id});
    v1::Node& box = *graph.add_nodes();
    box.set_name(source.name);
    *box.mutable_results() = node.results();
    if (node.has_input()) {
      box.mutable_input();
      continue;
    }
    box.mutable_call()->set_op(source.op);
    for (const int operand : sources)
      box.mutable_call()->add_arguments()->mutable_value()->set_node(
          translation.sources[operand].name);
  }
  for (const std::string& output : translation.graph.outputs()) {
    std::vector<int> sources;
    known.AddTo(sources, output);
    graph.add_outputs(sources.empty() ? "" : translation.sources[sources[0]].name);
  }
  return graph;
}

std::vector<OutlineNode> OutlineOfLiteRt(const core::litert::ModelView& model) {
  std::vector<OutlineNode> outline;
  Sources<int> known;
  const auto add = [&](std::string op, int place, const std::vector<int>& results) {
    for (const int tensor : results) known.Set(tensor, {static_cast<int>(outline.size())});
    OutlineNode& box = outline.emplace_back("", std::move(op), place);
    if (results.empty()) return;
    box.name = core::SourceNodeName(model, results[0]);
    box.shape = model.tensors[results[0]].shape;
  };
  for (const int tensor : model.inputs) add("input", OutlineNode::kInput, {tensor});
  int regions = 0;
  for (const core::litert::ModelView::Operator& op : model.operators) {
    std::vector<int> sources;
    for (const int tensor : op.inputs) known.AddTo(sources, tensor);
    Deduplicate(sources);
    add(op.name, op.name == "NeutronGraph" ? regions++ : OutlineNode::kCpu, op.outputs);
    outline.back().sources = std::move(sources);
  }
  return outline;
}

}  // namespace

std::vector<OutlineNode> Outline(const core::Model& model, const CompileResult& result) {
  // A converted model has partitions too if it missed a budget, and then the layers matter.
  if (!result.report.has_converted_model() || !result.report.partitions().empty()) {
    if (model.graph) return OutlineOfGraph(*model.graph, result.report);
    const absl::StatusOr<core::TranslatedFile> file =
        core::TranslateFile(model.file, result.report.cache_key().options(), /*takes_float=*/true);
    return file.ok() ? OutlineOfGraph(InSourceTerms(file->translation), result.report)
                     : std::vector<OutlineNode>();
  }
  const auto converted = std::ranges::find(
      result.artifacts, result.report.converted_model().tflite(), &Artifact::name);
  if (converted == result.artifacts.end()) return {};
  const absl::StatusOr<core::litert::ModelView> view =
      core::litert::ReadModel(converted->data.view());
  return view.ok() ? OutlineOfLiteRt(*view) : std::vector<OutlineNode>();
}

}  // namespace nforge
