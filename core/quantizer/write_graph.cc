#include "core/quantizer/write_graph.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/frontend/translation/movement.h"
#include "core/quantizer/twins.h"
#include "core/quantizer/write_call.h"

namespace nforge::core::quantizer {
namespace {

namespace v1 = neutron::v1;

Affine AffineOf(ir::Quant quant) { return {DataType::kInt8, quant.scale, quant.zero_point}; }

class QuantizedWriter {
 public:
  QuantizedWriter(const Calibrated& calibrated, const Placement& in_float, const Quants& quants,
                  std::span<const RoundedLayer> layers)
      : model_(calibrated.model),
        graph_(model_.graph),
        program_(model_.program),
        in_float_(in_float),
        quants_(quants),
        layers_(layers),
        needed_(NeededValues(calibrated, in_float)),
        plain_(program_.tensors.size()),
        rounded_(program_.tensors.size()) {}

  v1::QuantizedModel Run() && {
    std::vector<Ref> given;
    given.reserve(program_.inputs.size());
    for (const ir::Port& port : program_.inputs) given.push_back(AddInput(port));
    for (size_t position = 0; position < program_.ops.size(); ++position) {
      const Op& op = program_.ops[position];
      try {
        Add(op, position);
      } catch (const Refusal& refusal) {
        Refuse("node ", Quoted(graph_[op.source].name), " cannot be quantized: ", refusal.what());
      }
    }
    std::vector<Ref> results;
    results.reserve(program_.outputs.size());
    for (const ir::Port& port : program_.outputs)
      results.push_back(AddOutput(port, results.size()));
    for (const auto& [input, output] : model_.states) {
      if (output >= std::ssize(graph_.outputs)) g_.UpdateState(given[input], results[output]);
    }
    results.resize(graph_.outputs.size());
    std::vector<Ref> carried;
    for (const NodeId id :
         model_.original != nullptr ? model_.original->nodes : std::vector<NodeId>())
      carried.push_back(of_carried_[id]);
    std::vector<Ref> ids = carried;
    ids.insert(ids.end(), quantizes_.begin(), quantizes_.end());
    v1::QuantizedModel written = Describe(std::move(g_).Finish(results, {}, ids));
    for (const Ref x : std::span(ids).first(carried.size())) written.add_tensor_nodes(x.id);
    for (size_t i = 0; i < twins_.size(); ++i) {
      const Ref quantize = ids[carried.size() + i];
      if (!quantize) continue;
      twins_[i].set_quantize(written.graph().nodes(quantize.id).name());
      *written.add_twins() = std::move(twins_[i]);
    }
    return written;
  }

 private:
  void Begin(NodeId id) {
    const int position = model_.translation != nullptr ? model_.translation->sources[id].position
                                                       : graph_.LeaderOf(id);
    g_.Begin(name_ = graph_[id].name, graph_[id].shown_op(), position);
  }

  Ref AddInput(const ir::Port& port) {
    const Node& node = graph_[port.node];
    const TensorType& type = node.type();
    g_.Begin(name_ = node.name, "input", -1);
    const ir::Constant first = {type.type, type.shape, SharedBytes::Borrow(node.data)};
    const Ref given =
        node.kind == Node::kState
            ? g_.State(IsFloat(type.type) ? FloatConstant(type.shape, FloatsOf(first)) : first)
            : g_.Input(model_.notes(port.tensor).type, type.shape, type.dim_order);
    plain_[port.tensor] = given;
    Round(port.tensor);
    return given;
  }

  Ref AddOutput(const ir::Port& port, size_t index) {
    Begin(port.node);
    const Shape& shape = graph_[port.node].type().shape;
    const Ref own = plain_[port.tensor],
              held = own && g_.shape(own) == shape ? own : Operand(port.tensor, /*in_float=*/true);
    const Ref shaped = Reshape(g_, held, shape);
    const bool is_rounded = held.id == rounded_[port.tensor].id && shaped.id != held.id;
    Ref result = is_rounded ? Rounded(shaped, quants_[port.tensor].value_or(ir::Quant())) : shaped;
    // The NPU may dictate another scale to a passed state's last operator than its first has.
    for (const auto& [input, output] : model_.states) {
      const std::optional<ir::Quant>& given = quants_[program_.inputs[input].tensor];
      if (output == index && index < graph_.outputs.size() && held.id == rounded_[port.tensor].id &&
          given && given != quants_[port.tensor])
        result = Rounded(result, *given);
    }
    return index < graph_.outputs.size() ? g_.Name(result, OutputName(index)) : result;
  }

  std::string OutputName(size_t index) const {
    if (model_.translation != nullptr) return model_.translation->output_names[index];
    return std::string(graph_[graph_.outputs[index]].name);
  }

  Ref Rounded(Ref x, ir::Quant quant, std::optional<v1::Twin> twin = {}) {
    const Ref stored = g_.Name(g_.Quantize(x, AffineOf(quant)), absl::StrCat(name_, "_quantized"));
    if (twin) {
      twins_.push_back(*std::move(twin));
      quantizes_.push_back(stored);
    }
    return g_.Dequantize(stored, AffineOf(quant));
  }

  // What nothing reads is dropped in the end.
  void Round(TensorId id) {
    if (const std::optional<ir::Quant>& quant = quants_[id]; quant && std::isnormal(quant->scale))
      rounded_[id] = Rounded(plain_[id], *quant, DescribeTwin(model_, id, needed_[id]));
  }

  Ref Operand(TensorId id, bool in_float) {
    if (const ir::Constant* constant = program_.constant(id)) return g_.Constant(*constant);
    const Ref x = rounded_[id] && (!in_float || !plain_[id]) ? rounded_[id] : plain_[id];
    // The sketch has no tensors without axes.
    if (g_.rank(x) > 0) return x;
    const Ref vector = Reshape(g_, x, {1});
    return x.id == rounded_[id].id ? Rounded(vector, quants_[id].value_or(ir::Quant())) : vector;
  }

  Ref ConstantOperand(const Op& op, const ir::Constant& given, bool in_float) {
    ir::Constant constant = FloatConstant(given.shape(), FloatsOf(given));
    if (IsBinary(op.kind)) {
      const ir::Constant distinct = given.Compact();
      const TensorId other = op.inputs[program_.constant(op.inputs[0]) == &given ? 1 : 0];
      if (program_.shape(other) == program_.shape(op.output))
        constant = FloatConstant(distinct.shape(), FloatsOf(distinct));
    }
    const Interval range = constant.RealRange();
    // The compiler gives factors that span many decades a scale each, and a join's constant the
    // join's.
    const bool is_rounded_here = op.kind == kAdd || op.kind == kSub || op.kind == kBatchMatMul;
    if (in_float || !is_rounded_here || !std::isnormal(static_cast<float>(range.magnitude() / 255)))
      return g_.Constant(constant);
    return g_.Constant(constant.Quantized(
        op.kind == kBatchMatMul ? ir::Quant{static_cast<float>(range.magnitude() / 127), 0}
                                : ir::Quant::Covering(range)));
  }

  void AddWeights(const Op& op, const ir::Filter& filter, bool in_float,
                  std::vector<Ref>& operands) {
    const ir::Constant weights =
        op.kind == kTransposeConv ? filter.weights.Transposed({1, 0, 2, 3}) : filter.weights;
    Ref& known = weights_[weights.ViewKey()];
    if (!known)
      known = g_.Constant(in_float ? FloatConstant(weights.shape(), FloatsOf(weights)) : weights);
    operands.push_back(known);
    const Shape channels = {std::ssize(filter.bias)};
    if (in_float)
      return operands.push_back(g_.Constant(ir::Constant::FromReals(channels, filter.bias)));
    ir::ChannelQuant steps = {{}, std::vector<int32_t>(filter.bias.size())};
    std::vector<int32_t> stored;
    for (size_t c = 0; c < filter.bias.size(); ++c) {
      const float step = steps.scales.emplace_back(static_cast<float>(
          filter.AccumulatorStep(c, quants_[op.inputs[0]].value_or(ir::Quant()))));
      stored.push_back(
          static_cast<int32_t>(std::clamp(std::round(filter.bias[c] / step), -0x1p31, 0x1p31 - 1)));
    }
    operands.push_back(
        g_.Constant(ir::Constant::FromValues<int32_t>(DataType::kInt32, channels, stored)
                        .WithQuantization(std::move(steps), 0)));
  }

  void Add(const Op& op, size_t position) {
    Begin(op.source);
    const bool in_float = in_float_[position];
    g_.set_keep_float(false);
    if (op.kind == kOpaque) return IsCast(op) ? AddCast(op) : AddOpaque(op);
    std::vector<Ref> operands;
    for (const TensorId input : op.inputs) {
      const ir::Constant* constant = program_.constant(input);
      operands.push_back(constant != nullptr ? ConstantOperand(op, *constant, in_float)
                                             : Operand(input, in_float));
    }
    if (IsLayer(op))
      AddWeights(op, in_float ? *op.filter : *layers_[position].filter, in_float, operands);
    g_.set_keep_float(in_float);
    const Ref result = plain_[op.output] = WriteCall(g_, model_, op, operands);
    g_.set_keep_float(false);
    if (result.id == operands[0].id && result.id == rounded_[op.inputs[0]].id &&
        quants_[op.output] == quants_[op.inputs[0]]) {
      rounded_[op.output] = result;
    } else {
      Round(op.output);
    }
    // The CPU gets what the NPU gives.
    if (!in_float && rounded_[op.output]) plain_[op.output] = {};
  }

  void AddCast(const Op& op) {
    const Ref x = plain_[op.inputs[0]];
    if (Is8Bit(g_.type(x))) {
      rounded_[op.output] = g_.Dequantize(x, {g_.type(x)});
      return;
    }
    plain_[op.output] =
        g_.Call("aten._to_copy.default", {{"self", x}, {"dtype", DataType::kFloat32}},
                DataType::kFloat32, g_.shape(x));
    Round(op.output);
  }

  void AddOpaque(const Op& op) {
    const Node& node = graph_[op.source];
    const auto [entry, is_new] = calls_.try_emplace(op.source);
    const std::optional<ir::Quant> table = QuantOfStored(model_, op);
    // A carried operator is written as it came, so what is added around it is no part of it.
    const auto step_aside = [&] {
      if (node.op == kCarriedOp) g_.Begin(node.name, node.shown_op(), -1);
    };
    step_aside();
    if (is_new) {
      std::map<NodeId, Ref> operands;
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        const NodeId id = graph_.operands[op.source][i];
        const ir::Constant* constant = program_.constant(op.inputs[i]);
        const Shape& shape = graph_[id].type().shape;
        operands[id] =
            table && i == 0 ? g_.Constant(constant->Quantized(*table).WithoutQuantization())
            : constant != nullptr
                ? g_.Constant(constant->Reshaped(shape))
                : Reshape(g_, plain_[op.inputs[i]] ? plain_[op.inputs[i]] : rounded_[op.inputs[i]],
                          shape);
        if (node.op == kCarriedOp) of_carried_[id] = operands[id];
      }
      std::vector<TensorType> results;
      for (const TensorType& result : node.results)
        results.push_back(
            {table ? DataType::kInt8 : (IsFloat(result.type) ? DataType::kFloat32 : result.type),
             result.shape});
      Begin(op.source);
      entry->second = g_.Copy(node, [&operands](NodeId id) { return operands.at(id); }, results);
      step_aside();
      for (const NodeId user :
           node.op == kCarriedOp ? graph_.users[op.source] : std::span<const NodeId>()) {
        if (graph_.Is(user, Role::kGetItem))
          of_carried_[user] = entry->second[graph_.call(user).Int("index")];
      }
    }
    const Ref result = entry->second[op.axes[0]];
    if (table) {
      rounded_[op.output] = g_.Dequantize(result, AffineOf(*table));
      return;
    }
    plain_[op.output] = result;
    Round(op.output);
  }

  v1::QuantizedModel Describe(Translation written) const {
    v1::QuantizedModel result;
    *result.mutable_graph() = std::move(written.graph);
    result.mutable_graph()->set_own_quantizer(true);
    for (const std::string_view label : graph_.output_labels)
      result.mutable_graph()->add_output_labels(label);
    for (const Translation::Source& source : written.sources) {
      v1::QuantizedModel::Source& entry = *result.add_sources();
      entry.set_name(source.name);
      entry.set_op(source.op);
      entry.set_position(source.position);
      entry.set_leader(source.leader);
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) result.add_output_names(OutputName(i));
    const std::vector<int> producers = program_.Producers();
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      NodeId layer = graph_.outputs[i];
      for (int at = producers[program_.outputs[i].tensor]; at >= 0;
           at = producers[program_.ops[at].inputs[0]]) {
        layer = program_.ops[at].source;
        if (!SelectsValues(program_.ops[at].kind) || program_.ops[at].inputs.size() != 1) break;
      }
      result.add_output_layers(graph_[layer].name);
    }
    return result;
  }

  const FloatModel& model_;
  const VerifiedGraph& graph_;
  const ir::Program& program_;
  const Placement& in_float_;
  const Quants& quants_;
  const std::span<const RoundedLayer> layers_;
  const std::vector<Interval> needed_;
  GraphWriter g_;
  std::string_view name_;
  // Each tensor before it is rounded, and after.
  std::vector<Ref> plain_, rounded_;
  // Each twin, and its quantize call.
  std::vector<v1::Twin> twins_;
  std::vector<Ref> quantizes_;
  std::map<NodeId, std::vector<Ref>> calls_;
  // By the float graph's nodes that carried operators read or give.
  std::map<NodeId, Ref> of_carried_;
  absl::flat_hash_map<decltype(std::declval<ir::Constant>().ViewKey()), Ref> weights_;
};

}  // namespace

v1::QuantizedModel WriteGraph(const Calibrated& calibrated, const Placement& in_float,
                              const Quants& quants, std::span<const RoundedLayer> layers) {
  return QuantizedWriter(calibrated, in_float, quants, layers).Run();
}

}  // namespace nforge::core::quantizer
