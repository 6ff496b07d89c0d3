#include "core/frontend/onnx/source_node.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/frontend/translation/layers.h"

namespace nforge::core::onnx {

const AttributeProto* SourceNode::Attribute(std::string_view name) const {
  for (const AttributeProto& attribute : node_.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

int64_t SourceNode::Int(std::string_view name, int64_t if_absent) const {
  const AttributeProto* attribute = Attribute(name);
  return attribute != nullptr ? std::clamp<int64_t>(attribute->i(), -INT32_MAX, INT32_MAX)
                              : if_absent;
}

double SourceNode::Real(std::string_view name, double if_absent) const {
  const AttributeProto* attribute = Attribute(name);
  return attribute != nullptr ? attribute->f() : if_absent;
}

std::string_view SourceNode::Text(std::string_view name, std::string_view if_absent) const {
  const AttributeProto* attribute = Attribute(name);
  return attribute != nullptr ? attribute->s() : if_absent;
}

Dims SourceNode::Ints(std::string_view name) const {
  Dims numbers;
  if (const AttributeProto* attribute = Attribute(name)) {
    for (const int64_t number : attribute->ints())
      numbers.push_back(std::clamp<int64_t>(number, -INT32_MAX, INT32_MAX));
  }
  return numbers;
}

const Operand& SourceNode::Present(int index) const {
  Require(Has(index), "it lacks input ", index);
  return inputs[index];
}

Shape SourceNode::ShapeOf(int index) const {
  const Operand& operand = Present(index);
  return operand.known ? operand.known->shape() : writer_.shape(operand.node);
}

Ref SourceNode::In(int index) const {
  const Operand& operand = Present(index);
  Require(NumElements(ShapeOf(index)) > 0, "it works on an empty tensor");
  if (!operand.known) return operand.node;
  const ir::Constant& value = *operand.known;
  const bool is_odd_float = IsFloat(value.type()) && value.type() != DataType::kFloat32;
  return writer_.Name(
      writer_.Constant(is_odd_float ? ir::Constant::FromReals(value.shape(), value.Reals())
                                    : value),
      operand.name);
}

const ir::Constant& SourceNode::Known(int index) const {
  const Operand& operand = Present(index);
  if (!operand.known)
    Refuse("its input ", Quoted(operand.name),
           " must be a constant, and depends on the model's inputs");
  return *operand.known;
}

double SourceNode::Scalar(int index) const {
  Require(NumElements(Known(index).shape()) == 1, "its input ", index, " must be one number");
  return Known(index).Reals()[0];
}

Ref SourceNode::Weights(const ir::Constant& weights, int output_axis, std::string_view name) const {
  Require(NumElements(weights.shape()) > 0, "its weights are empty");
  if (IsFloat(weights.type()) && weights.type() != DataType::kFloat32)
    return Weights(ir::Constant::FromReals(weights.shape(), weights.Reals()), output_axis, name);
  return writer_.Name(writer_.Constant(SymmetricWeights(writer_, weights, output_axis, may_round_)),
                      name);
}

Shape CommonShape(const SourceNode& node) {
  std::optional<Shape> shape = node.ShapeOf(0);
  for (int i = 1; shape && i < node.input_count(); ++i) shape = Broadcast(*shape, node.ShapeOf(i));
  if (!shape) Refuse("its inputs cannot be broadcast to one shape");
  return CheckedShape(*shape);
}

const Translator* FindTranslator(std::span<const Translator> family, std::string_view op_type) {
  for (const Translator& translator : family) {
    if (translator.op_types.find(op_type) == std::string_view::npos) continue;
    for (const std::string_view name : absl::StrSplit(translator.op_types, ' ')) {
      if (name == op_type) return &translator;
    }
  }
  return nullptr;
}

const Translator* FindTranslator(std::string_view op_type) {
  for (const std::span<const Translator> family :
       {QuantizedOperators(), LayerOperators(), ArithmeticOperators(), MovingOperators(),
        IndexingOperators(), RecurrentOperators()}) {
    if (const Translator* translator = FindTranslator(family, op_type)) return translator;
  }
  return nullptr;
}

void TranslateAs(std::string_view op_type, SourceNode& node) {
  const Translator* translator = FindTranslator(op_type);
  Require(translator != nullptr,
          "the compiler does not know this operator. docs/formats.md lists those that it knows");
  translator->translate(node);
}

}  // namespace nforge::core::onnx
