#include "core/frontend/onnx/constants.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/graph/limits.h"

namespace nforge::core::onnx {
namespace {

// Any index or size that is meant as "all" is still far beyond every axis.
constexpr double kLargest = 0x1p53;

template <typename T, typename Values>
ir::Constant Narrowed(DataType type, const Shape& shape, const Values& values) {
  Require(std::ssize(values) == NumElements(shape), "a constant has ", values.size(),
          " values for the shape ", ToString(shape));
  const std::vector<T> stored(values.begin(), values.end());
  return ir::Constant::FromValues<T>(type, shape, stored);
}

template <typename Values>
ir::Constant Stored(DataType type, const Shape& shape, const Values& values) {
  switch (ByteSize(type)) {
    case 1:
      return Narrowed<uint8_t>(type, shape, values);
    case 2:
      return Narrowed<uint16_t>(type, shape, values);
    case 4:
      return Narrowed<int32_t>(type, shape, values);
    default:
      return Narrowed<int64_t>(type, shape, values);
  }
}

}  // namespace

DataType DataTypeOf(int64_t element_type) {
  constexpr std::pair<int, DataType> kTypes[] = {
      {TensorProto::FLOAT, DataType::kFloat32},   {TensorProto::DOUBLE, DataType::kFloat64},
      {TensorProto::FLOAT16, DataType::kFloat16}, {TensorProto::BFLOAT16, DataType::kBfloat16},
      {TensorProto::INT8, DataType::kInt8},       {TensorProto::UINT8, DataType::kUint8},
      {TensorProto::INT16, DataType::kInt16},     {TensorProto::INT32, DataType::kInt32},
      {TensorProto::INT64, DataType::kInt64},     {TensorProto::BOOL, DataType::kBool}};
  for (const auto& [number, type] : kTypes) {
    if (number == element_type) return type;
  }
  Refuse("it has a tensor of type ", element_type, " (",
         TensorProto::DataType_Name(static_cast<int>(element_type)),
         "), and the NPU's tensors are int8 or uint8");
}

Shape CheckedShape(Shape shape) {
  Require(Rank(shape) <= kMaxGraphRank, "a tensor has ", Rank(shape), " axes, and the limit is ",
          kMaxGraphRank);
  Shape nonempty = shape;
  for (int64_t& size : nonempty) size = size < 0 ? INT64_MAX : std::max<int64_t>(size, 1);
  if (NumElements(nonempty) > INT32_MAX)
    Refuse("a tensor has the shape ", ToString(shape), ", and the limit is 2^31 - 1 elements");
  return shape;
}

ir::Constant ConstantOf(const TensorProto& tensor) {
  if (tensor.data_location() == TensorProto::EXTERNAL)
    Refuse("the data of ", Quoted(tensor.name()),
           " is in another file. Give nforge the model's path, or save the model as one file");
  const DataType type = DataTypeOf(tensor.data_type());
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  const int64_t count = NumElements(CheckedShape(shape));
  if (tensor.has_raw_data()) {
    if (tensor.raw_data().size() != count * ByteSize(type))
      Refuse("the constant ", Quoted(tensor.name()), " has ", tensor.raw_data().size(),
             " bytes for ", Name(type), ToString(shape));
    const auto cord = std::make_shared<absl::Cord>(tensor.raw_data());
    return {type, shape, SharedBytes(cord, cord->Flatten())};
  }
  if (type == DataType::kFloat32) return Narrowed<float>(type, shape, tensor.float_data());
  if (type == DataType::kFloat64) return Narrowed<double>(type, shape, tensor.double_data());
  return type == DataType::kInt64 ? Stored(type, shape, tensor.int64_data())
                                  : Stored(type, shape, tensor.int32_data());
}

ir::Constant MakeConstant(DataType type, const Shape& shape, std::span<const double> values) {
  if (IsFloat(type)) return Narrowed<float>(DataType::kFloat32, CheckedShape(shape), values);
  const bool is_bool = type == DataType::kBool;
  const ir::Interval range =
      is_bool ? ir::Interval{}
              : ir::Interval{-kLargest, kLargest}.Clamp(ir::Interval{
                    static_cast<double>(MinValue(type)), static_cast<double>(MaxValue(type))});
  std::vector<int64_t> whole;
  whole.reserve(values.size());
  for (const double value : values)
    whole.push_back(static_cast<int64_t>(is_bool ? (value != 0 ? 1 : 0)
                                                 : (std::isnan(value) ? 0 : range.Clamp(value))));
  return Stored(type, CheckedShape(shape), whole);
}

Dims AsIntegers(const ir::Constant& constant) {
  Require(IsInteger(RealType(constant)), "it has ", Name(RealType(constant)),
          " where integers belong");
  Dims numbers;
  for (const double value : constant.Reals())
    numbers.push_back(static_cast<int64_t>(std::clamp(value, -kLargest, kLargest)));
  return numbers;
}

DataType RealType(const ir::Constant& constant) {
  return constant.quantization() != nullptr || IsFloat(constant.type()) ? DataType::kFloat32
                                                                        : constant.type();
}

}  // namespace nforge::core::onnx
