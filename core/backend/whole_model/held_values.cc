#include "core/backend/whole_model/held_values.h"

#include "core/builtins/float_call.h"
#include "core/ops/quantization.h"

namespace nforge::core::whole {
namespace {

using enum Builtin;
using litert::TensorType;

int64_t ShiftOf(TensorType type) { return type == TensorType::UINT8 ? 128 : 0; }

}  // namespace

Document::Tensor EightBit(DataType type, ir::Quant quant, Shape shape) {
  const TensorType stored = litert::TensorTypeOf(type);
  return {.type = stored,
          .shape = std::move(shape),
          .scales = {quant.scale},
          .zero_points = {quant.zero_point + ShiftOf(stored)}};
}

bool HeldValues::IsMadeOnDemand(NodeId id) const {
  return constants_.Has(id) || graph_[id].kind == Node::kConstant ||
         (graph_.Is(id, Role::kDequantize) && graph_.call(id).Has("scale"));
}

HeldValues::Held HeldValues::Get(NodeId id) {
  id = cpu_.value_of[id];
  if (held_[id].tensor >= 0) return held_[id];
  Require(IsMadeOnDemand(id) && graph_[id].kind != Node::kState,
          "only its first result is computed");
  if (constants_.Has(id)) return held_[id] = {b_.Constant(*constants_.Get(id))};
  Require(graph_[id].kind == Node::kCall, "a constant is empty");
  return held_[id] = Dequantize(id);
}

int HeldValues::InLayout(NodeId id, Held held, bool channels_last) {
  const Shape& shape = graph_[id].type().shape;
  if (held.channels_last)
    return channels_last ? held.tensor : b_.Transpose(held.tensor, Inverse(ChannelsLast()));
  const int x = b_.Reshape(held.tensor, shape);
  return channels_last ? b_.Transpose(x, ChannelsLast()) : x;
}

int HeldValues::Converted(int x, const Document::Tensor& wanted) {
  if (!Is8Bit(litert::DataTypeOf(wanted.type))) return b_.Cast(x, wanted.type);
  Document::Tensor result = {.type = b_.type(x),
                             .shape = b_.shape(x),
                             .scales = wanted.scales,
                             .zero_points = wanted.zero_points};
  if (wanted.scales.size() != 1) {
    if (result.type == wanted.type) return x;
    result.scales.assign(1, 1);
    result.zero_points.assign(1, ShiftOf(wanted.type));
  }
  // The same bytes are first read with the wanted parameters, and then shifted to the wanted type.
  const int64_t zero_point = result.zero_points[0];
  result.zero_points[0] += ShiftOf(result.type) - ShiftOf(wanted.type);
  if (b_[x].scales.empty()) {
    b_[x].scales = result.scales;
    b_[x].zero_points = result.zero_points;
  } else if (!b_[x].HasQuantizationOf(result)) {
    x = b_.Copy(x, result);
  }
  if (result.type == wanted.type) return x;
  result.type = wanted.type;
  result.zero_points[0] = zero_point;
  return b_.Add(QUANTIZE, {x}, std::move(result));
}

HeldValues::Held HeldValues::Signed(NodeId id, ir::Quant quant) {
  Held held = Get(id);
  held.tensor = Converted(held.tensor, EightBit(DataType::kInt8, quant));
  // Other readers are likely to want the same.
  return held_[cpu_.value_of[id]] = held;
}

int HeldValues::Plain(NodeId id, bool channels_last) {
  const int x = InLayout(id, Get(id), channels_last);
  Document::Tensor wanted = b_.Like(x, {});
  wanted.type = HeldType(graph_[id].type().type);
  for (int64_t& zero_point : wanted.zero_points)
    zero_point += ShiftOf(wanted.type) - ShiftOf(b_.type(x));
  return Converted(x, wanted);
}

int HeldValues::As(NodeId id, const Document::Tensor& wanted) {
  const Held held = Get(id);
  // A carried operator's tensor may be one that the graph cannot describe.
  if (!held.channels_last && b_.type(held.tensor) == wanted.type &&
      b_.shape(held.tensor) == wanted.shape && b_[held.tensor].HasQuantizationOf(wanted))
    return held.tensor;
  return Converted(InLayout(id, held, false), wanted);
}

HeldValues::Held HeldValues::Dequantize(NodeId id) {
  const Call call = graph_.call(id);
  const NodeId operand = graph_.operands[id][0];
  if (!IsPerTensor8Bit(call)) {
    const int steps =
        b_.Binary(SUB, b_.Cast(Plain(operand), TensorType::FLOAT32), call.Real("zero_point"));
    return {b_.Binary(MUL, steps, call.Real("scale"))};
  }
  Held held = Signed(operand, NpuQuant(call));
  held.tensor = b_.Add(DEQUANTIZE, {held.tensor}, {.shape = b_.shape(held.tensor)});
  return held;
}

void HeldValues::Quantize(NodeId id) {
  const Call call = graph_.call(id);
  const NodeId operand = graph_.operands[id][0];
  const double scale = call.Real("scale"), zero_point = call.Real("zero_point");
  const ir::Interval range = {call.Real("quant_min"), call.Real("quant_max")};
  if (!IsPerTensor8Bit(call)) {
    const int steps =
        b_.Binary(ADD, b_.Unary(ROUND, b_.Binary(MUL, Plain(operand), 1 / scale)), zero_point);
    return Set(id, {b_.Cast(b_.Clamp(steps, range), HeldType(call.Type("dtype")))});
  }
  const ir::Quant quant = NpuQuant(call);
  // Symmetric quantizers leave out -128. As on the NPU, that is not worth an operator.
  const bool is_narrow = range.hi - range.lo < 254;
  const bool requantizes = !is_narrow && graph_.Is(operand, Role::kDequantize) &&
                           !constants_.Has(operand) && IsPerTensor8Bit(graph_.call(operand));
  Held held = requantizes ? Signed(graph_.operands[operand][0], NpuQuant(graph_.call(operand)))
                          : Get(operand);
  if (is_narrow || (!requantizes && unbounded_[operand]))
    held.tensor =
        b_.Clamp(held.tensor, {(range.lo - zero_point) * scale, (range.hi - zero_point) * scale});
  Document::Tensor result = EightBit(DataType::kInt8, quant, b_.shape(held.tensor));
  if (!b_[held.tensor].HasQuantizationOf(result))
    held.tensor = b_.Add(QUANTIZE, {held.tensor}, std::move(result));
  Set(id, held);
}

}  // namespace nforge::core::whole
