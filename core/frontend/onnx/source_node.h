#ifndef NFORGE_CORE_FRONTEND_ONNX_SOURCE_NODE_H_
#define NFORGE_CORE_FRONTEND_ONNX_SOURCE_NODE_H_

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/frontend/onnx/constants.h"
#include "core/frontend/spelling/indexing.h"
#include "core/frontend/translation/graph_writer.h"

namespace nforge::core::onnx {

// A tensor of the model. One that is left out has neither a value nor a node.
struct Operand {
  // If it does not depend on the model's inputs. A dequantized one keeps its 8 bits.
  std::optional<ir::Constant> known;
  Ref node;
  // For an 8-bit tensor, what its values stand for, as far as anything says.
  std::optional<Affine> stored;
  std::string_view name;
  // An integer tensor that cannot be negative.
  bool is_index = false;
};

// What the translation of one node works with.
class SourceNode {
 public:
  SourceNode(GraphWriter& writer, const NodeProto& node, std::vector<Operand> inputs,
             bool may_round)
      : inputs(std::move(inputs)), writer_(writer), node_(node), may_round_(may_round) {}

  GraphWriter& g() const { return writer_; }
  bool Is(std::string_view op_type) const { return node_.op_type() == op_type; }
  std::string_view op_type() const { return node_.op_type(); }
  int output_count() const { return node_.output_size(); }

  // Null if it is absent.
  const AttributeProto* Attribute(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t if_absent) const;
  double Real(std::string_view name, double if_absent) const;
  std::string_view Text(std::string_view name, std::string_view if_absent) const;
  Dims Ints(std::string_view name) const;

  int input_count() const { return static_cast<int>(inputs.size()); }
  bool Has(int index) const {
    return index < input_count() && (inputs[index].known || inputs[index].node);
  }
  bool IsKnown(int index) const { return Has(index) && inputs[index].known; }
  Shape ShapeOf(int index) const;
  Ref In(int index) const;
  // The same for a formula.
  spelling::Term Optional(int index) const {
    return Has(index) ? spelling::Term(writer_, In(index)) : spelling::Term();
  }
  spelling::Term Needed(int index) const { return {writer_, In(index)}; }
  spelling::Indices Indices(int index) const {
    return {Needed(index), IsKnown(index) ? std::optional(Ints(index)) : std::nullopt};
  }
  const ir::Constant& Known(int index) const;
  // Of an input that is known. One that is absent has none.
  Dims Ints(int index) const { return Has(index) ? AsIntegers(Known(index)) : Dims(); }
  // An attribute that later opsets made an input.
  Dims Ints(std::string_view name, int index) const {
    return Has(index) ? Ints(index) : Ints(name);
  }
  double Scalar(int index) const;
  // As the NPU takes them, if they are known.
  Ref Weights(const ir::Constant& weights, int output_axis, std::string_view name) const;
  Ref Weights(int index, int output_axis) const {
    return IsKnown(index) ? Weights(Known(index), output_axis, inputs[index].name) : In(index);
  }

  void Out(Ref x) { outputs.push_back({.node = x}); }
  void Out(const spelling::Term& x) { Out(x.ref()); }
  void Out(ir::Constant value) { outputs.push_back({std::move(value)}); }

  // An operator in terms of another changes these.
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;

 private:
  const Operand& Present(int index) const;

  GraphWriter& writer_;
  const NodeProto& node_;
  bool may_round_;
};

struct Translator {
  // Separated by spaces.
  std::string_view op_types;
  void (*translate)(SourceNode&);
};

// Each is in the file of its name. The folding ones are for nodes whose inputs are all known, and
// the moving ones also take 8-bit tensors.
std::span<const Translator> FoldingOperators();
std::span<const Translator> MovingOperators();
std::span<const Translator> LayerOperators();
std::span<const Translator> ArithmeticOperators();
std::span<const Translator> IndexingOperators();
std::span<const Translator> RecurrentOperators();
std::span<const Translator> QuantizedOperators();

// Null if none of them is for this operator.
const Translator* FindTranslator(std::span<const Translator> family, std::string_view op_type);
// The same, among all but the folding ones.
const Translator* FindTranslator(std::string_view op_type);
// Translates the node as if it were another operator.
void TranslateAs(std::string_view op_type, SourceNode& node);

void TranslateResize(SourceNode& node);

// What folding and translating share.
Shape CommonShape(const SourceNode& node);
Shape ViewedShape(const SourceNode& node);
Dims SplitSizes(const SourceNode& node, int64_t length);
Permutation TransposedOrder(const SourceNode& node);
struct SlicedAxis {
  int axis = 0;
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};
std::vector<SlicedAxis> SlicedAxes(const SourceNode& node);
// What a QuantizeLinear gives if it has no zero point.
DataType TypeWithoutZeroPoint(const SourceNode& node);
// Of a scale at `index` and the zero point after it, if any.
Affine AffineAt(const SourceNode& node, int index, DataType if_absent);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_SOURCE_NODE_H_
