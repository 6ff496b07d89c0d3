#ifndef NFORGE_CORE_FRONTEND_SPELLING_WINDOWS_H_
#define NFORGE_CORE_FRONTEND_SPELLING_WINDOWS_H_

#include <utility>
#include <vector>

#include "core/frontend/spelling/term.h"
#include "core/frontend/translation/layers.h"

namespace nforge::core::spelling {

// Windows and resizes that ATen's own operators lack, or that the NPU has no form of.

// The samples that one result is made of, each with its weight.
using Taps = std::vector<std::pair<int64_t, double>>;

// A resize along one axis.
Term Resampled(const Term& x, int64_t axis, std::span<const Taps> results);

// How a resize weighs the samples around a position.
struct Interpolation {
  bool is_cubic = false;
  double cubic_slope = -0.75;
  // Above 1 it smooths, for a result that is so many times smaller.
  double width = 1;
  // Samples outside the input are left out, or else they repeat its edge.
  bool skips_outside = false;
};

Taps TapsAt(double position, int64_t length, const Interpolation& interpolation);

// For any number of spatial axes, with any dilation and padding.
Term PoolByAxis(Term x, Pooling kind, const Window& window, bool ceil_mode);
// For each window of a maximum, the index of its greatest element in the flattened image.
Term IndicesOfMaxima(const Term& x, const Window& window, bool ceil_mode);
// The elements of each window: [batch, channels, taps, positions].
Term Patches(const Term& x, const Window& window);
// The opposite, which adds up where windows overlap. `image` is the result's shape.
Term SumOfPatches(const Term& patches, const Window& window, const Shape& image);

// Also for three spatial axes, as a sum of convolutions of two.
Term Convolved(const Term& x, const Term& weights, const Term& bias, const Window& window,
               int64_t groups);

// The same with weights that are computed, as a matrix product with the patches.
Term Correlated(const Term& x, const Term& weights, const Term& bias, const Window& window,
                int64_t groups);

// As torch.nn.functional.grid_sample on an image, with zeros or the border outside it.
Term GridSampled(const Term& x, const Term& grid, bool is_nearest, bool has_zeros,
                 bool aligns_corners);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_WINDOWS_H_
