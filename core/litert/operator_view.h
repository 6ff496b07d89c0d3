#ifndef NFORGE_CORE_LITERT_OPERATOR_VIEW_H_
#define NFORGE_CORE_LITERT_OPERATOR_VIEW_H_

#include "core/base/refusal.h"
#include "core/ir/constant.h"
#include "core/litert/document.h"

namespace nforge::core::litert {

// "int8", "float32", ...
std::string TypeName(TensorType type);

// Refuses a tensor that is not a constant with all its bytes.
ir::Constant ConstantOf(const Document::Tensor& tensor);

// Refuses any that is no clamp.
ir::Interval BoundsOf(Activation activation);

// An operator of a file from outside. Each accessor throws Refusal for what does not fit.
class OperatorView {
 public:
  OperatorView(const Document::Subgraph& graph, const Document::Operator& op)
      : graph_(graph), op_(op) {}

  Builtin code() const { return op_.code; }
  const Document::Operator& source() const { return op_; }
  template <typename Table>
  const Table& options(Options type) const {
    return op_.options.As<Table>(type);
  }

  int input_count() const { return static_cast<int>(op_.inputs.size()); }
  int output_count() const { return static_cast<int>(op_.outputs.size()); }
  bool Has(int input) const { return input < input_count() && op_.inputs[input] >= 0; }
  bool IsConstant(int index) const { return Has(index) && input(index).data.size() > 0; }
  const Document::Tensor& input(int index) const;
  const Document::Tensor& output(int index = 0) const;

  // The values of a constant operand.
  Dims Ints(int index) const;
  int64_t Int(int index) const;

 protected:
  const Document::Subgraph& graph_;
  const Document::Operator& op_;
};

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_OPERATOR_VIEW_H_
