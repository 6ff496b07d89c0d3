#ifndef NFORGE_CORE_PASSES_QUANTIZE_RANGES_H_
#define NFORGE_CORE_PASSES_QUANTIZE_RANGES_H_

#include <vector>

#include "core/ir/program.h"

namespace nforge::core {

// For each tensor, an interval that holds all its values, given the quantized tensors and constants
// that it is computed from. A convolution takes a pass over its weights, and most are never asked
// about, so the operators are analysed only as far as needed.
class RangeAnalysis {
 public:
  explicit RangeAnalysis(const ir::Program& program) : program_(program) {}

  ir::Interval RangeOf(ir::TensorId id);

 private:
  // A tensor that is a pointwise function of one 8-bit tensor has at most 256 values. Listing them
  // sees what intervals cannot, for instance that x * sigmoid(x) stays above -0.28.
  struct Table {
    ir::TensorId source = -1;
    std::vector<double> values;  // Empty for the source itself.
  };

  // For a constant or a quantized tensor. Others are left as they are.
  void LookAt(ir::TensorId id);
  bool IsScalar(ir::TensorId id) const;
  double Entry(ir::TensorId id, int index) const;
  bool Tabulate(const ir::Op& op);
  ir::Interval TableRange(ir::TensorId id) const;
  ir::Interval OpRange(const ir::Op& op) const;

  const ir::Program& program_;
  size_t next_op_ = 0;
  std::vector<bool> is_known_;
  std::vector<ir::Interval> ranges_;
  std::vector<Table> tables_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_RANGES_H_
