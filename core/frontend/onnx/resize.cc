#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/frontend/onnx/old_opsets.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/spelling/windows.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

// Where the samples along one axis lie in the input, or beside it. ONNX Runtime computes that in
// float. `crop` is the part of the input that tf_crop_and_resize takes.
std::vector<double> Positions(std::string_view mode, int64_t in, int64_t out, float scale,
                              ir::Interval crop = {0, 1}) {
  CostLimit::Use(out, sizeof(spelling::Taps));
  const auto length = static_cast<float>(in), count = static_cast<float>(out);
  std::vector<double> positions;
  for (int64_t i = 0; i < out; ++i) {
    const auto x = static_cast<float>(i);
    if (mode == "asymmetric") {
      positions.push_back(x / scale);
    } else if (mode == "tf_half_pixel_for_nn") {
      positions.push_back((x + 0.5F) / scale);
    } else if (mode == "align_corners") {
      positions.push_back(out == 1 ? 0 : x * (length - 1) / (count - 1));
    } else if (mode == "tf_crop_and_resize") {
      positions.push_back((crop.lo + (crop.hi - crop.lo) * (out == 1 ? 0.5 : x / (count - 1.0))) *
                          (length - 1));
    } else if (mode == "half_pixel_symmetric") {
      positions.push_back(length / 2 * (1 - count / (scale * length)) + (x + 0.5F) / scale - 0.5F);
    } else {
      if (mode != "half_pixel" && mode != "pytorch_half_pixel")
        Refuse("its coordinate mode is ", Quoted(mode));
      positions.push_back(out == 1 && mode != "half_pixel" ? 0 : (x + 0.5F) / scale - 0.5F);
    }
    Require(std::isfinite(positions.back()), "its scale or its region is no number");
  }
  return positions;
}

std::vector<double> Inside(std::vector<double> positions, int64_t length) {
  for (double& position : positions)
    position = std::clamp(position, 0.0, static_cast<double>(length - 1));
  return positions;
}

Dims Rounded(const std::vector<double>& positions, std::string_view mode) {
  Dims indices;
  for (const double x : positions) {
    const double up =
        mode == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(mode == "ceil" ? x : x - 0.5);
    indices.push_back(static_cast<int64_t>(mode == "floor" ? x : up));
  }
  return indices;
}

bool RepeatsEach(const Dims& indices, int64_t length) {
  const int64_t times = Rank(indices) / length;
  for (int i = 0; i < Rank(indices); ++i) {
    if (times * length != Rank(indices) || indices[i] != i / times) return false;
  }
  return true;
}

struct Sizes {
  Shape out;
  std::vector<float> scales;
  std::vector<ir::Interval> crops;
};

Sizes ReadSizes(const SourceNode& node, const Shape& in) {
  const Dims axes =
      node.Attribute("axes") != nullptr ? node.Ints("axes") : IdentityPermutation(Rank(in));
  const bool has_sizes = node.Has(3) && NumElements(node.ShapeOf(3)) > 0;
  const std::vector<double> given = node.Known(has_sizes ? 3 : 2).Reals();
  const std::vector<double> region =
      node.Text("coordinate_transformation_mode", "") == "tf_crop_and_resize"
          ? node.Known(1).Reals()
          : std::vector<double>();
  Require(given.size() == axes.size() && (region.empty() || region.size() == 2 * axes.size()),
          "it needs a size or a scale for each axis");
  const std::string_view policy =
      has_sizes ? node.Text("keep_aspect_ratio_policy", "stretch") : "stretch";
  std::vector<float> scales;
  scales.reserve(axes.size());
  for (size_t i = 0; i < axes.size(); ++i)
    scales.push_back(static_cast<float>(
        has_sizes ? given[i] / static_cast<float>(in[RequireAxis(axes[i], Rank(in))]) : given[i]));
  Sizes sizes = {in, std::vector<float>(in.size(), 1), std::vector(in.size(), ir::Interval{0, 1})};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = RequireAxis(axes[i], Rank(in));
    sizes.scales[axis] = policy == "stretch" ? scales[i]
                                             : (policy == "not_larger" ? std::ranges::min(scales)
                                                                       : std::ranges::max(scales));
    const float scaled = static_cast<float>(in[axis]) * sizes.scales[axis];
    const double size =
        policy != "stretch" ? std::round(scaled) : (has_sizes ? given[i] : std::floor(scaled));
    Require(size >= 1 && size <= INT32_MAX, "it resizes an axis to ", size);
    sizes.out[axis] = static_cast<int64_t>(size);
    if (!region.empty()) sizes.crops[axis] = {region[i], region[axes.size() + i]};
  }
  CheckedShape(sizes.out);
  return sizes;
}

}  // namespace

// The forms that the NPU has become its resizes. Any other picks its samples axis by axis.
void TranslateResize(SourceNode& node) {
  GraphWriter& g = node.g();
  const std::string_view mode = node.Text("mode", "nearest"),
                         coordinates = node.Text("coordinate_transformation_mode", "half_pixel");
  const bool smooths = node.Int("antialias", 0) != 0;
  Ref x = node.In(0);
  const Shape in = g.shape(x);
  const auto [out, scales, crops] = ReadSizes(node, in);
  const bool is_image = Rank(in) == 4 && in[0] == out[0] && in[1] == out[1];
  const auto nearest = [&](const std::vector<double>& places, int axis) {
    const std::string_view rounding = node.Text("nearest_mode", "");
    return Rounded(Inside(places, in[axis]),
                   rounding != kAsUpsample ? rounding : (scales[axis] < 1 ? "ceil" : "floor"));
  };
  bool is_plain = is_image && mode != "cubic" && coordinates != "tf_crop_and_resize";
  std::vector<std::vector<double>> positions;
  for (int axis = 0; axis < Rank(in); ++axis) {
    positions.push_back(Positions(coordinates, in[axis], out[axis], scales[axis], crops[axis]));
    is_plain &= !smooths || scales[axis] >= 1;
    const float exact = static_cast<float>(out[axis]) / static_cast<float>(in[axis]);
    is_plain &= mode == "nearest"
                    ? RepeatsEach(nearest(positions[axis], axis), in[axis])
                    : coordinates == "align_corners" ||
                          Inside(positions[axis], in[axis]) ==
                              Inside(Positions("half_pixel", in[axis], out[axis], exact), in[axis]);
  }
  if (is_plain) {
    const Dims size = {out[2], out[3]};
    return node.Out(mode == "nearest" ? ResizeNearest(g, x, size)
                                      : ResizeBilinear(g, x, size, coordinates == "align_corners"));
  }
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (in[axis] == out[axis] && scales[axis] == 1 && crops[axis] == ir::Interval{0, 1}) continue;
    if (mode != "nearest") {
      const spelling::Interpolation how = {mode == "cubic", node.Real("cubic_coeff_a", -0.75),
                                           smooths ? std::max(1.0 / scales[axis], 1.0) : 1,
                                           node.Int("exclude_outside", 0) != 0};
      std::vector<spelling::Taps> results;
      for (const double position : positions[axis])
        results.push_back(spelling::TapsAt(position, in[axis], how));
      x = spelling::Resampled({g, x}, axis, results).ref();
      continue;
    }
    const Dims indices = nearest(positions[axis], axis);
    const bool is_sequence = Rank(in) == 3 && axis == 2 && RepeatsEach(indices, in[axis]);
    x = is_sequence ? ResizeNearest(g, x, {out[axis]}) : Take(g, x, axis, indices);
  }
  spelling::Term y(g, x);
  for (int axis = 0; coordinates == "tf_crop_and_resize" && axis < Rank(in); ++axis) {
    std::vector<double> is_inside;
    for (const double position : positions[axis])
      is_inside.push_back(position >= 0 && position <= static_cast<double>(in[axis] - 1) ? 1 : 0);
    if (std::ranges::min(is_inside) == 0)
      y = spelling::Where(y.Values(DataType::kBool,
                                   spelling::With(Shape(in.size(), 1), axis, out[axis]), is_inside),
                          y, node.Real("extrapolation_value", 0));
  }
  node.Out(y);
}

}  // namespace nforge::core::onnx
