#include "core/frontend/onnx/model_checks.h"

#include <algorithm>

#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/frontend/onnx/old_opsets.h"
#include "core/graph/aten_names.h"

namespace nforge::core::onnx {

void CheckCompilable(const ModelProto& model, bool takes_float) {
  // A later opset may give an operator another meaning.
  constexpr int kNewestOpset = 29;
  constexpr std::string_view kDynamic[] = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul",
                                           "DynamicQuantizeLSTM", "MatMulIntegerToFloat",
                                           "MatMulNBits"};
  bool is_quantized = std::ranges::any_of(model.graph().input(), [](const ValueInfoProto& input) {
    const int type = input.type().tensor_type().elem_type();
    return type == TensorProto::INT8 || type == TensorProto::UINT8;
  });
  for (const NodeProto& node : model.graph().node()) {
    Require(std::ranges::count(kDynamic, node.op_type()) == 0,
            "this model is quantized dynamically, and the NPU needs fixed scales. Start from the "
            "float model. ",
            kCalibrationAdvice);
    is_quantized |= node.op_type() == "QuantizeLinear";
  }
  Require(is_quantized || takes_float,
          "this model has no quantized activations, and the NPU computes in 8 bits. ",
          kCalibrationAdvice);
  for (const OperatorSetIdProto& set : model.opset_import()) {
    if (set.domain() == "com.microsoft")
      Require(set.version() == 1, "this model has version ", set.version(),
              " of ONNX Runtime's operators, and only 1 is read");
    if (!set.domain().empty() && set.domain() != "ai.onnx") continue;
    Require(set.version() >= kOldestOpset && set.version() <= kNewestOpset, "this model has opset ",
            set.version(), ", and those that are read are ", kOldestOpset, " to ", kNewestOpset,
            ". Convert it with onnx.version_converter.convert_version");
  }
}

Shape InputShape(const ValueInfoProto& input, const neutron::v1::CompileOptions& options) {
  const TypeProto::Tensor& type = input.type().tensor_type();
  Shape declared;
  for (const TensorShapeProto::Dimension& size : type.shape().dim())
    declared.push_back(size.dim_value() > 0 ? size.dim_value() : -1);
  const auto given =
      std::ranges::find(options.input_shapes(), input.name(), &neutron::v1::InputShape::name);
  if (given == options.input_shapes().end()) {
    if (!declared.empty() && declared[0] < 0) declared[0] = 1;
    Require(type.has_shape() && std::ranges::count(declared, -1) == 0, "the input ",
            Quoted(input.name()), " has the shape ", Printable(ToString(declared)),
            ", where -1 is open. Give its sizes as in --input-shape ", Printable(input.name()),
            "=1x3x96x96");
    return declared;
  }
  Shape shape(given->shape().begin(), given->shape().end());
  Require(
      !type.has_shape() ||
          std::ranges::equal(declared, shape, [](int64_t a, int64_t b) { return a < 0 || a == b; }),
      "the input ", Quoted(input.name()), " has the shape ", Printable(ToString(declared)),
      ", which ", ToString(shape), " does not fit");
  return shape;
}

}  // namespace nforge::core::onnx
