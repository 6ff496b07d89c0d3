#ifndef NFORGE_CORE_IR_NORM_H_
#define NFORGE_CORE_IR_NORM_H_

#include <vector>

#include "core/ir/builder.h"

namespace nforge::core::ir {

// Any norm, as a sketch's kStandardize or kRmsNormalize between reshapes and transposes.
struct Norm {
  // Sorted. There is a gain for each element along them.
  Dims axes;
  // Instead of axes: so many groups of axis 1, each with all later axes. There is a gain for each
  // channel.
  int64_t groups = 0;
  bool centres = true;
  double epsilon = 0;
  // Empty for ones and zeros.
  std::vector<double> gains;
  std::vector<double> biases;
  // It multiplies all gains.
  double factor = 1;

  // Of the elements that share their statistics.
  int64_t CountIn(const Shape& shape) const;
  // Whether the sum of their squares fits an accumulator.
  bool Fits(const Shape& shape) const { return CountIn(shape) <= (centres ? 1 << 19 : 1 << 17); }
  TensorId Build(Builder& builder, TensorId x) const;
};

// The function of every square root in a sketch, by which a norm's is recognized.
double SquareRoot(double x);
bool IsSquareRoot(const Op& op);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_NORM_H_
