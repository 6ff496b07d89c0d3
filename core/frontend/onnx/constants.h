#ifndef NFORGE_CORE_FRONTEND_ONNX_CONSTANTS_H_
#define NFORGE_CORE_FRONTEND_ONNX_CONSTANTS_H_

#include <span>

#include "core/frontend/onnx/onnx.pb.h"
#include "core/ir/constant.h"

namespace nforge::core::onnx {

// These throw Refusal for what does not fit.

DataType DataTypeOf(int64_t element_type);
// It points into the message.
ir::Constant ConstantOf(const TensorProto& tensor);
// Every float type gives float32. Integers are cut towards zero, and saturate.
ir::Constant MakeConstant(DataType type, const Shape& shape, std::span<const double> values);
Dims AsIntegers(const ir::Constant& constant);
// The type of its real values.
DataType RealType(const ir::Constant& constant);
// Sizes are not negative, and there are not too many of them or of elements.
Shape CheckedShape(Shape shape);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_CONSTANTS_H_
