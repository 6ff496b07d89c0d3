#include "core/frontend/litert/source_operator.h"

#include "absl/strings/ascii.h"
#include "core/frontend/translation/layers.h"
#include "core/graph/limits.h"

namespace nforge::core::litert {

Affine AffineOf(const Document::Tensor& tensor) {
  const DataType type = DataTypeOf(tensor.type);
  if (!Is8Bit(type)) Refuse("it works on ", TypeName(tensor.type));
  Require(tensor.scales.size() == 1, "it works on a tensor with ", tensor.scales.size(), " scales");
  return {type, tensor.scales[0],
          static_cast<int32_t>(std::clamp<int64_t>(tensor.zero_points[0], -1000, 1000))};
}

Ref SourceOperator::In(int index) const {
  const Document::Tensor& tensor = input(index);
  const bool converts = code() == Builtin::QUANTIZE || code() == Builtin::DEQUANTIZE;
  if (!converts && tensor.type != output().type)
    Refuse("it makes ", TypeName(output().type), " of ", TypeName(tensor.type));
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
