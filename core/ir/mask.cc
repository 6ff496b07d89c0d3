#include "core/ir/mask.h"

#include <cmath>

namespace nforge::core::ir {

std::optional<Mask> Mask::Of(const Constant& added) {
  // In float, a row with such a value keeps little of its scores.
  constexpr double kAbsorbing = -1e5;
  const Constant distinct = added.Compact();
  std::vector<double> bias = distinct.Reals(), removed(bias.size());
  const auto length = static_cast<size_t>(distinct.shape().back());
  for (size_t first = 0; first < bias.size(); first += length) {
    const double top = std::ranges::max(std::span(bias).subspan(first, length));
    if (!(top > kAbsorbing && top < kInfinity)) return std::nullopt;
    for (size_t i = first; i < first + length; ++i) {
      if (std::isnan(bias[i])) return std::nullopt;
      removed[i] = bias[i] < top - kMaskDepth ? -1 : 0;
      bias[i] = removed[i] < 0 ? 0 : bias[i] - top;
    }
  }
  const auto unless_zero = [&distinct](const std::vector<double>& values) {
    return std::ranges::min(values) < 0
               ? std::optional(Constant::FromReals(distinct.shape(), values))
               : std::nullopt;
  };
  return Mask{unless_zero(bias), unless_zero(removed)};
}

}  // namespace nforge::core::ir
