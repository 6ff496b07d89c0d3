#include <algorithm>
#include <cmath>

#include "core/frontend/onnx/source_node.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

// Of a constant, from the scale at `index` and the zero point after it.
ir::ChannelQuant ChannelsAt(const SourceNode& node, int index, const Shape& shape, int64_t& axis) {
  const std::vector<double> scales = node.Known(index).Reals();
  Dims zero_points = node.Has(index + 1) ? node.Ints(index + 1) : Dims{0};
  if (zero_points.size() == 1) zero_points.resize(scales.size(), zero_points[0]);
  axis = scales.size() == 1 ? -1 : RequireAxis(axis, Rank(shape));
  Require(!scales.empty() && zero_points.size() == scales.size() &&
              (axis < 0 || shape[axis] == scales.size()),
          "its scales and zero points do not fit its tensor");
  Require(std::ranges::all_of(
              scales,
              [](double scale) { return std::isnormal(static_cast<float>(scale)) && scale > 0; }),
          "a scale is not a positive, normal number");
  Require(std::ranges::all_of(zero_points, [](int64_t z) { return std::abs(z) <= 1 << 16; }),
          "a zero point is out of range");
  return {{scales.begin(), scales.end()}, {zero_points.begin(), zero_points.end()}};
}

// The input at `index`, by the scale and the zero point that follow it.
Operand Dequantized(const SourceNode& node, int index, int64_t axis = 1) {
  if (!node.IsKnown(index)) {
    const Ref x = node.In(index);
    return {.node = node.g().Dequantize(x, AffineAt(node, index + 1, node.g().type(x)))};
  }
  const ir::Constant& stored = node.Known(index);
  Require(IsInteger(RealType(stored)), "it dequantizes what is not quantized");
  ir::ChannelQuant quant = ChannelsAt(node, index + 1, stored.shape(), axis);
  return {.known = stored.WithQuantization(std::move(quant), static_cast<int>(axis)),
          .name = node.inputs[index].name};
}

Operand Quantized(GraphWriter& g, Ref x, const Affine& parameters) {
  return {.node = g.Quantize(x, parameters), .stored = parameters};
}

void TranslateQuantize(SourceNode& node) {
  const DataType type = node.Has(2) ? node.Known(2).type() : TypeWithoutZeroPoint(node);
  if (!node.IsKnown(0))
    return node.outputs.push_back(Quantized(node.g(), node.In(0), AffineAt(node, 1, type)));
  const Shape shape = node.ShapeOf(0);
  int64_t axis = node.Int("axis", 1);
  const ir::ChannelQuant quant = ChannelsAt(node, 1, shape, axis);
  const int64_t run = Product(shape, static_cast<int>(axis) + 1, Rank(shape));
  std::vector<double> values = node.Known(0).Reals();
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t channel = i / run % quant.scales.size();
    values[i] = std::nearbyint(static_cast<float>(values[i]) / quant.scales[channel]) +
                static_cast<double>(quant.zero_points[channel]);
  }
  node.Out(MakeConstant(type, shape, values));
}

// An int32 bias has the scale input x weight.
Operand Bias(const SourceNode& node, int index, double factor = 1) {
  if (!node.Has(index)) return {};
  const ir::Constant& stored = node.Known(index);
  const int64_t channels = stored.shape().empty() ? 1 : stored.shape().back();
  ir::ChannelQuant quant;
  for (const double scale : node.Known(4).Reals())
    quant.scales.push_back(static_cast<float>(factor * node.Scalar(1) * scale));
  Require(IsInteger(RealType(stored)) && !quant.scales.empty() &&
              (quant.scales.size() == 1 || quant.scales.size() == channels),
          "its bias does not fit its weights");
  quant.zero_points.resize(quant.scales.size());
  return {.known = stored.WithQuantization(std::move(quant), Rank(stored.shape()) - 1),
          .name = node.inputs[index].name};
}

// Translates the float operator on `operands`, and quantizes by the scale at `result`, if any.
void AsFloat(SourceNode& node, std::string_view op_type, std::vector<Operand> operands, int result,
             int typed_as = 0) {
  GraphWriter& g = node.g();
  const std::optional<Affine> parameters =
      node.Has(result) ? std::optional(AffineAt(node, result, g.type(node.In(typed_as))))
                       : std::nullopt;
  node.inputs = std::move(operands);
  const bool is_channels_last = node.Int("channels_last", 0) != 0;
  if (is_channels_last) node.inputs[0] = {.node = MoveAxis(g, node.In(0), -1, 1)};
  TranslateAs(op_type, node);
  Ref y = node.outputs[0].node;
  if (is_channels_last) y = MoveAxis(g, y, 1, -1);
  node.outputs = {parameters ? Quantized(g, y, *parameters) : Operand{.node = y}};
}

void OfOne(SourceNode& node, std::string_view op_type) {
  AsFloat(node, op_type, {Dequantized(node, 0)}, 3);
}

void OfTwo(SourceNode& node, std::string_view op_type) {
  AsFloat(node, op_type, {Dequantized(node, 0), Dequantized(node, 3, -1)}, 6);
}

void TranslateQLinearConcat(SourceNode& node) {
  std::vector<Operand> parts;
  for (int i = 2; i < node.input_count(); i += 3) parts.push_back(Dequantized(node, i));
  AsFloat(node, "Concat", std::move(parts), 0, 2);
}

void TranslateSoftmax(SourceNode& node) {
  const int rank = Rank(node.ShapeOf(0));
  Require(node.Int("opset", 13) >= 13 || RequireAxis(node.Int("axis", 1), rank) == rank - 1,
          "it flattens its input, as opsets before 13 did");
  OfOne(node, "Softmax");
}

constexpr Translator kQuantizedOperators[] = {
    {"QuantizeLinear", TranslateQuantize},
    {"DequantizeLinear",
     [](SourceNode& n) { n.outputs.push_back(Dequantized(n, 0, n.Int("axis", 1))); }},
    {"QLinearConv",
     [](SourceNode& n) {
       AsFloat(n, "Conv", {Dequantized(n, 0), Dequantized(n, 3, 0), Bias(n, 8)}, 6);
     }},
    {"QLinearConvTranspose",
     [](SourceNode& n) {
       AsFloat(n, "ConvTranspose", {Dequantized(n, 0), Dequantized(n, 3, 1), Bias(n, 8)}, 6);
     }},
    {"QGemm",
     [](SourceNode& n) {
       AsFloat(n, "Gemm",
               {Dequantized(n, 0), Dequantized(n, 3, n.Int("transB", 0) != 0 ? 0 : 1),
                Bias(n, 6, n.Real("alpha", 1))},
               7);
     }},
    {"QLinearMatMul", [](SourceNode& n) { OfTwo(n, "MatMul"); }},
    {"QLinearAdd", [](SourceNode& n) { OfTwo(n, "Add"); }},
    {"QLinearMul", [](SourceNode& n) { OfTwo(n, "Mul"); }},
    {"QLinearSigmoid", [](SourceNode& n) { OfOne(n, "Sigmoid"); }},
    {"QLinearLeakyRelu", [](SourceNode& n) { OfOne(n, "LeakyRelu"); }},
    {"QLinearAveragePool", [](SourceNode& n) { OfOne(n, "AveragePool"); }},
    {"QLinearGlobalAveragePool", [](SourceNode& n) { OfOne(n, "GlobalAveragePool"); }},
    {"QLinearReduceMean", [](SourceNode& n) { OfOne(n, "ReduceMean"); }},
    {"QLinearSoftmax", TranslateSoftmax},
    {"QLinearConcat", TranslateQLinearConcat},
    {"QLinearWhere",
     [](SourceNode& n) {
       AsFloat(n, "Where", {Operand{.node = n.In(0)}, Dequantized(n, 1), Dequantized(n, 4)}, 7, 1);
     }},
};

}  // namespace

DataType TypeWithoutZeroPoint(const SourceNode& node) {
  const int64_t declared = node.Int("output_dtype", 0);
  return declared != 0 ? DataTypeOf(declared) : DataType::kUint8;
}

Affine AffineAt(const SourceNode& node, int index, DataType if_absent) {
  Require(NumElements(node.ShapeOf(index)) == 1,
          "it has a scale for each channel of an activation. Quantize activations per tensor");
  if (!node.Has(index + 1)) return {if_absent, static_cast<float>(node.Scalar(index))};
  Require(IsInteger(RealType(node.Known(index + 1))), "its zero point is no integer");
  return {node.Known(index + 1).type(), static_cast<float>(node.Scalar(index)),
          static_cast<int32_t>(std::clamp<double>(node.Scalar(index + 1), INT32_MIN, INT32_MAX))};
}

std::span<const Translator> QuantizedOperators() { return kQuantizedOperators; }

}  // namespace nforge::core::onnx
