#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/frontend/onnx/old_opsets.h"
#include "core/frontend/onnx/source_node.h"
#include "core/frontend/translation/layers.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::onnx {
namespace {

// Where the samples along one axis lie in the input. ONNX Runtime computes that in float.
std::vector<double> Positions(std::string_view mode, int64_t in, int64_t out, float scale) {
  CostLimit::Use(out, sizeof(double));
  std::vector<double> positions;
  for (int64_t i = 0; i < out; ++i) {
    const auto x = static_cast<float>(i);
    if (mode == "asymmetric") {
      positions.push_back(x / scale);
    } else if (mode == "tf_half_pixel_for_nn") {
      positions.push_back((x + 0.5F) / scale);
    } else if (mode == "align_corners") {
      positions.push_back(out == 1 ? 0
                                   : x * static_cast<float>(in - 1) / static_cast<float>(out - 1));
    } else {
      if (mode != "half_pixel" && mode != "pytorch_half_pixel")
        Refuse("its coordinate mode is ", Quoted(mode));
      positions.push_back(out == 1 && mode != "half_pixel" ? 0 : (x + 0.5F) / scale - 0.5F);
    }
    positions.back() = std::clamp<double>(positions.back(), 0, static_cast<double>(in - 1));
  }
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

Ref Interpolate(GraphWriter& g, Ref x, int axis, const std::vector<double>& positions) {
  std::vector<double> lower, upper;
  for (const double position : positions) {
    upper.push_back(position - std::floor(position));
    lower.push_back(1 - upper.back());
  }
  Shape along(g.rank(x) - axis, 1);
  along[0] = std::ssize(positions);
  const auto term = [&](std::string_view rounding, const std::vector<double>& weights) {
    const Ref samples = Take(g, x, axis, Rounded(positions, rounding));
    return Binary(g, "mul.Tensor", samples, g.Constant(ir::Constant::FromReals(along, weights)));
  };
  const Ref first = term("floor", lower);
  return Binary(g, "add.Tensor", first, term("ceil", upper));
}

struct Sizes {
  Shape out;
  std::vector<float> scales;
};

Sizes ReadSizes(const SourceNode& node, const Shape& in) {
  const Dims axes =
      node.Attribute("axes") != nullptr ? node.Ints("axes") : IdentityPermutation(Rank(in));
  const bool has_sizes = node.Has(3) && NumElements(node.ShapeOf(3)) > 0;
  const std::vector<double> given = node.Known(has_sizes ? 3 : 2).Reals();
  Require(given.size() == axes.size(), "it needs a size or a scale for each axis");
  Sizes sizes = {in, std::vector<float>(in.size(), 1)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = RequireAxis(axes[i], Rank(in));
    const auto length = static_cast<float>(in[axis]);
    sizes.scales[axis] = static_cast<float>(has_sizes ? given[i] / length : given[i]);
    const double size = has_sizes ? given[i] : std::floor(length * sizes.scales[axis]);
    Require(size >= 1 && size <= INT32_MAX, "it resizes an axis to ", size);
    sizes.out[axis] = static_cast<int64_t>(size);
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
  if (mode != "nearest" && mode != "linear") Refuse("its mode is ", Quoted(mode));
  Require(node.Int("antialias", 0) == 0 &&
              node.Text("keep_aspect_ratio_policy", "stretch") == "stretch",
          "it smooths, or keeps the aspect ratio");
  Ref x = node.In(0);
  const Shape in = g.shape(x);
  const auto [out, scales] = ReadSizes(node, in);
  const bool is_image = Rank(in) == 4 && in[0] == out[0] && in[1] == out[1];
  const auto nearest = [&node, &scales](const std::vector<double>& places, int axis) {
    const std::string_view rounding = node.Text("nearest_mode", "");
    return Rounded(places,
                   rounding != kAsUpsample ? rounding : (scales[axis] < 1 ? "ceil" : "floor"));
  };
  bool is_plain = is_image;
  std::vector<std::vector<double>> positions;
  for (int axis = 0; axis < Rank(in); ++axis) {
    positions.push_back(Positions(coordinates, in[axis], out[axis], scales[axis]));
    const float exact = static_cast<float>(out[axis]) / static_cast<float>(in[axis]);
    is_plain &= mode == "nearest"
                    ? RepeatsEach(nearest(positions[axis], axis), in[axis])
                    : coordinates == "align_corners" ||
                          positions[axis] == Positions("half_pixel", in[axis], out[axis], exact);
  }
  if (is_plain) {
    const Dims size = {out[2], out[3]};
    return node.Out(mode == "nearest" ? ResizeNearest(g, x, size)
                                      : ResizeBilinear(g, x, size, coordinates == "align_corners"));
  }
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (in[axis] == out[axis] && scales[axis] == 1) continue;
    if (mode == "linear") {
      x = Interpolate(g, x, axis, positions[axis]);
      continue;
    }
    const Dims indices = nearest(positions[axis], axis);
    const bool is_sequence = Rank(in) == 3 && axis == 2 && RepeatsEach(indices, in[axis]);
    x = is_sequence ? ResizeNearest(g, x, {out[axis]}) : Take(g, x, axis, indices);
  }
  node.Out(x);
}

}  // namespace nforge::core::onnx
