#include "core/frontend/spelling/windows.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/frontend/spelling/indexing.h"
#include "core/frontend/translation/movement.h"

namespace nforge::core::spelling {
namespace {

// A resize with up to so many weights is one linear layer.
constexpr int64_t kMaxDenseWeights = 1 << 18;

int64_t Positions(const Window& window, int i, int64_t length, bool ceil_mode) {
  const int64_t stride = window.stride[i],
                room = length + window.before[i] + window.after[i] - window.extent(i);
  Require(room >= 0 && window.before[i] >= 0 && window.after[i] >= 0,
          "its window or its padding does not fit its input");
  const int64_t last = ceil_mode ? CeilDiv(room, stride) : room / stride;
  // No window starts in the trailing padding.
  return ceil_mode && last * stride >= length + window.before[i] ? last : last + 1;
}

// For each tap of a window along spatial axis i, what it holds at all positions.
std::vector<Term> Shifted(const Term& x, const Window& window, int i, bool ceil_mode,
                          double outside) {
  const int axis = 2 + i;
  const int64_t count = Positions(window, i, x.size(axis), ceil_mode),
                after = std::max<int64_t>((count - 1) * window.stride[i] + window.extent(i) -
                                              window.before[i] - x.size(axis),
                                          0);
  const Dims none(x.rank());
  const Term padded = x.With(Pad(x.g(), x.ref(), With(none, axis, window.before[i]),
                                 With(none, axis, after), "constant", outside));
  CostLimit::Use(window.size[i], sizeof(Term));
  std::vector<Term> taps;
  taps.reserve(window.size[i]);
  for (int64_t tap = 0; tap < window.size[i]; ++tap)
    taps.push_back(padded.Sliced(axis, tap * window.dilation[i], count, window.stride[i]));
  return taps;
}

// With the taps as a new last axis.
Term AllTaps(const Term& x, const Window& window, bool ceil_mode, double outside) {
  Require(x.rank() == Rank(window.size) + 2, "its window does not fit its input");
  std::vector<Term> taps = {x};
  for (int i = 0; i < Rank(window.size); ++i) {
    for (const Term& coarse : std::exchange(taps, {})) {
      for (const Term& tap : Shifted(coarse, window, i, ceil_mode, outside)) taps.push_back(tap);
    }
  }
  Shape each = taps[0].shape();
  each.push_back(1);
  for (Term& tap : taps) tap = tap.Viewed(each);
  return Joined(taps, -1);
}

}  // namespace

Term Resampled(const Term& x, int64_t axis, std::span<const Taps> results) {
  const int64_t length = x.size(axis), count = std::ssize(results);
  if (length * count <= kMaxDenseWeights) {
    std::vector<double> weights(length * count);
    for (int64_t i = 0; i < count; ++i) {
      for (const auto& [index, weight] : results[i]) weights[i * length + index] += weight;
    }
    const Term rows = x.Real().Moved(axis, -1),
               matrix = x.Values(DataType::kFloat32, {count, length}, weights);
    return x.With(Linear(x.g(), rows.ref(), matrix.ref(), {})).Moved(-1, axis);
  }
  Term sum;
  for (size_t tap = 0; tap < std::ranges::max(results, {}, &Taps::size).size(); ++tap) {
    Dims indices;
    std::vector<double> weights;
    for (const Taps& taps : results) {
      indices.push_back(tap < taps.size() ? taps[tap].first : 0);
      weights.push_back(tap < taps.size() ? taps[tap].second : 0);
    }
    const Term taken = x.Taken(axis, std::move(indices));
    const Term weighed = taken * x.Values(DataType::kFloat32,
                                          With(Shape(x.rank(), 1), x.Axis(axis), count), weights);
    sum = sum ? sum + weighed : weighed;
  }
  return sum;
}

Taps TapsAt(double position, int64_t length, const Interpolation& interpolation) {
  const double a = interpolation.cubic_slope,
               reach = (interpolation.is_cubic ? 2 : 1) * interpolation.width;
  Require(std::abs(position) < 0x1p40 && reach < 0x1p20, "its scale is out of range");
  CostLimit::Use(static_cast<int64_t>(2 * reach), sizeof(Taps::value_type));
  Taps taps;
  double sum = 0;
  for (auto index = static_cast<int64_t>(std::ceil(position - reach));
       static_cast<double>(index) < position + reach; ++index) {
    const double d = std::abs(static_cast<double>(index) - position) / interpolation.width;
    const double weight = !interpolation.is_cubic ? 1 - d
                          : d <= 1                ? ((a + 2) * d - (a + 3)) * d * d + 1
                                                  : ((d - 5) * d + 8) * d * a - 4 * a;
    if (weight == 0 || (interpolation.skips_outside && (index < 0 || index >= length))) continue;
    taps.emplace_back(std::clamp<int64_t>(index, 0, length - 1), weight);
    sum += weight;
  }
  for (auto& [index, weight] : taps) weight /= sum;
  return taps;
}

Term PoolByAxis(Term x, Pooling kind, const Window& window, bool ceil_mode) {
  Require(x.rank() == Rank(window.size) + 2, "its window does not fit its input");
  const bool is_padded =
      std::max(std::ranges::max(window.before), std::ranges::max(window.after)) > 0;
  if (kind != Pooling::kMax && !ceil_mode && (kind == Pooling::kAverageWithPadding || !is_padded)) {
    // All windows weigh alike, so one convolution does it, which rounds only once.
    Shape filter = {x.size(1), 1};
    filter.insert(filter.end(), window.size.begin(), window.size.end());
    const double share = 1 / static_cast<double>(NumElements(window.size));
    return Convolved(x, x.Filled(DataType::kFloat32, filter, share), {}, window, x.size(1));
  }
  for (int i = 0; i < Rank(window.size); ++i) {
    const int64_t length = x.size(2 + i);
    if (kind == Pooling::kMax) {
      const std::vector<Term> taps = Shifted(x, window, i, ceil_mode, -ir::kInfinity);
      x = taps[0];
      for (const Term& tap : std::span(taps).subspan(1)) x = Max(x, tap);
      continue;
    }
    const int64_t count = Positions(window, i, length, ceil_mode);
    CostLimit::Use(count * window.size[i], sizeof(Taps::value_type));
    std::vector<Taps> results(count);
    for (int64_t position = 0; position < count; ++position) {
      double counted = 0;
      for (int64_t tap = 0; tap < window.size[i]; ++tap) {
        const int64_t index =
            position * window.stride[i] + tap * window.dilation[i] - window.before[i];
        const bool is_inside = index >= 0 && index < length;
        if (is_inside) results[position].emplace_back(index, 1);
        counted +=
            is_inside || (kind == Pooling::kAverageWithPadding && index < length + window.after[i])
                ? 1
                : 0;
      }
      for (auto& [index, weight] : results[position]) weight /= counted;
    }
    x = Resampled(x, 2 + i, results);
  }
  return x;
}

Term IndicesOfMaxima(const Term& x, const Window& window, bool ceil_mode) {
  const Term best =
      AllTaps(x, window, ceil_mode, -ir::kInfinity).IndexOfExtreme(-1, /*greatest=*/true);
  const Term places = AllTaps(x.Counting(DataType::kFloat32, With(With(x.shape(), 0, 1), 1, 1)),
                              window, ceil_mode, 0);
  Shape out = best.shape();
  const Term indices =
      places.Expanded(With(out, Rank(out) - 1, places.size(-1))).Gathered(-1, best);
  out.pop_back();
  return indices.Viewed(out).As(DataType::kInt64);
}

Term Patches(const Term& x, const Window& window) {
  Require(x.rank() == Rank(window.size) + 2, "its window does not fit its input");
  // Axis by axis, the taps join the channels. That takes few slices.
  Term y = x;
  for (int i = 0; i < Rank(window.size); ++i) {
    std::vector<Term> taps = Shifted(y, window, i, false, 0);
    const Shape each = taps[0].shape();
    for (Term& tap : taps) tap = tap.Viewed({each[0] * each[1], Product(each, 2, Rank(each))});
    y = Joined(taps, 1).Viewed(With(each, 1, each[1] * window.size[i]));
  }
  return y.Viewed(
      {x.size(0), x.size(1), NumElements(window.size), Product(y.shape(), 2, y.rank())});
}

Term SumOfPatches(const Term& patches, const Window& window, const Shape& image) {
  // A transposed convolution puts each tap in its place.
  const int64_t taps = NumElements(window.size);
  Require(Rank(image) == 4 && Rank(window.size) == 2 && taps <= 1024,
          "it makes no image, or has over 1024 taps");
  Shape spread = {image[0] * image[1], taps};
  Window cut = window;
  for (const int i : {0, 1}) {
    spread.push_back(Positions(window, i, image[2 + i], false));
    cut.after[i] =
        (spread.back() - 1) * window.stride[i] + window.extent(i) - window.before[i] - image[2 + i];
  }
  std::vector<double> ones(taps * taps);
  for (int64_t tap = 0; tap < taps; ++tap) ones[tap * taps + tap] = 1;
  const Term x = patches.Viewed(spread),
             weights =
                 x.Values(DataType::kFloat32, {taps, 1, window.size[0], window.size[1]}, ones);
  return x.With(ConvolveTransposed(x.g(), x.ref(), weights.ref(), {}, cut, 1)).Viewed(image);
}

Term Convolved(const Term& x, const Term& weights, const Term& bias, const Window& window,
               int64_t groups) {
  Require(x.rank() == Rank(window.size) + 2 && weights.rank() == x.rank(),
          "its weights do not fit its input");
  if (Rank(window.size) < 3)
    return x.With(Convolve(x.g(), x.ref(), weights.ref(), bias.ref(), window, groups));
  const auto planar = [](const Dims& all) { return Dims(all.begin() + 1, all.end()); };
  const Window flat = {planar(window.size), planar(window.stride), planar(window.dilation),
                       planar(window.before), planar(window.after)};
  // The frames become the batch, and the taps across them further channels of each group.
  std::vector<Term> taps = Shifted(x, window, 0, false, 0);
  const int64_t frames = taps[0].size(2), batch = x.size(0) * frames;
  for (Term& tap : taps) tap = tap.Moved(2, 1).Viewed({batch * x.size(1), 1, x.size(3), x.size(4)});
  const Term stacked =
      Joined(taps, 1).Viewed({batch, x.size(1) * window.size[0], x.size(3), x.size(4)});
  const Term y = Convolved(stacked,
                           weights.Viewed({weights.size(0), weights.size(1) * weights.size(2),
                                           weights.size(3), weights.size(4)}),
                           bias, flat, groups);
  return y.Viewed({x.size(0), frames, y.size(1), y.size(2), y.size(3)}).Moved(1, 2);
}

Term Correlated(const Term& x, const Term& weights, const Term& bias, const Window& window,
                int64_t groups) {
  Require(x.rank() == Rank(window.size) + 2 && weights.rank() == x.rank() && groups > 0 &&
              weights.size(0) % groups == 0,
          "its weights do not fit its input");
  Shape out = {x.size(0), weights.size(0)};
  for (int i = 0; i < Rank(window.size); ++i)
    out.push_back(Positions(window, i, x.size(2 + i), false));
  const int64_t depth = weights.count() / weights.size(0);
  const Term patches =
      Patches(x, window).Viewed({out[0], groups, depth, Product(out, 2, Rank(out))});
  const Term y =
      Multiplied(weights.Viewed({1, groups, out[1] / groups, depth}), patches).Viewed(out);
  return bias ? y + bias.Viewed(With(Shape(out.size(), 1), 1, out[1])) : y;
}

Term GridSampled(const Term& x, const Term& grid, bool is_nearest, bool has_zeros,
                 bool aligns_corners) {
  Require(x.rank() == 4 && grid.rank() == 4 && grid.size(3) == 2, "it samples no image");
  const int64_t batch = x.size(0), points = grid.size(1) * grid.size(2);
  const Term pixels = x.Viewed({batch, x.size(1), x.size(2) * x.size(3)});
  // For the columns and the rows: the neighbours that count, each with its weight.
  std::array<std::vector<std::pair<Term, Term>>, 2> neighbours;
  for (const int i : {0, 1}) {
    const auto last = static_cast<double>(x.size(3 - i) - 1);
    Term at =
        grid.Sliced(3, i, 1).Viewed({batch, 1, points}) * ((aligns_corners ? last : last + 1) / 2) +
        last / 2;
    if (!has_zeros) at = at.Clamped(0, last);
    const Term first = at.Apply(is_nearest ? "round" : "floor"), beyond = at - first;
    for (int step = 0; step < (is_nearest ? 1 : 2); ++step) {
      const Term index = step == 0 ? first : first + 1, inside = index.Clamped(0, last),
                 counts = Compare("eq", index, inside).Real();
      neighbours[i].emplace_back(inside,
                                 is_nearest ? counts : counts * (step == 0 ? 1 - beyond : beyond));
    }
  }
  Term sum;
  for (const auto& [row, of_row] : neighbours[1]) {
    for (const auto& [column, of_column] : neighbours[0]) {
      const Term index = (row * static_cast<double>(x.size(3)) + column).As(DataType::kInt64);
      const Term taken = pixels.Gathered(2, index.Expanded({batch, x.size(1), points})),
                 weighed = taken * (of_row * of_column);
      sum = sum ? sum + weighed : weighed;
    }
  }
  return sum.Viewed({batch, x.size(1), grid.size(1), grid.size(2)});
}

}  // namespace nforge::core::spelling
