#include "core/ir/norm.h"

#include <cmath>

#include "core/base/cost_limit.h"

namespace nforge::core::ir {

int64_t Norm::CountIn(const Shape& shape) const {
  return groups > 0 ? Product(shape, 1, Rank(shape)) / groups : NumElements(Permute(shape, axes));
}

TensorId Norm::Build(Builder& builder, TensorId x) const {
  const Shape in = builder.shape(x);
  const int64_t count = CountIn(in);
  Permutation order;
  Shape grouped;
  if (groups > 0) {
    order = IdentityPermutation(Rank(in));
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    grouped = {in[0], Product(in, 2, Rank(in)), groups, in[1] / groups};
  } else {
    for (int axis = 0; axis < Rank(in); ++axis) {
      if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
    }
    order.insert(order.end(), axes.begin(), axes.end());
    // Elements need to be channels only if they have gains of their own.
    const int64_t channels = gains.empty() && biases.empty() ? in[axes.back()] : count;
    grouped = {NumElements(in) / count, count / channels, 1, channels};
  }
  const int64_t channels = grouped[2] * grouped[3];
  CostLimit::Keep(channels, 2 * sizeof(double));
  std::vector<double> scaled = gains.empty() ? std::vector<double>(channels, 1) : gains;
  for (double& gain : scaled) gain *= factor;
  x = builder.Add(
      {.kind = centres ? OpKind::kStandardize : OpKind::kRmsNormalize,
       .inputs = {builder.Reshape(builder.Transpose(x, order), grouped)},
       .value = epsilon,
       .filter = GainFilter(scaled, biases.empty() ? std::vector<double>(channels) : biases)},
      grouped);
  return builder.Transpose(builder.Reshape(x, Permute(in, order)), Inverse(order));
}

double SquareRoot(double x) { return std::sqrt(x); }

bool IsSquareRoot(const Op& op) {
  const auto* plain = op.function ? op.function->target<double (*)(double)>() : nullptr;
  return plain != nullptr && *plain == SquareRoot;
}

}  // namespace nforge::core::ir
