#include "core/frontend/litert/translate.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/base/text.h"
#include "core/evaluate/fold.h"
#include "core/frontend/litert/source_operator.h"
#include "core/frontend/litert/variables.h"
#include "core/graph/aten_names.h"
#include "core/graph/limits.h"
#include "core/litert/costs.h"

namespace nforge::core::litert {
namespace {

namespace v1 = neutron::v1;
using enum Builtin;

const Translator* FindTranslator(Builtin code) {
  for (const std::span<const Translator> family : {ComputingOperators(), MovingOperators()}) {
    if (const auto found = std::ranges::find(family, code, &Translator::code);
        found != family.end())
      return &*found;
  }
  return nullptr;
}

// A tensor that no graph can describe only passes between carried operators, so anything will do.
core::TensorType TypeOf(const Document::Tensor& tensor) {
  Shape nonempty = tensor.shape;
  for (int64_t& size : nonempty) size = size < 0 ? INT64_MAX : std::max<int64_t>(size, 1);
  const DataType type = DataTypeOf(tensor.type);
  if (type == DataType::kUnspecified || Rank(nonempty) > kMaxGraphRank ||
      NumElements(nonempty) > INT32_MAX)
    return {DataType::kBool};
  return {type, tensor.shape};
}

class SubgraphTranslator {
 public:
  SubgraphTranslator(Document& document, const v1::CompileOptions& options)
      : document_(document),
        graph_(document.subgraphs[0]),
        options_(options),
        variables_(document),
        values_(graph_.tensors.size()),
        is_unsure_(evaluate::ResolveShapes(graph_, evaluate::Folding::kSizes)) {}

  Translation Run(std::vector<NodeId>& nodes) && {
    Require(!graph_.inputs.empty() && !graph_.outputs.empty(), "it has no inputs or no outputs");
    for (const int id : graph_.inputs) {
      const Document::Tensor& tensor = graph_.tensors[id];
      Require(!values_[id], "tensor ", id, " is an input twice");
      g_.Begin(tensor.name, "input", -1);
      values_[id] = g_.Input(TypeOf(tensor).type, TypeOf(tensor).shape);
    }
    for (int position = 0; position < std::ssize(graph_.operators); ++position) Visit(position);
    std::vector<Ref> outputs;
    for (const int id : graph_.outputs) {
      g_.Begin(graph_.tensors[id].name, "output", -1);
      Require(values_[id] || graph_.tensors[id].data.size() > 0, "nothing computes its output ",
              Quoted(graph_.tensors[id].name));
      outputs.push_back(values_[id]
                            ? values_[id]
                            : g_.Constant(ConstantOf(graph_.tensors[id]).WithoutQuantization()));
    }
    variables_.AddUpdates(g_);
    Translation result = std::move(g_).Finish(outputs, kept_, values_);
    for (const int id : graph_.outputs)
      result.output_names.push_back(AsUtf8(graph_.tensors[id].name));
    for (const Ref value : values_) nodes.push_back(value.id);
    return result;
  }

 private:
  void Visit(int position) {
    Document::Operator& op = graph_.operators[position];
    for (const int id : op.inputs) {
      if (id < 0 || values_[id]) continue;
      const Document::Tensor& tensor = graph_.tensors[id];
      is_unsure_[id] = tensor.data.size() == 0 && !tensor.is_variable;
      if (is_unsure_[id]) is_read_early_.insert(id);
    }
    for (const int id : op.outputs)
      Require(!values_[id] && !is_read_early_.contains(id), "tensor ",
              Quoted(graph_.tensors[id].name), " is written twice, or after it is read");
    const std::string name = op.outputs.empty() ? op.name() : graph_.tensors[op.outputs[0]].name;
    const bool is_int8 =
        !op.outputs.empty() && graph_.tensors[op.outputs[0]].type == TensorType::INT8;
    g_.Begin(name, op.name(), position, is_int8);
    SourceOperator source(g_, graph_, op, values_, options_);
    try {
      if (options_.program() != v1::PROGRAM_KIND_UNSPECIFIED &&
          variables_.Translate(g_, op, values_))
        return;
      TranslateOperator(op, source);
    } catch (const Refusal& refusal) {
      Carry(op, refusal.what(), source.has_stale_shape());
    }
  }

  void TranslateOperator(Document::Operator& op, SourceOperator& source) {
    constexpr Builtin kOfState[] = {CALL_ONCE, VAR_HANDLE, READ_VARIABLE, ASSIGN_VARIABLE};
    Require(std::ranges::count(kOfState, op.code) == 0, "it keeps the model's state");
    const Translator* translator = FindTranslator(op.code);
    if (translator == nullptr ||
        (evaluate::HasEffects(graph_, op) && op.code != UNIDIRECTIONAL_SEQUENCE_LSTM))
      Refuse("it is ", op.name());
    if (options_.rewrites() == v1::REWRITES_NONE && !translator->is_attested)
      Refuse("it is ", op.name(), ", and rewrites are off");
    Require(!AnyUnsure(op.inputs) && !AnyUnsure(op.outputs),
            "a shape is known only when the model runs");
    Require(std::ranges::any_of(op.inputs, [this](int id) { return id >= 0 && values_[id]; }),
            "it reads constants only");
    translator->translate(source);
    Require(source.results().size() == op.outputs.size(), "it has too many outputs");
    for (size_t i = 0; i < op.outputs.size(); ++i) values_[op.outputs[i]] = source.results()[i];
  }

  bool AnyUnsure(const std::vector<int>& ids) const {
    return std::ranges::any_of(ids, [this](int id) { return id >= 0 && is_unsure_[id]; });
  }

  // Adds the constants that a carried operator needs to `operands`, as plain bytes, and returns its
  // MACs. A subgraph counts once, for the first operator that calls it.
  int64_t AddCosts(const Document::Operator& carried, std::vector<Ref>& operands) {
    int64_t macs = 0;
    std::vector<std::pair<const Document::Subgraph*, const Document::Operator*>> open = {
        {&graph_, &carried}};
    while (!open.empty()) {
      const auto [graph, op] = open.back();
      open.pop_back();
      macs = std::min(macs + std::min(MacsOf(*graph, *op), kMaxTensorElements),
                      kMaxTensorElements << 8);
      for (const int id : op->inputs) {
        if (id < 0 || graph->tensors[id].data.size() == 0) continue;
        const Document::Tensor& tensor = graph->tensors[id];
        Ref& bytes = carried_constants_[tensor.data.data()];
        if (!bytes)
          bytes = g_.Name(
              g_.Constant({DataType::kUint8, {std::ssize(tensor.data.view())}, tensor.data}),
              tensor.name);
        operands.push_back(bytes);
      }
      for (const int index : CalledSubgraphs(*op)) {
        if (index < 0 || index >= std::ssize(document_.subgraphs) || !called_.insert(index).second)
          continue;
        for (const Document::Operator& inner : document_.subgraphs[index].operators)
          open.emplace_back(&document_.subgraphs[index], &inner);
      }
    }
    return macs;
  }

  void Carry(const Document::Operator& op, std::string_view why, bool has_stale_shape) {
    std::vector<Ref> operands = variables_.Predecessors(op);
    for (const int id : op.inputs) {
      if (id >= 0 && values_[id]) operands.push_back(values_[id]);
    }
    // A call without operands would count as a constant, so it is given the model's input.
    if (operands.empty()) operands.push_back(values_[graph_.inputs[0]]);
    const int64_t macs = AddCosts(op, operands);
    std::vector<core::TensorType> results;
    results.reserve(op.outputs.size());
    for (const int id : op.outputs) results.push_back(TypeOf(graph_.tensors[id]));
    // Results are picked from a tuple, and one without results must be followed all the same.
    results.resize(std::max<size_t>(results.size(), 2), {DataType::kBool});
    const std::vector<Ref> items =
        g_.Tuple(kCarriedOp, {{"why", why}, {"macs", macs}, {"operands", operands}}, results);

    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const Document::Tensor& tensor = graph_.tensors[op.outputs[i]];
      values_[op.outputs[i]] = g_.Name(items[i], tensor.name);
      if (has_stale_shape || AnyUnsure(op.inputs)) is_unsure_[op.outputs[i]] = true;
    }
    variables_.Note(op, items[0]);
    if (evaluate::HasEffects(graph_, op)) kept_.push_back(items[0]);
  }

  const Document& document_;
  Document::Subgraph& graph_;
  const v1::CompileOptions& options_;
  GraphWriter g_{GraphWriter::kInBlobs};
  Variables variables_;
  std::vector<Ref> values_;
  // The tensor may have another shape than the file says, or nothing writes it.
  std::vector<bool> is_unsure_;
  absl::flat_hash_set<int> is_read_early_;
  std::vector<Ref> kept_;
  // The data of the constants that carried operators read, and the subgraphs that they call.
  absl::flat_hash_map<const char*, Ref> carried_constants_;
  absl::flat_hash_set<int> called_ = {0};
};

}  // namespace

absl::Status CheckCompilable(const Document& document, bool takes_float) {
  constexpr std::pair<std::string_view, std::string_view> kCompiled[] = {
      {"NeutronGraph",
       "this model has been converted already. Pass the original, or describe this one with "
       "'nforge inspect'"},
      {"ethos-u",
       "this model is compiled already, for Arm's Ethos-U. Pass the model that Vela was given"},
      {"edgetpu-custom-op",
       "this model is compiled already, for the Edge TPU. Pass the model that its compiler was "
       "given"}};
  const Document::Subgraph& graph = document.subgraphs[0];
  for (const auto& [code, error] : kCompiled) {
    if (std::ranges::count(graph.operators, code, &Document::Operator::custom_code) > 0)
      return absl::InvalidArgumentError(error);
  }
  if (!takes_float && std::ranges::none_of(graph.tensors, [](const Document::Tensor& tensor) {
        return !tensor.scales.empty() && tensor.scales[0] != 0 && tensor.data.size() == 0;
      })) {
    return absl::InvalidArgumentError(
        absl::StrCat("this model has no quantized activations, and the NPU computes in 8 bits. ",
                     kCalibrationAdvice));
  }
  return absl::OkStatus();
}

absl::StatusOr<Translation> Translate(Original& original, const v1::CompileOptions& options) try {
  return SubgraphTranslator(original.document, options).Run(original.nodes);
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(absl::StrCat("not a valid LiteRT model: ", refusal.what()));
}

}  // namespace nforge::core::litert
