#include "core/evaluate/kernels/kernel.h"

#include <cmath>

#include "core/litert/shapes.h"

namespace nforge::core::evaluate {

bool Preparation::AllAre(TensorType wanted, int inputs) const {
  for (int i = 0; i < inputs; ++i) {
    if (type(i) != wanted) return false;
  }
  return output().type == wanted;
}

int BytesOf(TensorType type) {
  // A variable's handle is its number.
  if (type == TensorType::RESOURCE) return sizeof(int32_t);
  const DataType known = litert::DataTypeOf(type);
  if (known == DataType::kUnspecified) Refuse("it has a tensor of ", litert::TypeName(type));
  return ByteSize(known);
}

int64_t BytesOf(const Document::Tensor& tensor) {
  return NumElements(tensor.shape) * BytesOf(tensor.type);
}

ir::Quant QuantOf(const Document::Tensor& tensor) {
  const DataType type = litert::DataTypeOf(tensor.type);
  Require(IsInteger(type) && tensor.scales.size() == 1 && std::isnormal(tensor.scales[0]) &&
              tensor.scales[0] > 0 &&
              tensor.zero_points[0] >= std::max<int64_t>(MinValue(type), INT16_MIN) &&
              tensor.zero_points[0] <= std::min<int64_t>(MaxValue(type), INT16_MAX),
          "a tensor does not have one valid scale and zero point");
  return {tensor.scales[0], static_cast<int32_t>(tensor.zero_points[0])};
}

Kernel PrepareKernel(Preparation& op) {
  int64_t results = 0;
  for (int i = 0; i < op.output_count(); ++i) results += NumElements(op.output(i).shape);
  if (results == 0) return [](const Operands&) {};
  for (const auto prepare :
       {PrepareFilter, PrepareElementwise, PrepareQuantizedElementwise, PrepareReduction,
        PrepareImage, PrepareMovement, PrepareRecurrent, PrepareDetection}) {
    if (Kernel kernel = prepare(op)) return kernel;
  }
  return nullptr;
}

std::optional<std::vector<Shape>> ResultShapes(const litert::OperatorView& op) {
  if (op.code() != Builtin::CUSTOM) return litert::InferShapes(op);
  if (op.source().custom_code == kDetectionOperator) return DetectionShapes(op);
  if ((op.source().custom_code == kErfOperator || op.source().custom_code == kTableOperator) &&
      op.output_count() == 1)
    return std::vector{op.input(0).shape};
  return std::nullopt;
}

}  // namespace nforge::core::evaluate
