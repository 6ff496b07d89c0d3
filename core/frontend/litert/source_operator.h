#ifndef NFORGE_CORE_FRONTEND_LITERT_SOURCE_OPERATOR_H_
#define NFORGE_CORE_FRONTEND_LITERT_SOURCE_OPERATOR_H_

#include <span>
#include <vector>

#include "core/frontend/translation/graph_writer.h"
#include "core/litert/document.h"
#include "core/litert/operator_view.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::litert {

// Refuses a tensor that does not have 8 bits, one scale and one zero point.
Affine AffineOf(const Document::Tensor& tensor);

// What the translation of one operator works with. It deals in real values: 8-bit operands are
// dequantized, and results quantized.
class SourceOperator : public OperatorView {
 public:
  SourceOperator(GraphWriter& writer, const Document::Subgraph& graph, const Document::Operator& op,
                 std::span<const Ref> values, const neutron::v1::CompileOptions& options)
      : OperatorView(graph, op), writer_(writer), values_(values), options_(options) {}

  GraphWriter& g() const { return writer_; }
  bool may_round() const { return options_.rewrites() == neutron::v1::REWRITES_ALL; }
  bool is_calibrated() const { return options_.has_calibration(); }

  Ref In(int index) const;
  // For a kernel that copies stored values, whatever the result's parameters are.
  Ref Moved(int index = 0) const;
  Ref Activated(Ref x, Activation activation) const;
  // The next result.
  void Result(Ref x);
  const std::vector<Ref>& results() const { return results_; }
  // The file declares another shape than the operator gives.
  bool has_stale_shape() const { return has_stale_shape_; }

 private:
  GraphWriter& writer_;
  std::span<const Ref> values_;
  const neutron::v1::CompileOptions& options_;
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
