#include "core/litert/operator_view.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "core/graph/limits.h"

namespace nforge::core::litert {

std::string TypeName(TensorType type) { return absl::AsciiStrToLower(EnumNameTensorType(type)); }

ir::Interval BoundsOf(Activation activation) {
  Require(activation >= Activation::NONE && activation <= Activation::RELU6,
          "its fused activation is no clamp");
  constexpr ir::Interval kBounds[] = {{}, {0, ir::kInfinity}, {-1, 1}, {0, 6}};
  return kBounds[static_cast<int>(activation)];
}

ir::Constant ConstantOf(const Document::Tensor& tensor) {
  const DataType type = DataTypeOf(tensor.type);
  Require(tensor.data.size() > 0, "an operand that must be a constant is none");
  if (type == DataType::kUnspecified) Refuse("it has a constant of ", TypeName(tensor.type));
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

const Document::Tensor& OperatorView::input(int index) const {
  Require(Has(index), "it lacks input ", index);
  return graph_.tensors[op_.inputs[index]];
}

const Document::Tensor& OperatorView::output(int index) const {
  Require(index < output_count(), "it lacks output ", index);
  return graph_.tensors[op_.outputs[index]];
}

Dims OperatorView::Ints(int index) const {
  const ir::Constant constant = ConstantOf(input(index));
  Require(constant.type() == DataType::kInt32 || constant.type() == DataType::kInt64,
          "its indices or sizes are no integers");
  Dims numbers;
  for (const double value : constant.Reals())
    numbers.push_back(static_cast<int64_t>(std::clamp(value, -0x1p40, 0x1p40)));
  return numbers;
}

int64_t OperatorView::Int(int index) const {
  const Dims numbers = Ints(index);
  Require(numbers.size() == 1, "its axis is not one number");
  return numbers[0];
}

}  // namespace nforge::core::litert
