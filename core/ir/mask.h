#ifndef NFORGE_CORE_IR_MASK_H_
#define NFORGE_CORE_IR_MASK_H_

#include <optional>

#include "core/ir/constant.h"

namespace nforge::core::ir {

// A score that is lowered by this much more than another of its row is meant to be masked. Swin's
// masks lower theirs by 100.
inline constexpr double kMaskDepth = 80;

// A constant that is added to scores before a softmax over the last axis. Eight bits cannot hold
// both of its parts, so it is taken apart.
struct Mask {
  // Nothing if a row is masked throughout, or if a value is +inf or NaN.
  static std::optional<Mask> Of(const Constant& added);

  // What is not masked, less the largest of its row. Nothing if that is all zeros.
  std::optional<Constant> bias;
  // -1 where a score is masked, else 0. Nothing if none is.
  std::optional<Constant> removed;

  double span() const { return bias ? bias->RealRange().magnitude() : 0; }
};

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_MASK_H_
