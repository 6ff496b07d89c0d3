#include "core/frontend/litert/source_operator.h"

#include "absl/strings/ascii.h"
#include "core/frontend/translation/layers.h"
#include "core/graph/limits.h"

namespace nforge::core::litert {
namespace {

std::string TypeName(const Document::Tensor& tensor) {
  return absl::AsciiStrToLower(EnumNameTensorType(tensor.type));
}

ir::Interval BoundsOf(Activation activation) {
  Require(activation >= Activation::NONE && activation <= Activation::RELU6,
          "its fused activation is no clamp");
  constexpr ir::Interval kBounds[] = {{}, {0, ir::kInfinity}, {-1, 1}, {0, 6}};
  return kBounds[static_cast<int>(activation)];
}

}  // namespace

ir::Constant ConstantOf(const Document::Tensor& tensor) {
  const DataType type = DataTypeOf(tensor.type);
  Require(tensor.data.size() > 0, "an operand that must be a constant is none");
  if (type == DataType::kUnspecified) Refuse("it has a constant of ", TypeName(tensor));
  Require(Rank(tensor.shape) <= kMaxGraphRank &&
              std::ranges::all_of(tensor.shape, [](int64_t size) { return size > 0; }) &&
              NumElements({NumElements(tensor.shape), ByteSize(type)}) == tensor.data.size(),
          "a constant's bytes do not fill its shape");
  ir::Constant constant(type, tensor.shape, tensor.data);
  if (tensor.scales.empty() || !Is8Bit(type)) return constant;
  const int axis = tensor.channel_axis;
  Require(tensor.scales.size() == 1 || (axis >= 0 && axis < Rank(tensor.shape) &&
                                        tensor.shape[axis] == tensor.scales.size()),
          "a constant's scales do not fit its shape");
  Require(std::ranges::all_of(
              tensor.zero_points,
              [type](int64_t z) { return z >= MinValue(type) && z <= MaxValue(type); }) &&
              std::ranges::all_of(tensor.scales,
                                  [](float scale) { return std::isnormal(scale) && scale > 0; }),
          "a constant has a bad scale or zero point");
  return constant.WithQuantization(
      {tensor.scales, {tensor.zero_points.begin(), tensor.zero_points.end()}}, axis);
}

Affine AffineOf(const Document::Tensor& tensor) {
  const DataType type = DataTypeOf(tensor.type);
  if (!Is8Bit(type)) Refuse("it works on ", TypeName(tensor));
  Require(tensor.scales.size() == 1, "it works on a tensor with ", tensor.scales.size(), " scales");
  return {type, tensor.scales[0],
          static_cast<int32_t>(std::clamp<int64_t>(tensor.zero_points[0], -1000, 1000))};
}

const Document::Tensor& SourceOperator::input(int index) const {
  Require(Has(index), "it lacks input ", index);
  return graph_.tensors[op_.inputs[index]];
}

const Document::Tensor& SourceOperator::output(int index) const {
  Require(index < output_count(), "it lacks output ", index);
  return graph_.tensors[op_.outputs[index]];
}

Ref SourceOperator::In(int index) const {
  const Document::Tensor& tensor = input(index);
  const bool converts = code() == Builtin::QUANTIZE || code() == Builtin::DEQUANTIZE;
  if (!converts && tensor.type != output().type)
    Refuse("it makes ", TypeName(output()), " of ", TypeName(tensor));
  Require(std::ranges::all_of(tensor.shape, [](int64_t size) { return size > 0; }),
          "a tensor is empty");
  const std::optional<Affine> affine =
      tensor.type == TensorType::FLOAT32 ? std::nullopt : std::optional(AffineOf(tensor));
  const Ref value = values_[op_.inputs[index]];
  if (!value) return writer_.Constant(ConstantOf(tensor));
  Require(writer_.shape(value) == tensor.shape, "a tensor has too many axes or elements");
  return affine ? writer_.Dequantize(value, *affine) : value;
}

Ref SourceOperator::Moved(int index) const {
  for (int i = 0; i < output_count(); ++i)
    Require(output(i).type == TensorType::FLOAT32 || input(index).HasQuantizationOf(output(i)),
            "its input and its output are quantized differently");
  return In(index);
}

Dims SourceOperator::Ints(int index) const {
  const ir::Constant constant = ConstantOf(input(index));
  Require(constant.type() == DataType::kInt32 || constant.type() == DataType::kInt64,
          "its indices or sizes are no integers");
  Dims numbers;
  for (const double value : constant.Reals())
    numbers.push_back(static_cast<int64_t>(std::clamp(value, -0x1p40, 0x1p40)));
  return numbers;
}

int64_t SourceOperator::Int(int index) const {
  const Dims numbers = Ints(index);
  Require(numbers.size() == 1, "its axis is not one number");
  return numbers[0];
}

Ref SourceOperator::Activated(Ref x, Activation activation) const {
  return Clamp(writer_, x, BoundsOf(activation));
}

void SourceOperator::Result(Ref x) {
  const Document::Tensor& tensor = output(static_cast<int>(results_.size()));
  has_stale_shape_ = writer_.shape(x) != tensor.shape;
  Require(!has_stale_shape_, "the file gives its result another shape than it has");
  results_.push_back(tensor.type == TensorType::FLOAT32
                         ? x
                         : writer_.Name(writer_.Quantize(x, AffineOf(tensor)), tensor.name));
}

}  // namespace nforge::core::litert
