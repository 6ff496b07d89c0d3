#ifndef NFORGE_CORE_PASSES_MEMORY_SPLIT_RULES_H_
#define NFORGE_CORE_PASSES_MEMORY_SPLIT_RULES_H_

#include <optional>

#include "core/ir/program.h"

namespace nforge::core {

// Along whichever axis a tensor is split, its parts are called rows here.
struct Rows {
  int64_t lo = 0;
  int64_t hi = 0;

  int64_t count() const { return hi - lo; }
  friend bool operator==(const Rows&, const Rows&) = default;
};

// How one operator of a laid-out program computes some rows of its result from some of its
// operands, with the same bits as when it computes them all.
class SplitRule {
 public:
  static constexpr int kWhole = -1;

  // Nothing if it cannot be split along this axis of its result.
  static std::optional<SplitRule> For(const ir::Program& model, const ir::Op& op, int axis);

  const ir::Op& op() const { return *op_; }
  int axis() const { return axis_; }
  int64_t size() const { return size_; }
  // The axis along which an operand is split, or kWhole.
  int AxisOf(size_t operand) const { return operand_axes_[operand]; }

  // The first place from `hi` on at which a strip can end.
  int64_t RoundUp(int64_t hi) const;
  // Of an operand that is split. It may be empty for a concatenation.
  Rows Needed(size_t operand, Rows wanted) const;
  // What the operator gives for those. Rows beyond `wanted` may be wrong, and are cut off.
  Rows Produced(Rows wanted) const;
  // Whether a pad must come first, in the place of SAME padding.
  bool pads_first() const { return pads_first_; }
  // Whether the strip is no more than its operands' rows, one after the other.
  bool only_joins() const { return form_ == Form::kJoined; }

  // Adds the operator for one strip, and the pad before it. Its result has the Produced rows.
  ir::TensorId Emit(ir::Program& model, std::span<const ir::TensorId> operands, Rows wanted) const;

 private:
  enum class Form : uint8_t {
    // A row of the result takes `shrink_` rows, or a row gives `grow_`, from `offset_` on.
    kProportional,
    kWindow,
    kTransposed,
    kInterpolated,
    kPadded,
    kJoined,
  };

  SplitRule(const ir::Program& model, const ir::Op& op, int axis);
  bool FitImage(const Shape& in, const Shape& out);
  bool FitReshape(const Shape& in, const Shape& out);
  bool Fit(const ir::Program& model);
  ir::TensorId PadFirst(ir::Program& model, ir::TensorId x, Rows wanted) const;

  const ir::Op* op_;
  int axis_;
  int64_t size_;
  // Of the first operand, along its axis.
  int64_t in_size_ = 0;
  absl::InlinedVector<int, 3> operand_axes_;
  // For a concatenation, where each operand starts, and the end.
  Dims starts_;
  Form form_ = Form::kProportional;
  int64_t grow_ = 1;
  int64_t shrink_ = 1;
  int64_t offset_ = 0;
  int64_t extent_ = 1;
  // SAME padding before the rows and the columns.
  ir::Pair before_ = {};
  bool pads_first_ = false;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_MEMORY_SPLIT_RULES_H_
