#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/text.h"
#include "core/builtins/blockers.h"
#include "core/frontend/onnx/attributes.h"
#include "core/frontend/onnx/cut.h"
#include "core/frontend/onnx/model_checks.h"
#include "core/frontend/onnx/model_file.h"
#include "core/frontend/onnx/norm_pieces.h"
#include "core/frontend/onnx/old_opsets.h"
#include "core/frontend/onnx/onnx.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/spelling/port_changes.h"

namespace nforge::core::onnx {
namespace {

namespace v1 = neutron::v1;

// ONNX Runtime's quantizer lets these work on 8-bit tensors, besides the moving operators.
bool KeepsQuantization(const NodeProto& node) {
  constexpr std::string_view kOthers[] = {"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin",
                                          "Clip"};
  return FindTranslator(MovingOperators(), node.op_type()) != nullptr ||
         std::ranges::count(kOthers, node.op_type()) > 0;
}

// Its first input can be quantized before it instead of after it.
bool OnlyRearranges(const NodeProto& node) {
  return node.op_type() == "Identity" ||
         (FindTranslator(MovingOperators(), node.op_type()) != nullptr &&
          node.op_type() != "Resize" && node.op_type() != "Concat" && node.op_type() != "Pad");
}

bool IsKnownOperator(std::string_view op_type) {
  constexpr std::string_view kOwn[] = {"Identity", "Dropout", "Shape", "Size", "If"};
  return FindTranslator(op_type) != nullptr ||
         FindTranslator(FoldingOperators(), op_type) != nullptr ||
         std::ranges::count(kOwn, op_type) > 0;
}

Affine Covering(const Affine& a, const Affine& b) {
  const auto range = [](const Affine& x) {
    return ir::Interval{static_cast<double>(MinValue(x.type) - x.zero_point) * x.scale,
                        static_cast<double>(MaxValue(x.type) - x.zero_point) * x.scale};
  };
  const ir::Quant both = ir::Quant::Covering(range(a).Union(range(b)));
  return {a.type, both.scale, both.zero_point + (a.type == DataType::kUint8 ? 128 : 0)};
}

void FoldShape(SourceNode& node) {
  const Shape shape = node.ShapeOf(0);
  if (node.Is("Size"))
    return node.Out(
        MakeConstant(DataType::kInt64, {}, std::array{static_cast<double>(NumElements(shape))}));
  const auto bound = [&](std::string_view name, int64_t if_absent) {
    const int64_t axis = node.Int(name, if_absent);
    return shape.begin() +
           std::clamp<int64_t>(axis < 0 ? axis + Rank(shape) : axis, 0, Rank(shape));
  };
  const std::vector<double> sizes(bound("start", 0),
                                  std::max(bound("start", 0), bound("end", Rank(shape))));
  node.Out(MakeConstant(DataType::kInt64, {std::ssize(sizes)}, sizes));
}

class GraphTranslator {
 public:
  GraphTranslator(const GraphProto& graph, const v1::CompileOptions& options)
      : graph_(graph), options_(options), cut_(graph, options) {}

  Translation Run() && {
    AddConstants(graph_);
    AddReaders(graph_);
    for (const std::string& output : cut_.outputs) readers_[output].push_back(nullptr);
    for (const v1::InputShape& given : options_.input_shapes())
      Require(std::ranges::count(graph_.input(), given.name(), &ValueInfoProto::name) > 0,
              "the model has no input ", Quoted(given.name()));
    const bool is_whole = options_.start_at().empty() && options_.stop_at().empty();
    std::vector<std::string> inputs;
    for (const ValueInfoProto& input : graph_.input()) {
      if (!values_.contains(input.name()) &&
          (is_whole || cut_.needed_tensors.contains(input.name())))
        inputs.push_back(input.name());
    }
    inputs.insert(inputs.end(), cut_.starts.begin(), cut_.starts.end());
    const spelling::PortChanges changes(options_, inputs, cut_.outputs);
    for (size_t i = 0; i < inputs.size(); ++i)
      AddInput(inputs[i], InputType(inputs[i]), changes.inputs[i]);
    for (const NodeProto& node : graph_.node()) {
      if (node.op_type() != "Constant") VisitIfNeeded(node);
    }
    RefuseBlockers();
    std::vector<Ref> outputs;
    outputs.reserve(cut_.outputs.size());
    for (size_t i = 0; i < cut_.outputs.size(); ++i)
      outputs.push_back(Output(cut_.outputs[i], changes.outputs[i]));
    Translation result = std::move(g_).Finish(outputs);
    for (Translation::Source& source : result.sources) {
      if (converted_.contains(source.name)) source.op = "Cast";
    }
    for (const std::string& output : cut_.outputs) result.output_names.push_back(AsUtf8(output));
    return result;
  }

 private:
  TensorType InputType(const std::string& name) const {
    if (const auto input = std::ranges::find(graph_.input(), name, &ValueInfoProto::name);
        input != graph_.input().end())
      return {DataTypeOf(input->type().tensor_type().elem_type()), InputShape(*input, options_)};
    // Files rarely declare the tensors inside, so the part before the cut is translated to find
    // out.
    v1::CompileOptions before = options_;
    before.clear_start_at();
    before.clear_stop_at();
    before.clear_ports();
    before.add_stop_at(name);
    const v1::Graph graph = GraphTranslator(graph_, before).Run().graph;
    const v1::TensorType& type =
        std::ranges::find(graph.nodes(), graph.outputs(0), &v1::Node::name)->results(0);
    return {static_cast<DataType>(type.data_type()), {type.shape().begin(), type.shape().end()}};
  }

  // A node that fails does not end the translation, so that one error can name all.
  void VisitIfNeeded(const NodeProto& node) {
    const auto is_wanted = [this](const std::string& name) {
      return cut_.needed_tensors.contains(name) && !values_.contains(name);
    };
    if (node.output_size() > 0 && std::ranges::none_of(node.output(), is_wanted)) return;
    const bool follows = std::ranges::any_of(
        node.input(), [this](const std::string& name) { return blocked_.contains(name); });
    try {
      if (!follows) return Visit(node);
      if (!IsKnownOperator(node.op_type()))
        Refuse("node ", Quoted(node.name().empty() ? node.output(0) : node.name()), " (",
               Printable(node.op_type()), "): the compiler does not know this operator");
    } catch (const Refusal& refusal) {
      blockers_.emplace_back(refusal.what());
    }
    for (const std::string& name : node.input()) {
      const auto found = values_.find(name);
      if (found != values_.end() && found->second.node && !g_.IsStatic(found->second.node))
        before_blockers_.push_back(name);
    }
    for (const std::string& name : node.output()) {
      if (!name.empty()) blocked_.insert(name);
    }
  }

  void RefuseBlockers() {
    if (blockers_.empty()) return;
    for (const std::string& name : cut_.outputs) {
      if (!blocked_.contains(name)) before_blockers_.push_back(name);
    }
    absl::flat_hash_set<std::string_view> seen;
    for (const ValueInfoProto& input : graph_.input()) seen.insert(input.name());
    std::vector<std::string> before;
    for (const std::string_view name : before_blockers_) {
      if (seen.insert(name).second) before.emplace_back(name);
    }
    Refuse(builtins::ListBlockers(blockers_, before));
  }

  // A branch may read any tensor from around it, and return it.
  void AddReaders(const GraphProto& graph) {
    for (const NodeProto& node : graph.node()) {
      const auto is_needed = [this](const std::string& name) {
        return cut_.needed_tensors.contains(name);
      };
      if (&graph == &graph_ && std::ranges::none_of(node.output(), is_needed)) continue;
      for (const std::string& name : node.input()) readers_[name].push_back(&node);
      for (const AttributeProto& attribute : node.attribute()) {
        if (!attribute.has_g()) continue;
        AddReaders(attribute.g());
        for (const ValueInfoProto& output : attribute.g().output())
          readers_[output.name()].push_back(nullptr);
      }
    }
  }

  void AddConstants(const GraphProto& graph) {
    for (const TensorProto& tensor : graph.initializer())
      values_[tensor.name()] = {.known = ConstantOf(tensor), .name = tensor.name()};
    for (const NodeProto& node : graph.node()) {
      if (node.op_type() == "Constant") Visit(node);
    }
  }

  void AddNodes(const GraphProto& graph) {
    for (const NodeProto& node : graph.node()) {
      if (node.op_type() != "Constant") Visit(node);
    }
  }

  // An input that is only rearranged and then quantized, as tf2onnx has it, is quantized first. The
  // NPU can then do the rearranging.
  void AddInput(const std::string& given, const TensorType& type, const v1::PortChange* change) {
    const std::string_view name = *names_.insert(given).first;
    Require(!IsFloat(type.type) || type.type == DataType::kFloat32, "the input ", Quoted(name),
            " is ", Name(type.type), ", and only float32 is read");
    g_.Begin(name, "input", ++position_);
    Operand& value = values_[name] = {.name = name};
    if (change != nullptr && change->has_value()) {
      value.known =
          MakeConstant(type.type, Shape(type.shape.size(), 1), std::array{change->value()})
              .Expanded(CheckedShape(type.shape));
      return;
    }
    value.node = change == nullptr ? g_.Input(type.type, type.shape)
                                   : spelling::AddChangedInput(g_, *change, type);
    const std::optional<Affine> later = LaterQuantization(name);
    const bool is_rearranged = std::ranges::any_of(readers_[name], [](const NodeProto* node) {
      return node != nullptr && OnlyRearranges(*node);
    });
    if (later && later->type == type.type) {
      value.stored = later;
    } else if (later && IsFloat(type.type) && is_rearranged) {
      value.node = g_.Dequantize(g_.Quantize(value.node, *later), *later);
    }
  }

  // The scale and zero point that all of a tensor's readers end in, if they do. If theirs differ,
  // it covers them all.
  std::optional<Affine> LaterQuantization(std::string_view name) try {
    constexpr int kMaxSteps = 256;
    std::optional<Affine> found;
    std::vector<std::string_view> open = {name};
    for (int steps = 0; !open.empty();) {
      const std::string_view tensor = open.back();
      open.pop_back();
      for (const NodeProto* reader : readers_[tensor]) {
        if (reader == nullptr || reader->input(0) != tensor || ++steps > kMaxSteps)
          return std::nullopt;
        if (reader->op_type() == "Shape") continue;
        if (OnlyRearranges(*reader)) {
          open.insert(open.end(), reader->output().begin(), reader->output().end());
          continue;
        }
        if (FindTranslator(QuantizedOperators(), reader->op_type()) == nullptr ||
            reader->input_size() < 3)
          return std::nullopt;
        const SourceNode parameters(g_, *reader, {Find(reader->input(1)), Find(reader->input(2))},
                                    false);
        // Without a zero point, the type is for the reader's own translation to find.
        if (!parameters.Has(1) && !parameters.Is("QuantizeLinear")) return std::nullopt;
        const Affine own = AffineAt(parameters, 0, TypeWithoutZeroPoint(parameters));
        const Affine before = found.value_or(own);
        if (before != own && (options_.rewrites() != v1::REWRITES_ALL || !Is8Bit(own.type) ||
                              own.type != before.type))
          return std::nullopt;
        found = before == own ? own : Covering(before, own);
      }
    }
    return found;
  } catch (const Refusal&) {
    // The reader's own translation says what is wrong with it.
    return std::nullopt;
  }

  Operand Find(std::string_view name) const {
    if (name.empty()) return {};
    const auto found = values_.find(name);
    if (found == values_.end())
      Refuse("nothing that the compiler knows has computed ", Quoted(name), " by then");
    return found->second;
  }

  Ref Output(const std::string& name, const v1::PortChange* change) {
    g_.Begin(name, "output", ++position_);
    Ref x = SourceNode(g_, NodeProto::default_instance(), {Find(name)}, false).In(0);
    if (change != nullptr) x = spelling::ChangeOutput(g_, *change, x);
    std::optional<Affine> grid = g_.grid(x);
    if (const std::optional<ir::Interval> range = g_.range(x);
        range && options_.rewrites() == v1::REWRITES_ALL && options_.target() != "cpu") {
      const ir::Quant quant = ir::Quant::Covering(*range);
      grid = {DataType::kInt8, quant.scale, quant.zero_point};
      g_.Warn(
          "output_rounded",
          "An output is an activation function's result that the model leaves in float. It is "
          "rounded to 8 bits over all "
          "that it can be, so that the NPU can compute it. --rewrites=exact leaves it to the CPU.");
    }
    // What rearranges a dequantized result can do so in 8 bits.
    return g_.Name(grid && Is8Bit(grid->type) && !g_.IsDequantize(x)
                       ? g_.Dequantize(g_.Quantize(x, *grid), *grid)
                       : x,
                   name);
  }

  void Visit(const NodeProto& message) {
    const std::string_view name =
        message.name().empty() && message.output_size() > 0 ? message.output(0) : message.name();
    try {
      Require(message.output_size() > 0, "it has no output");
      // An unknown operator is the better error.
      if (IsKnownOperator(message.op_type())) CheckAttributes(message);
      CostLimit::Keep(message.input_size() + message.output_size(), sizeof(Operand));
      std::vector<Operand> inputs;
      for (const std::string& input : message.input()) inputs.push_back(Find(input));
      SourceNode node(g_, message, std::move(inputs), options_.rewrites() == v1::REWRITES_ALL);
      g_.Begin(name, message.op_type(), ++position_);
      Dispatch(message, node);
      for (int i = 0; i < std::min<int64_t>(message.output_size(), std::ssize(node.outputs)); ++i) {
        Operand& output = node.outputs[i];
        if (!output.known || output.name.empty()) output.name = message.output(i);
        if (output.known && node.Is("Cast")) converted_.emplace(output.name);
        if (output.stored && !node.Is("Identity")) g_.Name(output.node, output.name);
        if (std::ranges::count(cut_.starts, message.output(i)) == 0)
          values_[message.output(i)] = std::move(output);
      }
    } catch (const Refusal& refusal) {
      Refuse("node ", Quoted(name), " (", Printable(message.op_type()), "): ", refusal.what());
    }
  }

  void Dispatch(const NodeProto& message, SourceNode& node) {
    if (node.Is("Identity") || node.Is("Dropout")) {
      Require(node.Has(0) &&
                  (!node.Has(2) || node.Scalar(2) == 0 || (node.Has(1) && node.Scalar(1) == 0)),
              "it has no input, or is in training mode");
      node.outputs.push_back(node.inputs[0]);
      if (node.output_count() > 1)
        node.Out(MakeConstant(DataType::kBool, Shape(node.ShapeOf(0).size(), 1), std::array{1.0})
                     .Expanded(node.ShapeOf(0)));
      return;
    }
    if (node.Is("Shape") || node.Is("Size")) return FoldShape(node);
    if (node.Is("If")) return InlineBranch(node);
    const Translator* folder = FindTranslator(FoldingOperators(), message.op_type());
    if (folder != nullptr && std::ranges::none_of(node.inputs, [](const Operand& input) {
          return static_cast<bool>(input.node);
        }))
      return folder->translate(node);
    if (KeepsQuantization(message) && node.Has(0) &&
        Is8Bit(node.IsKnown(0) ? RealType(node.Known(0)) : g_.type(node.In(0))))
      return TranslateOnStoredValues(message, node);
    TranslateAs(message.op_type(), node);
  }

  // Any parameters give the same stored values. The right ones spare a requantization.
  void TranslateOnStoredValues(const NodeProto& message, SourceNode& node) {
    const int count = node.Is("Concat") ? node.input_count() : 1;
    if (node.Is("Gather") && !node.IsKnown(1)) return TranslateAs("Gather", node);
    if (node.Is("Clip") && std::ranges::any_of(std::span(node.inputs).subspan(1),
                                               &Ref::operator bool, & Operand::node)) {
      node.inputs[0].stored.reset();
      return TranslateAs("Clip", node);
    }
    Affine stored = {g_.type(node.In(0))};
    for (int i = count - 1; i >= 0; --i) stored = node.inputs[i].stored.value_or(stored);
    for (int i = 0; i < count; ++i)
      node.inputs[i] = {.node = g_.Dequantize(node.In(i), stored), .stored = stored};
    TranslateAs(message.op_type(), node);
    for (Operand& output : node.outputs) {
      if (output.node && IsFloat(g_.type(output.node)))
        output = {.node = g_.Quantize(output.node, stored), .stored = stored};
    }
  }

  // PyTorch's older exporter guards a squeeze with a test of a size. The parser has limited the
  // depth.
  void InlineBranch(SourceNode& node) {
    const AttributeProto* branch =
        node.Attribute(node.Scalar(0) != 0 ? "then_branch" : "else_branch");
    if (branch == nullptr) Refuse("it lacks a branch");
    AddConstants(branch->g());
    AddNodes(branch->g());
    for (const ValueInfoProto& output : branch->g().output())
      node.outputs.push_back(Find(output.name()));
  }

  const GraphProto& graph_;
  const v1::CompileOptions& options_;
  const Cut cut_;
  // Of the inputs. A set keeps them in their places.
  std::set<std::string> names_;
  // The errors so far, the tensors that are missing for them, and those that they would have read.
  std::vector<std::string> blockers_;
  absl::flat_hash_set<std::string_view> blocked_;
  std::vector<std::string_view> before_blockers_;
  GraphWriter g_{GraphWriter::kInBlobs};
  absl::flat_hash_map<std::string_view, Operand> values_;
  // Null stands for the model's outputs.
  absl::flat_hash_map<std::string_view, std::vector<const NodeProto*>> readers_;
  int position_ = 0;
  // Constants that the model stores in another type.
  absl::flat_hash_set<std::string> converted_;
};

}  // namespace

absl::StatusOr<Translation> Translate(std::string_view file, const v1::CompileOptions& options,
                                      bool takes_float) try {
  google::protobuf::Arena arena;
  ModelProto& model = ParseModel(file, arena);
  CheckCompilable(model, takes_float);
  UpgradeOpset(model);
  if (options.rewrites() == v1::REWRITES_ALL) JoinNormPieces(*model.mutable_graph());
  return GraphTranslator(model.graph(), options).Run();
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(refusal.what());
}

}  // namespace nforge::core::onnx
