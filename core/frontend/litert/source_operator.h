#ifndef NFORGE_CORE_FRONTEND_LITERT_SOURCE_OPERATOR_H_
#define NFORGE_CORE_FRONTEND_LITERT_SOURCE_OPERATOR_H_

#include <span>
#include <vector>

#include "core/frontend/litert/document.h"
#include "core/frontend/translation/graph_writer.h"

namespace nforge::core::litert {

// Refuses a tensor that is not a constant with all its bytes.
ir::Constant ConstantOf(const Document::Tensor& tensor);
// Refuses a tensor that does not have 8 bits, one scale and one zero point.
Affine AffineOf(const Document::Tensor& tensor);

// What the translation of one operator works with. It deals in real values: 8-bit operands are
// dequantized, and results quantized.
class SourceOperator {
 public:
  SourceOperator(GraphWriter& writer, const Document::Subgraph& graph, const Document::Operator& op,
                 std::span<const Ref> values, bool may_round)
      : writer_(writer), graph_(graph), op_(op), values_(values), may_round_(may_round) {}

  GraphWriter& g() const { return writer_; }
  Builtin code() const { return op_.code; }
  bool may_round() const { return may_round_; }
  template <typename Table>
  const Table& options(Options type) const {
    return op_.options.As<Table>(type);
  }

  int input_count() const { return static_cast<int>(op_.inputs.size()); }
  int output_count() const { return static_cast<int>(op_.outputs.size()); }
  bool Has(int input) const { return input < input_count() && op_.inputs[input] >= 0; }
  const Document::Tensor& input(int index) const;
  const Document::Tensor& output(int index = 0) const;

  Ref In(int index) const;
  // For a kernel that copies stored values, whatever the result's parameters are.
  Ref Moved(int index = 0) const;
  Dims Ints(int index) const;
  int64_t Int(int index) const;

  Ref Activated(Ref x, Activation activation) const;
  // The next result.
  void Result(Ref x);
  const std::vector<Ref>& results() const { return results_; }
  // The file declares another shape than the operator gives.
  bool has_stale_shape() const { return has_stale_shape_; }

 private:
  GraphWriter& writer_;
  const Document::Subgraph& graph_;
  const Document::Operator& op_;
  std::span<const Ref> values_;
  bool may_round_;
  std::vector<Ref> results_;
  bool has_stale_shape_ = false;
};

struct Translator {
  Builtin code;
  void (*translate)(SourceOperator&);
  // NXP's converter is known to take the operator as it is.
  bool is_attested = true;
};

// Each is in the file of its name.
std::span<const Translator> ComputingOperators();
std::span<const Translator> MovingOperators();

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_FRONTEND_LITERT_SOURCE_OPERATOR_H_
